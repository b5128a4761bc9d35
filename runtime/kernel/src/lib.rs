//! The life of a task, as pure decisions: no I/O, no clock, no randomness.
//!
//! [`Task::decide`] turns a [`Command`] into [`Event`]s and [`Effect`]s. The caller stores the
//! events, and only then carries out the effects. A stored attempt's [`Step`] names the effect that
//! is under way, so the same decisions serve after a crash.

mod attempt;
pub mod board;
mod budget;
mod command;
mod decision;
mod delivery;
mod event;
mod evidence;
mod id;
mod ownership;
mod queue;
mod reason;
mod schedule;
mod spec;
mod task;
mod team;
mod timeline;

pub use attempt::{Approval, Attempt, FileChange, Integration, Patch, Step};
pub use budget::{Budget, Charge, Money, Spend};
pub use command::{Command, Effect, Grant, Refusal, Report};
pub use decision::Decision;
pub use delivery::{Comment, Delivery, Destination, Fate, News, Pull, Remote};
pub use event::{AttemptEvent, Event};
pub use evidence::{Canary, Evidence, Hidden, Strength, TestResult, Tests, Verdict};
pub use id::{ObjectId, TaskId};
pub use queue::MergeQueue;
pub use reason::{Code, Reason};
pub use schedule::find_cycle;
pub use spec::{Checks, Limits, Program, Run, Spec, Worker};
pub use task::{Earlier, Landing, Phase, Task};
pub use team::{Autonomy, Consultant, Consultation, Crew, IMPLEMENTER, PLANNER, Plan, Risk, Team};
pub use timeline::{Period, Stage};
