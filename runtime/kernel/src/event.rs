//! What can happen to a task. Events are stored, so a change to one needs a migration.

use serde::{Deserialize, Serialize};

use crate::{Budget, Evidence, Landing, Patch, Phase, Reason, Spec, Spend};

/// Those about an attempt are about the task's latest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Created(Box<Spec>),
    AttemptStarted,
    Spent(Spend),
    HaltRequested(Reason),
    WorkSaved {
        patch: Option<Patch>,
        claim: Option<String>,
    },
    Checked(Evidence),
    AttemptFailed(Reason),
    BudgetChanged(Budget),
    Entered(Phase),
    Landed(Landing),
}
