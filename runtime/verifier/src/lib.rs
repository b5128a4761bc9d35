//! Finds a project's checks, and runs them on a patch.

mod detect;
mod verify;

pub use detect::{Detected, LOOKED_FOR, detect, setup_inputs};
pub use verify::{Candidate, Tail, Verdict, VerifiedPatch, verify};
