//! Proctor as its users meet it: the real binary, on real repositories, in real sandboxes.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod acp;
mod approvals;
mod architecture;
mod arrival;
mod backup;
mod bad_input;
mod blackboard;
mod board;
mod bridge;
mod budgets;
mod capabilities;
mod caps;
mod capture;
mod cheats;
mod claims;
mod clients;
mod confinement;
mod crashes;
mod dashboard;
mod eval;
mod fleet;
mod gateway;
mod github;
mod install;
mod interop;
mod knowledge;
mod land;
mod lifecycle;
mod markdown;
mod native;
mod port;
mod queue;
mod race;
mod repositories;
mod retention;
mod review;
mod run;
mod secrets;
mod setup;
mod snapshots;
mod subscriptions;
mod team;
mod telemetry;
mod verdict;
mod webhooks;

use proctor_testkit::{SAMPLE, World};

const PROCTOR: &str = env!("CARGO_BIN_EXE_proctor");
/// A worker that has done its work, says so, and then never ends.
const FIX_AND_HANG: &str = "echo 42 > answer; echo working; sleep 1000";
/// Puts the state directory on a file system that cannot hold an overlay.
const WITHOUT_OVERLAYS: &str = "mount -t ramfs none \"$PROCTOR_HOME\"";

/// A world with the pinned outside programs.
fn with_tools(files: &[(&str, &str)]) -> World {
    assert!(
        std::env::var_os("PROCTOR_INTEROP").is_some(),
        "run this through .ci/interop, which pins the programs"
    );
    World::new(PROCTOR, files).with_real_tools()
}

/// A project with a TAP test for each file in `tests/`. Such a file is a script that must succeed.
fn with_tests(tests: &[(&str, &str)]) -> World {
    let runner = "status=0; set -- tests/*; echo 1..$#
        for test; do if sh $test; then echo ok - ${test#*/}; else echo not ok - ${test#*/}; status=1; fi; done; exit $status";
    World::of_plain_user(PROCTOR, &[SAMPLE, &[("check.sh", runner)], tests].concat())
}

/// The sample project, in the hands of a user who is not root.
fn sample() -> World {
    World::of_plain_user(PROCTOR, SAMPLE)
}
