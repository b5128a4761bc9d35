//! Proctor as its users meet it: the real binary, on real repositories, in real sandboxes.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod architecture;
mod bad_input;
mod capture;
mod confinement;
mod gateway;
mod interop;
mod land;
mod lifecycle;
mod run;
mod setup;
mod snapshots;

use proctor_testkit::{SAMPLE, World};

const PROCTOR: &str = env!("CARGO_BIN_EXE_proctor");
/// A worker that has done its work, says so, and then never ends.
const FIX_AND_HANG: &str = "echo 42 > answer; echo working; sleep 1000";
/// Puts the state directory on a file system that cannot hold an overlay.
const WITHOUT_OVERLAYS: &str = "mount -t ramfs none \"$PROCTOR_HOME\"";

/// The sample project, in the hands of a user who is not root.
fn sample() -> World {
    World::of_plain_user(PROCTOR, SAMPLE)
}
