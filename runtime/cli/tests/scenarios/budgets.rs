//! Money, tokens and time: no cap is passed, most of each is usable, and each names itself.

use proctor_testkit::{FIX, Model, Reply, World};
use serde_json::json;

use crate::gateway::{PRICES, call, post, served};

pub(crate) fn greedy() -> Model {
    Model::start(vec![Reply::Greedy; 10_000])
}

fn configure(world: &World, config: &str) {
    world.write("state/config.toml", &format!("{config}\n{PRICES}"));
}

/// Twelve loops at once, on every API, each asking for all that it can get.
pub(crate) fn spendthrift() -> String {
    let calls = ["messages", "responses", "chat/completions"]
        .iter()
        .flat_map(|endpoint| {
            [true, false].map(|stream| {
                let limit = (*endpoint == "messages").then_some(128_000);
                post(
                    endpoint,
                    &json!({"model": "m", "stream": stream, "max_tokens": limit}).to_string(),
                )
            })
        });
    let loops: String = calls
        .map(|call| format!("while {call}; do :; done > /dev/null &\n").repeat(2))
        .collect();
    format!("if [ -f half ]; then {FIX}; exit; fi; echo x > half\n{loops}wait")
}

#[test]
fn many_calls_at_once_use_most_of_a_cap_and_never_pass_it() {
    for (flag, unit, cap) in [
        ("--budget-usd", "usd", 10.0),
        ("--budget-usd", "usd", 0.5),
        ("--budget-tokens", "tokens", 90_000.0),
    ] {
        let model = greedy();
        let world = served(&model);
        let run = world.run_with(&spendthrift(), &[&format!("{flag}={cap}"), "--attempts=1"]);
        let (task, bill) = (
            run.exits(3).because("budget_exhausted").task(),
            model.bill(10.0, 1.0, 100.0),
        );
        assert_eq!(task["spend"], bill);
        assert!(
            (0.8 * cap..=cap).contains(&bill[unit].as_f64().unwrap()),
            "{bill} of {cap}"
        );

        world
            .proctor(&["wait", "1"])
            .exits(3)
            .says(&format!("proctor retry 1 {flag}"));
        world
            .proctor(&["retry", "1", &format!("{flag}={}", cap * 2.0)])
            .exits(0);
    }
}

#[test]
fn the_daily_cap_holds_over_tasks_and_supervisors() {
    let model = greedy();
    let world = served(&model);
    configure(&world, "daily_budget_usd = 3");
    world
        .run_with(&spendthrift(), &["--budget-usd=2"])
        .exits(3)
        .because("budget_exhausted");
    world.proctor(&["stop"]);
    world
        .run_with(&spendthrift(), &["--best-of=2"])
        .exits(3)
        .because("daily_budget_exhausted")
        .says("`daily_budget_usd`");

    let (bill, status) = (
        model.bill(10.0, 1.0, 100.0),
        world.proctor(&["status", "--json"]).json(),
    );
    assert!(
        (2.4..=3.0).contains(&bill["usd"].as_f64().unwrap()),
        "{bill}"
    );
    let spend = &status["spend"];
    assert_eq!(
        [
            &spend["today"],
            &spend["by_model"]["m"],
            &spend["by_role"]["implementer"]
        ],
        [&bill; 3]
    );
    world
        .proctor(&["status"])
        .says("of $3.00")
        .says("by day")
        .says("by model  m");

    configure(&world, "daily_budget_usd = 4");
    world.proctor(&["retry", "2"]).exits(0);
}

#[test]
fn an_attempt_that_spends_its_own_budget_gives_way_to_the_next() {
    let model = greedy();
    let world = served(&model);
    configure(&world, "limits.attempt_usd = 1");
    let task = world
        .run_with(&spendthrift(), &[])
        .exits(0)
        .says("`limits.attempt_usd`")
        .task();
    assert_eq!(
        task["attempts"][0]["failure"]["code"],
        "attempt_budget_exhausted"
    );
    assert!(task["spend"]["usd"].as_f64() <= Some(1.0));
}

#[test]
fn a_call_that_waits_for_a_hung_one_does_not_stop_the_clock() {
    let model = Model::start([Reply::Stalled]);
    let stream = post("messages", r#"{"model": "m", "stream": true}"#);
    served(&model)
        .run_with(
            &format!("{stream} & {stream} & wait"),
            &["--attempts=1", "--timeout=2s", "--budget-usd=0.3"],
        )
        .exits(1)
        .because("timed_out");
}

#[test]
fn a_reply_that_the_worker_leaves_behind_is_charged_what_it_cost() {
    let model = greedy();
    let task = served(&model)
        .run(&format!(
            "for i in $(seq 20); do timeout 0.015 {} || true; done; {FIX}",
            call()
        ))
        .task();
    assert_eq!(task["spend"]["estimated"], false);
}

#[test]
fn a_task_does_not_go_on_from_a_shell_that_lacks_its_key() {
    let model = greedy();
    let mut world = served(&model);
    world
        .run_with(&call(), &["--budget-usd=0.001"])
        .exits(3)
        .says("the next call could cost");
    world.set("ANTHROPIC_API_KEY", "");
    world
        .proctor(&["retry", "1", "--budget-usd=1"])
        .exits(2)
        .says("ANTHROPIC_API_KEY, which this shell lacks");
}

#[test]
fn a_short_rate_limit_is_sat_out_unseen_and_off_the_clock() {
    let model = Model::start([
        Reply::RateLimited(3),
        Reply::Error(529),
        Reply::RateLimited(2),
    ]);
    let world = served(&model);
    let run = world.start_run(
        &format!("{}; {FIX}", call()),
        &["--attempts=1", "--timeout=5s"],
    );
    let task = run
        .finish()
        .exits(0)
        .says("paused for 3s")
        .never_says("Slow down")
        .task();
    assert_eq!(
        (model.seen().len(), &task["spend"]),
        (4, &model.bill(10.0, 1.0, 100.0))
    );
}

#[test]
fn a_long_rate_limit_sets_aside_that_accounts_work_and_no_other() {
    let model = Model::start([Reply::RateLimited(3600)]);
    let mut world = served(&model);
    let script = format!("{FIX}; {}", call());
    let first = world
        .start_run(&script, &["--attempts=1"])
        .until("paused for");
    let second = world
        .start_run(&script, &["--attempts=1"])
        .until("paused for");
    assert_eq!(
        (
            model.seen().len(),
            world.sh("git show refs/proctor/attempts/1/1:answer")
        ),
        (1, "42".into())
    );

    world.set("ANTHROPIC_API_KEY", "sk-another-account");
    world.run(&script).exits(0);
    world
        .proctor(&["status"])
        .says("paused by a rate limit until");
    for run in [first, second] {
        run.interrupt().exits(1).because("cancelled");
    }
}

#[test]
fn a_silent_worker_is_replaced_and_one_that_shows_any_sign_of_life_is_not() {
    let model = Model::start([]);
    let world = served(&model);
    configure(&world, "limits.silence = '2s'");
    let script = format!("[ $PROCTOR_ATTEMPT = 1 ] && sleep 1000; {FIX}");
    let task = world
        .run_with(&script, &[])
        .exits(0)
        .says("`limits.silence`")
        .task();
    assert_eq!(task["attempts"][0]["failure"]["code"], "stalled");

    let signs = [
        "echo .".into(),
        "echo . >> notes".into(),
        format!("{} > /dev/null", call()),
    ];
    let runs = signs.map(|sign: String| {
        world.start_run(
            &format!("for i in $(seq 16); do {sign}; sleep 0.25; done; {FIX}"),
            &["--attempts=1"],
        )
    });
    for run in runs {
        run.finish().exits(0);
    }
}

#[test]
fn a_task_ends_at_its_time_or_its_number_of_agents_and_a_repository_can_only_narrow() {
    let world = crate::sample();
    for (limit, script) in [("task_time = '1s'", "sleep 1000"), ("agents = 2", "false")] {
        world.write("state/config.toml", &format!("[limits]\n{limit}"));
        world.commit(&[(
            "proctor.toml",
            &format!("verify = '{script}'\nlimits = {{ task_time = '9h', agents = 90 }}"),
        )]);
        let key = limit.split(' ').next().unwrap();
        world
            .run_with(script, &["--attempts=9"])
            .exits(1)
            .because("task_limit")
            .says(&format!("`limits.{key}`"));
    }
    world.commit(&[("proctor.toml", "daily_budget_usd = 1000")]);
    world
        .run(FIX)
        .exits(2)
        .says("a repository may not set `daily_budget_usd`");
}
