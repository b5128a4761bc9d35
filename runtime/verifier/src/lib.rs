//! Finds a project's checks, runs them on a patch, and judges it.
//!
//! An exit code is easy to fool, so the verdict rests on three things more: each test's result, on
//! the base and on the patch; a run under the base's own tests; and a canary that must still fail.

mod bench;
mod canary;
mod detect;
mod examination;
mod grade;
mod hidden;
mod hooks;
mod lab;
mod patch;
mod report;
mod tail;
mod verdict;

pub use bench::{Bench, LocalBench, Run, Trial};
pub use detect::{Detected, LOOKED_FOR, detect, setup_inputs};
pub use lab::{Error, Lab, Reuse, Slots};
pub use patch::{Concerns, Globs, concerns, is_delicate, kind_of};
use proctor_kernel::Code;
use proctor_sandbox::confine::Overrun;
pub use tail::Tail;
pub use verdict::{Candidate, Judgement, VerifiedPatch};

pub fn overrun_code(overrun: Overrun) -> Code {
    match overrun {
        Overrun::Memory(_) => Code::MemoryLimit,
        Overrun::Processes(_) => Code::ProcessLimit,
        Overrun::Disk(_) | Overrun::FullDisk(_) => Code::DiskLimit,
        Overrun::Output(_) => Code::OutputLimit,
    }
}

/// Names a few things, and counts the rest.
pub fn some_of(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    const NAMED: usize = 8;
    let names: Vec<_> = names.into_iter().collect();
    let named: Vec<_> = names
        .iter()
        .take(NAMED)
        .map(|name| &name.as_ref()[..name.as_ref().floor_char_boundary(200)])
        .collect();
    match names.len().saturating_sub(NAMED) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
