//! What the verifier saw. Nothing else can complete a task.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, ObjectId, Reason};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub tree: ObjectId,
    pub base: ObjectId,
    pub command: String,
    pub outcome: Outcome,
    pub duration: Duration,
    /// The end of what the checks printed.
    pub output: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed { code: u8 },
    TimedOut,
}

impl Evidence {
    /// What is wrong with the tree, unless it passed.
    pub fn failure(&self) -> Option<Reason> {
        let (code, ending) = match self.outcome {
            Outcome::Passed => return None,
            Outcome::Failed { code } => {
                (Code::TestsFailed, format!("failed with exit code {code}"))
            }
            Outcome::TimedOut => (Code::ChecksTimedOut, "did not finish in time".into()),
        };
        Some(Reason::new(code, format!("`{}` {ending}", self.command)))
    }
}
