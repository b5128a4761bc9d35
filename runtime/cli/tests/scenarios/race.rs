//! `--best-of`: candidates race under one budget.

use proctor_testkit::FIX;

use crate::{sample, with_tests};

#[test]
fn the_best_verified_candidate_wins_and_none_sees_another() {
    let world = with_tests(&[("tests/answer", "grep -q 42 answer")]);
    let script = format!(
        "[ $(git rev-list --all --count) = 1 ]; case $PROCTOR_ATTEMPT in
           1) echo 7 > answer ;;
           2) {FIX}; seq 9 > padding ;;
           3) sleep 1; {FIX}; seq 2 > padding ;;
           4) echo true > tests/answer ;;
         esac"
    );
    let task = world.run_with(&script, &["--best-of=4"]).exits(0).task();
    let fates: Vec<_> = task["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["failure"]["code"].as_str())
        .collect();
    assert_eq!(
        fates,
        [
            Some("tests_failed"),
            Some("outranked"),
            None,
            Some("outranked")
        ]
    );
    assert_eq!(
        task["commit"],
        world.sh("git rev-parse refs/proctor/attempts/1/3")
    );
}

#[test]
fn candidates_take_the_workers_in_turn_and_the_best_loser_is_repaired() {
    let world = with_tests(&[
        ("tests/answer", "grep -q 42 answer"),
        ("tests/note", "[ -f note ]"),
    ]);
    let config = format!(
        "[workers.idle]\ncommand = 'echo x > other'\n[workers.slow]\ncommand = 'if [ -f note ]; then {FIX}; fi; touch note; rm -r docs; true'"
    );
    world.write("state/config.toml", &config);
    let task = world
        .proctor(&[
            "run",
            "Fix",
            "--json",
            "--worker=idle,slow",
            "--best-of=3",
            "--must-pass=answer",
            "--must-pass=note",
        ])
        .exits(0)
        .task();
    let workers: Vec<_> = task["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| &attempt["worker"])
        .collect();
    assert_eq!(workers, ["idle", "slow", "idle", "slow"]);
    world
        .proctor(&["run", "Fix", "--worker=idle,slow"])
        .exits(2)
        .says("--best-of 2");
}

#[test]
fn candidates_share_one_budget() {
    let (model, mut world) = (crate::budgets::greedy(), sample().with_probe());
    model.serve(&mut world);
    let script = r#"while :; do probe post $ANTHROPIC_BASE_URL/v1/messages $ANTHROPIC_API_KEY '{"max_tokens": 20000}' || true; done"#;
    world
        .run_with(script, &["--best-of=3", "--budget-tokens=200000"])
        .exits(3)
        .because("budget_exhausted");
    let billed = model.bill(0.0, 0.0, 0.0)["tokens"].as_u64().unwrap();
    assert!((180_000..=200_000).contains(&billed), "{billed}");
}
