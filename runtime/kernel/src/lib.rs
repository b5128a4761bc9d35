//! The life of a task, as pure decisions: no I/O, no clock, no randomness.
//!
//! [`Task::decide`] turns a [`Command`] into [`Event`]s and at most one [`Effect`]. The caller
//! stores the events, and only then carries out the effect. A stored task's [`Phase`] names the
//! effect that is under way, so the same decisions serve after a crash.

mod attempt;
mod budget;
mod decision;
mod event;
mod evidence;
mod id;
mod reason;
mod spec;
mod task;

pub use attempt::{Attempt, FileChange, Patch};
pub use budget::{Budget, Money, Spend};
pub use decision::{Command, Decision, Effect, Refusal, Report};
pub use event::Event;
pub use evidence::{Evidence, Outcome};
pub use id::{ObjectId, TaskId};
pub use reason::{Code, Reason};
pub use spec::{Checks, Limits, Program, Spec, Worker};
pub use task::{Landing, Phase, Step, Task};
