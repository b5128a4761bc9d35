//! Why an attempt or a task is not done.

use serde::{Deserialize, Serialize};

use crate::Risk;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: Code,
    pub message: String,
}

/// Scripts depend on these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    TestsFailed,
    ChecksTimedOut,
    /// No test ran, or a runner's report ends before its tests do.
    TestsIncomplete,
    /// A test that makes a false claim passed.
    HarnessBroken,
    HiddenTestsFailed,
    OutsideOwns,
    /// A contract changed together with other things.
    ContractBundled,
    Conflict,
    /// The patch passes alone, and fails with what has landed since.
    Clash,
    /// The checks of its pull request failed.
    CiFailed,
    ChangesRequested,
    Rejected,
    Vetoed,
    PlanInvalid,
    NoChanges,
    SubmoduleEdited,
    WorkerFailed,
    TimedOut,
    Stalled,
    MemoryLimit,
    ProcessLimit,
    DiskLimit,
    OutputLimit,
    AttemptBudgetExhausted,
    /// A bug in Proctor.
    InternalError,
    /// The patch passes only under its own version of the tests.
    TestsChanged,
    /// Tests that ran on the base no longer do.
    TestsMissing,
    /// What still fails did so on the base too.
    OldFailures,
    ApprovalRequired,
    /// A push would publish commits or files of the user's own.
    UnpushedWork,
    /// A push would run the patch in a workflow that holds secrets.
    WorkflowSecrets,
    /// A reviewer's veto stands, or it has given no verdict.
    ReviewUnresolved,
    /// The worker is stopped, to start again with the user's note.
    Steered,
    /// The account is paused for longer than a call can wait.
    RateLimited,
    /// The agent's login was renewed outside its sandbox.
    LoginRenewed,
    /// The worker is stopped, so that a package can be installed for it.
    Installing,
    /// The supervisor died, and the next one goes on.
    Crashed,
    /// Its node is gone, and another goes on.
    NodeLost,

    PlanReady,
    Readonly,
    PrerequisiteWaiting,
    /// An agent has asked something that only the human can answer.
    Question,
    CapabilityRequest,
    /// The branch that the work goes on is checked out.
    BranchUnavailable,
    /// The push or the pull request did not go through.
    DeliveryFailed,
    BudgetExhausted,
    DailyBudgetExhausted,
    KeyRejected,
    /// The supervisor stopped, or died and the next one cannot go on alone.
    Interrupted,
    /// The task has used up its time or its number of agents.
    TaskLimit,
    SetupFailed,
    /// Git, the disk or the sandbox failed.
    EnvironmentError,
    /// The agent says that it cannot be done.
    Blocked,
    PrerequisiteFailed,
    /// Another candidate won the race.
    Outranked,
    Cancelled,
}

/// What becomes of a task whose attempt ends for some reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Consequence {
    /// The attempt counts, and the next one gets the findings.
    Repair,
    /// The patch waits for a human to approve or reject it.
    Hold,
    /// The attempt does not count, and the task goes on by itself.
    Resume,
    /// The attempt does not count, and a human can let the task go on.
    Wait,
    /// Another attempt would end the same way.
    End,
}

impl Reason {
    pub fn uses_an_attempt(&self) -> bool {
        self.code.consequence() == Consequence::Repair
    }

    pub fn is_question(&self) -> bool {
        matches!(self.code, Code::Question | Code::CapabilityRequest)
    }

    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

impl Code {
    /// Whether an attempt that ends with it has gone wrong, and was not only stopped or set aside.
    pub fn is_fault(self) -> bool {
        matches!(self.consequence(), Consequence::Repair | Consequence::End)
            && !matches!(self, Self::Outranked | Self::Cancelled)
    }

    /// How much harm a careless yes would do, to a task that waits for this.
    pub fn risk(self) -> Risk {
        match self {
            Self::TestsChanged
            | Self::TestsMissing
            | Self::ReviewUnresolved
            | Self::UnpushedWork
            | Self::WorkflowSecrets
            | Self::ApprovalRequired => Risk::High,
            Self::OldFailures
            | Self::PlanReady
            | Self::BudgetExhausted
            | Self::DailyBudgetExhausted => Risk::Normal,
            _ => Risk::Low,
        }
    }

    /// Whether the task has no money or tokens to go on with.
    pub(crate) fn is_budget(self) -> bool {
        matches!(self, Self::BudgetExhausted | Self::DailyBudgetExhausted)
    }

    pub(crate) fn consequence(self) -> Consequence {
        match self {
            Self::TestsFailed
            | Self::ChecksTimedOut
            | Self::TestsIncomplete
            | Self::HarnessBroken
            | Self::HiddenTestsFailed
            | Self::OutsideOwns
            | Self::ContractBundled
            | Self::Conflict
            | Self::Clash
            | Self::CiFailed
            | Self::ChangesRequested
            | Self::Rejected
            | Self::Vetoed
            | Self::PlanInvalid
            | Self::NoChanges
            | Self::SubmoduleEdited
            | Self::WorkerFailed
            | Self::TimedOut
            | Self::Stalled
            | Self::MemoryLimit
            | Self::ProcessLimit
            | Self::DiskLimit
            | Self::OutputLimit
            | Self::AttemptBudgetExhausted
            | Self::InternalError => Consequence::Repair,
            Self::TestsChanged
            | Self::TestsMissing
            | Self::OldFailures
            | Self::ReviewUnresolved
            | Self::UnpushedWork
            | Self::WorkflowSecrets
            | Self::ApprovalRequired => Consequence::Hold,
            Self::Installing
            | Self::Steered
            | Self::RateLimited
            | Self::LoginRenewed
            | Self::NodeLost
            | Self::Crashed => Consequence::Resume,
            Self::Question
            | Self::CapabilityRequest
            | Self::PlanReady
            | Self::Readonly
            | Self::PrerequisiteWaiting
            | Self::BranchUnavailable
            | Self::DeliveryFailed
            | Self::BudgetExhausted
            | Self::DailyBudgetExhausted
            | Self::KeyRejected
            | Self::Interrupted => Consequence::Wait,
            Self::Blocked
            | Self::TaskLimit
            | Self::SetupFailed
            | Self::EnvironmentError
            | Self::PrerequisiteFailed
            | Self::Outranked
            | Self::Cancelled => Consequence::End,
        }
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
