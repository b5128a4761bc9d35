//! What the verifier saw. Nothing else can complete a task.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ObjectId, Reason};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub tree: ObjectId,
    pub base: ObjectId,
    pub command: String,
    pub verdict: Verdict,
    /// Absent if the checks timed out, or were not worth running.
    pub exit_code: Option<u8>,
    pub duration: Duration,
    /// The end of what the checks printed.
    pub output: String,
    /// Absent if no test runner could be read.
    pub tests: Option<Tests>,
    /// The patch's changes to tests, if it is held for them.
    pub test_changes: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    /// It may be right, but only a human can say so.
    Held(Vec<Reason>),
    Failed(Reason),
}

impl Verdict {
    pub fn reasons(&self) -> &[Reason] {
        match self {
            Self::Passed => &[],
            Self::Held(reasons) => reasons,
            Self::Failed(reason) => std::slice::from_ref(reason),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tests {
    pub passed: u64,
    pub skipped: u64,
    /// How many of those that passed are new.
    pub added: u64,
    /// Every test that failed, but for the flaky ones.
    pub failed: Vec<String>,
    /// Those of them that fail on the base too.
    pub old_failures: Vec<String>,
    /// Tests that fail on the base and pass now.
    pub fixed: Vec<String>,
    /// Tests that both pass and fail on the base.
    pub flaky: Vec<String>,
    /// Tests that ran on the base and did not here.
    pub missing: Vec<String>,
    pub canary: Canary,
    pub hidden: Option<Hidden>,
}

/// From best to worst. Of two results for one id, the worse counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestResult {
    Passed,
    /// Or expected to fail.
    Skipped,
    Failed,
    /// A whole file, class or package that could not run. Its id is not a test's.
    Broken,
}

/// Whether a test that makes a false claim still fails with the patch in place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Canary {
    #[default]
    NotRun,
    Failed,
    Passed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hidden {
    pub failed: u64,
}

/// How much a pass says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strength {
    ExitCodeOnly,
    NothingBroke,
    TestsFixed,
}

impl Evidence {
    pub fn failure(&self) -> Option<&Reason> {
        match &self.verdict {
            Verdict::Failed(reason) => Some(reason),
            Verdict::Passed | Verdict::Held(_) => None,
        }
    }

    pub fn holds(&self) -> &[Reason] {
        match &self.verdict {
            Verdict::Held(reasons) => reasons,
            Verdict::Passed | Verdict::Failed(_) => &[],
        }
    }

    /// Adds reasons to ask a human, unless it has failed.
    pub fn hold_for(&mut self, reasons: Vec<Reason>) {
        if self.failure().is_none() && !reasons.is_empty() {
            self.verdict = Verdict::Held([self.holds(), &reasons].concat());
        }
    }

    pub fn strength(&self) -> Strength {
        match &self.tests {
            None => Strength::ExitCodeOnly,
            Some(tests) if tests.fixed.is_empty() => Strength::NothingBroke,
            Some(_) => Strength::TestsFixed,
        }
    }
}
