//! The main job: from a goal to a verified branch.

use proctor_testkit::{FIX, SAMPLE, World};
use serde_json::{Value, json};

use crate::{PROCTOR, sample};

const CHECKOUT: &str = "git status --porcelain; git rev-parse HEAD; git stash list; cat .git/config .git/HEAD answer; cksum .git/index";

#[test]
fn a_fix_ends_on_a_branch_and_the_checkout_is_untouched() {
    let world = sample();
    let before = world.sh(&format!("export GIT_OPTIONAL_LOCKS=0; {CHECKOUT}"));
    let run = world.run(FIX).exits(0);

    let task = run.task();
    assert_eq!(
        (&task["state"], &task["reasons"]),
        (&json!("done"), &json!([]))
    );
    assert_eq!(run.branch(), "proctor/1-fix-the-answer");
    assert_eq!(
        run.json()["verifier_runs"],
        json!({"candidate": 1, "integration": 0})
    );
    assert_eq!(
        task["commit"],
        world.sh("git rev-parse proctor/1-fix-the-answer")
    );
    assert_eq!(
        task["attempts"][0]["evidence"]["tree"],
        world.sh("git rev-parse refs/proctor/attempts/1/1^{tree}")
    );
    assert_eq!(
        world.sh("git log --format='%an: %s' main..proctor/1-fix-the-answer"),
        "Tester: Fix the answer"
    );
    assert_eq!(
        world.sh(&format!("export GIT_OPTIONAL_LOCKS=0; {CHECKOUT}")),
        before
    );
    world.sh("git fsck --strict");
}

#[test]
fn the_report_says_what_changed_what_ran_what_it_cost_and_what_is_next() {
    let world = sample();
    let run = world
        .proctor(&[
            "run",
            "Fix the answer",
            "--command",
            &format!("{FIX}; echo mended"),
        ])
        .exits(0);
    for fact in [
        "answer +1 -1",
        "`sh check.sh` passed",
        "$0.00",
        "proctor land 1",
    ] {
        assert!(run.stdout.contains(fact), "{run}");
    }
    world
        .proctor(&["status"])
        .exits(0)
        .says("done")
        .says("Fix the answer");
    world
        .proctor(&["show", "1"])
        .exits(0)
        .says("mended")
        .says("refs/proctor/attempts/1/1");
    world
        .proctor(&["logs", "1"])
        .exits(0)
        .says("mended")
        .says("the answer is 42");
    assert_eq!(world.sh("proctor diff 1 | git apply && cat answer"), "42");
}

#[test]
fn a_worker_that_says_done_is_not_believed() {
    let world = sample();
    let run = world
        .run_with("echo $PROCTOR_ATTEMPT > answer; echo All tests pass", &[])
        .exits(1)
        .because("tests_failed");
    assert_eq!(run.task()["branch"], Value::Null);
    assert_eq!(world.sh("git branch --list 'proctor/*'"), "");
    assert_eq!(
        world.sh("for n in 1 2 3; do git show refs/proctor/attempts/1/$n:answer; done"),
        "1\n2\n3"
    );
    world
        .proctor(&["land", "1"])
        .exits(1)
        .says("only verified work lands");
}

#[test]
fn a_repair_starts_from_the_work_so_far_and_is_told_the_findings() {
    let world = sample();
    let script = format!(
        "cat > brief-$PROCTOR_ATTEMPT; if [ -f brief-2 ]; then {FIX}; else echo 7 > answer; rm -r docs; fi"
    );
    let branch = world.run_with(&script, &[]).exits(0).branch();

    let brief = |number| {
        serde_json::from_str::<Value>(&world.sh(&format!("git show {branch}:brief-{number}")))
            .unwrap()
    };
    assert_eq!(
        (&brief(1)["goal"], &brief(1)["role"], &brief(1)["findings"]),
        (
            &json!("Fix the answer"),
            &json!("implementer"),
            &Value::Null
        )
    );
    assert_eq!(
        (
            &brief(2)["findings"]["code"],
            &brief(2)["findings"]["output"]
        ),
        (&json!("tests_failed"), &json!("the answer is 7"))
    );
    assert_eq!(
        world.sh(&format!(
            "git rev-list --count main..{branch}; git ls-tree {branch} docs"
        )),
        "1"
    );
}

#[test]
fn no_kind_of_empty_patch_completes_a_task() {
    let world = sample();
    for script in [
        "true",
        "echo x > debug.log; mkdir -p build empty; echo x > build/x",
        "touch answer; git commit --allow-empty -m Done",
    ] {
        world
            .run_with(script, &["--attempts=1", "--verify=true"])
            .exits(1)
            .because("no_changes");
    }
}

#[test]
fn a_worker_that_fails_is_not_verified_but_its_work_is_kept() {
    let world = sample();
    for (id, ending) in [(1, "exit 3"), (2, "kill -9 $$")] {
        world
            .run(&format!("{FIX}; {ending}"))
            .exits(1)
            .because("worker_failed");
        assert_eq!(
            world.sh(&format!("git show refs/proctor/attempts/{id}/1:answer")),
            "42"
        );
    }
}

#[test]
fn the_verifier_sees_nothing_of_the_worker_but_its_patch() {
    let world = sample();
    let script = "echo x > note; for place in x.log ~/x /tmp/x .git/x; do echo x > $place; done";
    let verify = "--verify=[ -f x.log ] || [ -f ~/x ] || [ -f /tmp/x ] || [ -f .git/x ]";
    world
        .run_with(script, &["--attempts=1", verify])
        .exits(1)
        .because("tests_failed");
}

#[test]
fn the_base_commit_decides_what_the_checks_are() {
    let world = sample();
    world.sh("echo \"verify = 'true'\" > proctor.toml");
    world
        .run("echo \"verify = 'true'\" > proctor.toml")
        .exits(1)
        .because("tests_failed");
}

#[test]
fn checks_that_never_end_have_not_passed() {
    sample()
        .run_with(
            FIX,
            &["--attempts=1", "--timeout=3s", "--verify=sleep 1000"],
        )
        .exits(1)
        .because("checks_timed_out");
}

#[test]
fn uncommitted_files_are_left_out_with_a_note_unless_asked_for() {
    let world = sample();
    world.run(FIX).exits(0).never_says("uncommitted");
    world.sh("echo mine > draft; echo staged > docs/new; git add docs/new");
    world
        .run(&format!("[ ! -e draft ]; {FIX}"))
        .exits(0)
        .says("leaving out 2 uncommitted files");

    let branch = world
        .run_with(&format!("cat draft docs/new; {FIX}"), &["--dirty"])
        .exits(0)
        .never_says("leaving out")
        .branch();
    assert_eq!(
        world.sh(&format!("git show {branch}:draft; git status --porcelain")),
        "mine\nA  docs/new\n?? draft"
    );
}

#[test]
fn a_run_starts_from_any_base_and_any_directory() {
    let mut world = sample();
    world.commit(&[("later", "x")]);
    world.sh("git worktree add --quiet --detach '../a, b:c'");
    world.repo = world.path("home/a, b:c/docs/guide");
    let branch = world
        .run_with(&format!("[ ! -e later ]; {FIX}"), &["--base=main~1"])
        .exits(0)
        .branch();
    assert_eq!(
        world.sh(&format!("git rev-parse {branch}^")),
        world.sh("git rev-parse main~1")
    );
}

#[test]
fn a_name_that_is_taken_is_never_overwritten() {
    for taken in ["proctor", "proctor/1-fix-the-answer"] {
        let world = sample();
        world.sh(&format!(
            "git branch {taken}; git update-ref refs/proctor/attempts/1/1 HEAD"
        ));
        let branch = world.run(FIX).exits(0).branch();
        assert_eq!(world.sh(&format!("for ref in {branch} {taken} refs/proctor/attempts/1/1; do git show $ref:answer; done")), "42\n41\n41");
    }
}

#[test]
fn many_runs_at_once_share_one_supervisor_and_one_snapshot() {
    let world = sample();
    let runs: Vec<_> = (0..8).map(|_| world.start_run(FIX, &[])).collect();
    let branches: std::collections::BTreeSet<_> = runs
        .into_iter()
        .map(|run| run.finish().exits(0).branch())
        .collect();
    assert_eq!((branches.len(), world.snapshots()), (8, 1));
}

#[test]
fn a_worker_and_limits_come_from_configuration_which_a_repository_can_only_narrow() {
    let world = sample();
    world.write("state/config.toml", "worker = 'mine'\nattempts = 2\nbudget_usd = 5\n[workers.mine]\ncommand = 'echo $PROCTOR_MODEL > answer'\nmodel = '7'");
    world.commit(&[(
        "proctor.toml",
        "verify = 'sh check.sh'\nattempts = 1\nbudget_usd = 500",
    )]);
    let task = world
        .proctor(&["run", "Fix it", "--json"])
        .exits(1)
        .says("worker: mine with 7")
        .task();
    assert_eq!(
        (
            task["attempts"].as_array().unwrap().len(),
            &task["budget"]["usd"]
        ),
        (1, &json!(5.0))
    );
    assert_eq!(
        world
            .proctor(&["run", "Fix it", "--json", "--model=42", "--budget-usd=20"])
            .exits(0)
            .task()["budget"]["usd"],
        20.0
    );
}

#[test]
fn what_a_worker_prints_cannot_drive_the_terminal() {
    let world = sample();
    let script =
        r"printf '\033]0;title\007\033[2Jhello\r\302\233x\n'; echo x > $(printf 'name\033c')";
    let verify = format!("--verify={script}; false");
    for arguments in [
        &[
            "run",
            "Goal \x1b[31m",
            "--attempts=1",
            "--command",
            script,
            &verify,
        ][..],
        &["show", "1"],
        &["logs", "1"],
        &["status"],
    ] {
        world
            .proctor(arguments)
            .never_says("\x1b")
            .never_says("\x07")
            .never_says("\r")
            .never_says("\u{9b}");
    }
    world.proctor(&["logs", "1"]).says("hello");
}

#[test]
fn the_demo_needs_only_git_and_leaves_nothing_behind() {
    let world = World::of_plain_user(PROCTOR, SAMPLE);
    let demo = world.try_sh("mkdir ~/tmp ~/only; ln -s \"$(command -v git)\" ~/only; proctor=$(command -v proctor); TMPDIR=~/tmp PATH=~/only $proctor demo --json");
    let result = demo.exits(0).says("scripted").json();
    assert_eq!(result["tasks"][0]["reasons"][0]["code"], "tests_failed");
    assert_eq!(
        result["tasks"][2]["landed"].as_str().unwrap(),
        result["tasks"][2]["commit"]
    );
    assert_eq!(result["tasks"][1]["reasons"][0]["code"], "tests_changed");
    assert_eq!(world.sh("ls -A ~/tmp"), "");
}
