//! The real agents on their own logins, against a stand-in for their vendors' hosts.

use proctor_testkit::{FIX, FRESH_TOKEN, Model, Reply, SAMPLE, Vendors, World};

use crate::{sample, with_tools};

const SUBSCRIBED: &str = "workers.claude.subscription = true\nworkers.codex.subscription = true";

fn signed_in(model: &Model) -> (World, Vendors) {
    let mut world = with_tools(SAMPLE);
    let vendors = Vendors::serve(model, &mut world);
    world.write("state/config.toml", SUBSCRIBED);
    world.set("ANTHROPIC_API_KEY", "sk-inherited-by-mistake");
    world.set("OPENAI_API_KEY", "sk-inherited-by-mistake");
    (world, vendors)
}

#[test]
fn an_agent_that_is_not_signed_in_is_not_given_a_key_instead() {
    let mut world = sample();
    world.write("bin/claude", "#!/bin/sh\n");
    world.write("state/config.toml", SUBSCRIBED);
    world.set("ANTHROPIC_API_KEY", "sk-inherited-by-mistake");
    world
        .proctor(&["run", "Fix", "--worker=claude"])
        .exits(2)
        .says("claude auth login");
}

#[test]
fn an_agent_can_replace_its_login_and_nothing_beside_it() {
    let world = sample();
    world.write("bin/claude", &format!("#!/bin/sh -e\n{FIX}; cd ~/.claude; [ ! -e settings.json ]; echo new | tee settings.json draft; mv draft .credentials.json"));
    world.write("home/.claude/.credentials.json", "an old login");
    world.write("home/.claude/settings.json", "mine");
    world.write("state/config.toml", SUBSCRIBED);
    world.proctor(&["run", "Fix", "--attempts=1"]).exits(0);
    assert_eq!(
        world.sh("cd ~/.claude; cat .credentials.json *"),
        "new\nmine"
    );
}

#[test]
fn work_goes_on_by_itself_once_a_subscriptions_limit_lifts() {
    let world = sample();
    let limited = r#"{"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": '$(($(date +%s) + 3))'}}"#;
    world.write(
        "bin/claude",
        &format!(
            "#!/bin/sh\n[ -f half ] && {FIX} && exit\necho x > half; echo '{limited}'; exit 1"
        ),
    );
    world.write("home/.claude/.credentials.json", "");
    world.write("state/config.toml", SUBSCRIBED);
    world
        .proctor(&["run", "Fix", "--attempts=1"])
        .exits(0)
        .says("paused for");
}

#[test]
#[ignore = "needs Claude Code and Codex; .ci/interop runs it"]
fn agents_that_start_together_renew_their_login_once_and_are_metered_by_their_own_word() {
    for (worker, file) in [
        ("claude", ".claude/.credentials.json"),
        ("codex", ".codex/auth.json"),
    ] {
        let model = Model::start(vec![Reply::Shell(format!("{FIX}; cat ~/{file}; env")); 3]);
        let (world, vendors) = signed_in(&model);
        let run = world.proctor(&[
            "run",
            "Fix",
            "--json",
            "--worker",
            worker,
            "--best-of=3",
            "--attempts=1",
        ]);
        let task = run
            .exits(0)
            .says("use the subscription")
            .never_says("worker_failed")
            .task();

        assert_eq!(vendors.renewals.lock().unwrap().len(), 1, "{worker}");
        world.sh(&format!("grep second ~/{file}"));
        assert_eq!(
            (&task["spend"]["tokens"], &task["spend"]["reported"]),
            (&model.bill(0.0, 0.0, 0.0)["tokens"], &true.into())
        );
        assert!(!format!("{:?}", model.seen()).contains("by-mistake"));
        world
            .proctor(&["logs", "1"])
            .says("[redacted]")
            .never_says(FRESH_TOKEN);
        let is_vendors = |host: &String| {
            [
                "anthropic.com:443",
                "claude.com:443",
                "chatgpt.com:443",
                "openai.com:443",
            ]
            .iter()
            .any(|own| host.ends_with(own))
        };
        assert!(vendors.hosts.lock().unwrap().iter().all(is_vendors));
    }
}

#[test]
#[ignore = "needs Claude Code and Codex; .ci/interop runs it"]
fn a_usage_limit_pauses_the_subscription_and_a_dead_login_waits_for_the_user() {
    for worker in ["--worker=claude", "--worker=codex"] {
        let model = Model::start(vec![Reply::RateLimited(7200); 50]);
        let (world, _) = signed_in(&model);
        let run = world
            .start(&["run", "Fix", "--json", worker, "--attempts=1"])
            .until("paused for");
        run.interrupt().because("cancelled");

        let model = Model::start(vec![Reply::Error(401); 50]);
        let (world, _) = signed_in(&model);
        world
            .proctor(&["run", "Fix", "--json", worker, "--attempts=1"])
            .exits(3)
            .because("key_rejected")
            .says("login");
    }
}
