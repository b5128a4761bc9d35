//! What can be asked of a task, and what the answer can be.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Budget, Charge, Code, Consultant, Evidence, Integration, Landing, News, ObjectId, Patch, Plan,
    Pull, Reason, Spec, Step, TaskId,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// Its turn has come.
    Admit,
    /// News from the attempt with this number.
    Report(u32, Report),
    /// Stop, keeping the work. The reason decides what becomes of the task.
    Halt(Reason),
    /// Let a waiting task go on, within this budget.
    Resume(Budget),
    /// Integrate the held patch, provided that its commit begins like this.
    Approve {
        commit: String,
    },
    /// Refuse the held patch. With a note, the worker gets another attempt.
    Reject {
        note: Option<String>,
    },
    Landed(Landing),
    /// About its pull request, which must be open.
    Hear(News),
    /// Hand a task that has ended without success to other workers, or take in new work for it.
    Assign(Box<Spec>),
    /// No question of its agents is open any more.
    Answered,
    Grant(Grant),
    /// Its plan has failed, and the planner is to make another.
    Revise(Reason),
    Steer {
        note: String,
        restarts: bool,
    },
}

/// Something that policy or the human has allowed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Host(String),
    Owns(String),
    Package(String),
    /// The new total, which may be lower by what a subtask has got.
    Budget(Budget),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Report {
    /// It has asked the human something, or no longer needs to know.
    Asked(Option<Reason>),
    /// The packages that were granted are installed in this commit, or could not be.
    Provided(Option<ObjectId>),
    /// The worker is about to start, on top of this commit.
    Based(ObjectId),
    Spent(Charge),
    /// It waits for its account's rate limit until then.
    Paused(Timestamp),
    /// The work so far is saved, and the worker goes on.
    Checkpointed(Patch),
    /// The worker is gone, and what it left is saved.
    Implemented {
        patch: Option<Patch>,
        claim: Option<String>,
        failure: Option<Reason>,
        worked: Duration,
    },
    /// The planner is gone, after this long, and its plan is sound.
    Planned(Box<Plan>, Duration),
    /// The patch is its subtasks' work put together. The user has approved these holds in them.
    Assembled(Vec<Code>),
    /// Who is to review the patch, if it passes.
    Reviewers(Vec<Consultant>),
    Verified(Evidence),
    /// The checks ran on this tree, which merges the patch with others.
    Merged(ObjectId),
    /// The branch is about to move. After a crash, this says what to look for on it.
    Integrating(Integration),
    Opened(Pull),
    Integrated(Integration),
    /// The step was stopped, or did not succeed.
    Aborted(Reason),
}

/// Something to do to the attempt with this number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Start(u32, Step),
    Stop(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("task {id} is {state}")]
    WrongState { id: TaskId, state: &'static str },
    #[error("the task has {0}")]
    NoBudget(String),
    #[error("task {0} has no patch that waits for approval")]
    NothingHeld(TaskId),
    #[error("task {0} waits for `proctor approve` or `proctor reject`")]
    Held(TaskId),
    #[error("task {0} was run with --autonomy readonly, so its plan is not carried out")]
    Readonly(TaskId),
    #[error(
        "task {0} waits for you, and no agent is at work; `proctor reject {0} --note TEXT` sends it back"
    )]
    NobodyToTell(TaskId),
    #[error("the patch that waits is {0}, not the one named")]
    OtherPatch(ObjectId),
    #[error("the report is not from a step that is running")]
    Stale,
    #[error("the evidence is not about this patch, base and command")]
    ForeignEvidence,
}
