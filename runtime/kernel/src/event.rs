//! What can happen to a task. Events are stored, so a change to one needs a migration.

use serde::{Deserialize, Serialize};

use crate::{
    Approval, Budget, Evidence, Landing, ObjectId, Patch, Phase, Reason, Spec, Spend, Step,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Created(Box<Spec>),
    AttemptStarted {
        round: u32,
        worker: usize,
        parent: Option<u32>,
    },
    /// To the attempt with this number.
    Attempt(u32, AttemptEvent),
    HaltRequested(Reason),
    BudgetChanged(Budget),
    Entered(Phase),
    Landed(Box<Landing>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptEvent {
    Stepped(Option<Step>),
    Based(ObjectId),
    Spent(Spend),
    WorkSaved {
        patch: Option<Patch>,
        claim: Option<String>,
    },
    Checked(Box<Evidence>),
    Approved(Approval),
    /// The checks ran on this tree, which merges the patch with others.
    Merged(ObjectId),
    Failed(Reason),
}
