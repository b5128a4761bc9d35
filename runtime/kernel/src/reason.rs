//! Why an attempt or a task is not done.

use serde::{Deserialize, Serialize};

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
    NoChanges,
    WorkerFailed,
    TimedOut,
    /// A bug in Proctor.
    InternalError,
    BudgetExhausted,
    KeyRejected,
    /// The supervisor stopped or died.
    Interrupted,
    SetupFailed,
    /// Git, the disk or the sandbox failed.
    EnvironmentError,
    Cancelled,
}

/// What becomes of a task whose attempt ends for some reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Consequence {
    /// The attempt counts, and the next one gets the findings.
    Repair,
    /// The attempt does not count, and a human can let the task go on.
    Wait,
    /// Another attempt would end the same way.
    End,
}

impl Reason {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

impl Code {
    pub(crate) fn consequence(self) -> Consequence {
        match self {
            Self::TestsFailed
            | Self::ChecksTimedOut
            | Self::NoChanges
            | Self::WorkerFailed
            | Self::TimedOut
            | Self::InternalError => Consequence::Repair,
            Self::BudgetExhausted | Self::KeyRejected | Self::Interrupted => Consequence::Wait,
            Self::SetupFailed | Self::EnvironmentError | Self::Cancelled => Consequence::End,
        }
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
