//! However a run ends, its work is kept and nothing is left running.

use proctor_testkit::{FIX, World, processes_marked};

use crate::{FIX_AND_HANG, sample};

/// Hangs on the first attempt, and finishes on the next if it finds its own work.
const IN_TWO_GOES: &str =
    "if grep -q 42 answer; then exit; fi; echo 42 > answer; echo working; sleep 1000";

#[track_caller]
fn assert_kept(world: &World) {
    assert_eq!(
        world.sh("git show refs/proctor/attempts/1/1:answer; ls \"$PROCTOR_HOME\"/workspaces"),
        "42"
    );
}

#[test]
fn ctrl_c_cancels_and_keeps_the_work() {
    let world = sample();
    world
        .start_run(FIX_AND_HANG, &[])
        .until("| working")
        .interrupt()
        .exits(1)
        .because("cancelled");
    assert_kept(&world);
}

#[test]
fn cancel_works_in_every_step() {
    let world = sample();
    let run = world
        .start_run(FIX, &["--verify=sleep 1000"])
        .until("verifying");
    world.proctor(&["cancel", "1"]).exits(0).says("cancelled");
    run.finish().exits(1).because("cancelled");
    assert_kept(&world);
    world
        .proctor(&["cancel", "1"])
        .exits(1)
        .says("task 1 is cancelled");

    world.commit(&[("proctor.toml", "verify = 'true'\nsetup = 'sleep 1000'")]);
    let building = world.start_run(FIX, &[]).until("setup:");
    world
        .start_run(FIX, &[])
        .until("worker:")
        .interrupt()
        .exits(1)
        .because("cancelled");
    building.interrupt().exits(1).because("cancelled");
}

#[test]
fn a_worker_out_of_time_gets_sigterm_and_then_sigkill() {
    let world = sample().with_probe();
    let mark = world.repo.display().to_string();
    let script = format!(
        "set +e; trap '{FIX}' TERM; (trap '' TERM; exec probe linger {mark}) & while :; do wait; done"
    );
    world
        .run_with(&script, &["--attempts=1", "--timeout=2s"])
        .exits(1)
        .because("timed_out");
    assert_kept(&world);
    assert_eq!(processes_marked(&mark), 0);
}

#[test]
fn a_worker_that_exits_cleanly_when_stopped_has_not_succeeded() {
    let script = format!("trap 'exit 0' TERM; {FIX}; sleep 1000 & wait");
    sample()
        .run_with(&script, &["--attempts=1", "--timeout=1s"])
        .exits(1)
        .because("timed_out");
}

#[test]
fn a_task_outlives_the_command_that_started_it() {
    let world = sample();
    assert_eq!(
        world.run_with(FIX, &["--detach"]).exits(0).task()["id"],
        "1"
    );
    world
        .start_run("echo working; sleep 1; echo 7 > answer", &["--attempts=1"])
        .until("| working")
        .kill();
    let result = world
        .proctor(&["wait", "2", "1", "--json"])
        .exits(1)
        .because("tests_failed")
        .json();
    assert_eq!(result["tasks"][1]["state"], "done");
}

#[test]
fn stop_saves_running_work_and_wait_goes_on_with_it() {
    let world = sample();
    let run = world
        .start_run(IN_TWO_GOES, &["--attempts=1"])
        .until("| working");
    world.proctor(&["stop"]).exits(0);
    world.sh("flock --nonblock \"$PROCTOR_HOME\"/supervisor.lock true");
    run.finish().exits(3).because("interrupted");
    assert_kept(&world);
    world.proctor(&["wait", "1"]).exits(0);
}

#[test]
fn after_a_crash_no_worker_survives_and_the_next_supervisor_saves_its_work() {
    let world = sample().with_probe();
    let mark = world.repo.display().to_string();
    let supervisor = world.start(&["serve"]).until("listening");
    let run = world
        .start_run(
            &format!("probe linger {mark} & {IN_TWO_GOES}"),
            &["--attempts=1"],
        )
        .until("| working");
    supervisor.kill();
    run.finish().exits(1).says("proctor wait");
    while processes_marked(&mark) > 0 {
        std::thread::yield_now();
    }

    world.proctor(&["wait", "1"]).exits(0);
    assert_kept(&world);
}

#[test]
fn a_crash_during_the_checks_does_not_run_the_worker_again() {
    let world = sample();
    let supervisor = world.start(&["serve"]).until("listening");
    let run = world
        .start_run(FIX, &["--verify=sleep 2"])
        .until("verifying");
    supervisor.kill();
    run.finish().exits(1);
    let task = world.proctor(&["wait", "1", "--json"]).exits(0).task();
    assert_eq!(task["attempts"].as_array().unwrap().len(), 1);
}

#[test]
fn there_is_one_supervisor_and_status_lists_each_repositorys_own_tasks() {
    let mut world = sample();
    let supervisor = world.start(&["serve"]).until("listening");
    world.proctor(&["serve"]).exits(2).says("already running");
    world.run(FIX).exits(0);
    world.sh("git clone --quiet . ../other");
    world.repo = world.path("home/other");
    world.run(FIX).exits(0);

    let listed = |flags: &[&str]| {
        world
            .proctor(&[&["status", "--json"], flags].concat())
            .json()["tasks"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!((listed(&[]), listed(&["--all"])), (1, 2));
    world
        .proctor(&["land", "1"])
        .exits(2)
        .says("belongs to another repository");
    supervisor.interrupt().exits(0);
}

#[test]
fn a_flood_of_output_is_cut_off_without_harm_to_the_task() {
    let world = sample();
    world
        .run_with(
            FIX,
            &["--verify=head -c 70000000 /dev/zero | tr '\\0' x | fold -w 60000"],
        )
        .exits(0)
        .says("further output is not kept");
}

#[test]
fn work_is_saved_and_goes_on_after_its_work_tree_is_removed() {
    let mut world = sample();
    world.sh("git worktree add --quiet ../linked");
    let main = world.repo.clone();
    world.repo = world.path("home/linked");
    let run = world.start_run(IN_TWO_GOES, &[]).until("| working");
    world.repo = main;
    world.sh("git worktree remove ../linked; proctor stop");
    run.finish().exits(3);
    assert_kept(&world);
    world.proctor(&["wait", "1"]).exits(0);
}

#[test]
fn a_supervisor_holds_none_of_its_callers_descriptors() {
    let world = sample();
    world.sh("flock ~/held proctor run Wait --detach --command 'sleep 1000'; flock --nonblock ~/held true");
}
