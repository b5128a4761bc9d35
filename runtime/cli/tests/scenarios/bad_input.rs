//! Bad input gets exit code 2, the cause and a hint, and starts nothing.

use proctor_testkit::{FIX, Outcome, World};

use crate::{PROCTOR, sample};

#[track_caller]
fn refused(world: &World, outcome: Outcome, cause: &str) {
    outcome.exits(2).says(cause).says("hint: ");
    assert_eq!(
        world.proctor(&["status", "--all", "--json"]).json()["tasks"],
        serde_json::json!([])
    );
}

#[test]
fn a_place_where_no_run_can_start_is_named() {
    let mut world = World::new(PROCTOR, &[]);
    refused(&world, world.run(FIX), "has no commits yet");
    world.commit(&[("README.md", "Hello")]);
    refused(&world, world.run(FIX), "no way to verify changes");
    world.repo = world.path("bin");
    refused(&world, world.run(FIX), "not a git repository");
}

#[test]
fn each_bad_flag_is_named() {
    let world = sample();
    for (flag, cause) in [
        ("--base=nowhere", "`nowhere` does not name a commit"),
        ("--base=--all", "`--all` does not name a commit"),
        ("--attempts=0", "cannot have 0 attempts"),
        ("--budget-usd=0", "more than zero"),
        ("--budget-usd=nan", "more than zero"),
        ("--verify=pytset -q", "`pytset` is not on PATH"),
        ("--verify= ", "--verify is empty"),
        ("--worker=codex", "cannot be used together"),
    ] {
        refused(&world, world.run_with(FIX, &[flag]), cause);
    }
    refused(
        &world,
        world.proctor(&["run", " ", "--command", FIX]),
        "the goal is empty",
    );
    refused(
        &world,
        world.proctor(&["run", &"x".repeat(110_000), "--command", FIX]),
        "longer than 100 KiB",
    );
    refused(
        &world,
        world.proctor(&["run", "Fix", "--worker=cluade"]),
        "did you mean `claude`?",
    );
    refused(&world, world.proctor(&["wait", "9"]), "there is no task 9");
    refused(
        &world,
        world.proctor(&["show", "nine"]),
        "`nine` is not a task's number",
    );
}

#[test]
fn a_mistake_in_either_configuration_is_named_with_its_file_and_line() {
    let world = sample();
    world.commit(&[("proctor.toml", "\nverfy = 'true'")]);
    refused(
        &world,
        world.run(FIX).says("did you mean `verify`?"),
        "proctor.toml, line 2: unknown key `verfy`",
    );
    world.commit(&[(
        "proctor.toml",
        "verify = 'true'\n[sandbox]\nread = ['~/.ssh']",
    )]);
    refused(&world, world.run(FIX), "a repository may not set `sandbox`");
    world.write("state/config.toml", "budget = 3");
    refused(
        &world,
        world.run(FIX).says("did you mean `budget_usd`?"),
        "config.toml, line 1",
    );
}

#[test]
fn an_agent_needs_its_program_and_its_key() {
    let mut world = sample();
    world.sh("mkdir ~/only; ln -s \"$(command -v git)\" /bin/sh ~/only");
    world.set("PATH", world.path("home/only").display());
    refused(&world, world.proctor(&["run", "Fix"]), "no worker is ready");
    world.write("home/only/codex", "#!/bin/sh\necho 42 > answer");
    refused(
        &world,
        world.proctor(&["run", "Fix", "--worker=codex"]),
        "OPENAI_API_KEY is not set",
    );

    world.set("ANTHROPIC_API_KEY", "a-key");
    world.set("OPENAI_API_KEY", "a-key");
    world.set("OPENAI_BASE_URL", "localhost:1");
    refused(
        &world,
        world.proctor(&["run", "Fix"]),
        "OPENAI_BASE_URL is not an http or https URL",
    );
    world.set("OPENAI_BASE_URL", "http://127.0.0.1:1/v1");
    let run = world.proctor(&["run", "Fix"]).exits(0);
    run.says("worker: codex; model calls are billed to OPENAI_API_KEY at 127.0.0.1");
}

#[test]
fn a_slip_in_one_accounts_setup_never_bills_another() {
    for (config, cause) in [
        (
            "[providers.anthropic]\nbase_url = 'localhost:1'",
            "not an http or https URL",
        ),
        (
            "[providers.anthropic]\nkey = { env = 'MISSPELT' }",
            "MISSPELT",
        ),
        ("[workers.claude]\nsubscription = true", "is not signed in"),
    ] {
        let mut world = sample();
        for agent in ["claude", "codex"] {
            world.write(format!("bin/{agent}"), "#!/bin/sh\necho 42 > answer");
        }
        world.set("ANTHROPIC_API_KEY", "a-key");
        world.set("OPENAI_API_KEY", "a-key");
        world.write("state/config.toml", config);
        refused(&world, world.proctor(&["run", "Fix"]), cause);
    }
}

#[test]
fn without_user_namespaces_nothing_runs_unconfined() {
    let world = sample();
    let forbid = "echo 0 > /proc/sys/user/max_user_namespaces";
    refused(
        &world,
        world
            .proctor_after(forbid, &["run", "Fix", "--command", FIX])
            .says("AppArmor"),
        "create a user namespace",
    );
    world.proctor(&["stop"]);
    world
        .proctor_after(forbid, &["doctor"])
        .exits(2)
        .says("FAIL  sandbox");
    world
        .proctor(&["doctor"])
        .exits(0)
        .says("verify: sh check.sh");
}

#[test]
fn a_character_that_cannot_be_seen_is_named_before_anything_is_paid_for() {
    let world = sample();
    for (file, cause) in [
        ("verify = 'sh\u{a0}check.sh'", "U+00A0"),
        ("setup = 'npm\u{202f}ci'\nverify = 'true'", "U+202F"),
        ("verify =\u{a0}'true'", "U+00A0"),
        ("verify = 'true'\rattempts = 1\r", "carriage return"),
    ] {
        world.commit(&[("proctor.toml", file)]);
        world.run("true").exits(2).says(cause);
    }
}
