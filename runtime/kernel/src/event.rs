//! What can happen to a task. Events are stored, so a change to one needs a migration.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Approval, Charge, Code, Consultant, Consultation, Evidence, Grant, Integration, Landing, News,
    ObjectId, Patch, Phase, Plan, Reason, Spec, Step,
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
    Assigned(Box<Spec>),
    Granted(Grant),
    Provided(Option<ObjectId>),
    Consulted(Consultation),
    Planned(Box<Plan>),
    PlanAccepted,
    PlanDropped(Reason),
    Noted(String),
    HaltRequested(Reason),
    Entered(Phase),
    Landed(Box<Landing>),
    Heard(News),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptEvent {
    Stepped(Option<Step>),
    Based(ObjectId),
    Spent(Charge),
    Paused(Timestamp),
    Asked(Option<Reason>),
    Checkpointed(Patch),
    WorkSaved {
        patch: Option<Patch>,
        claim: Option<String>,
        worked: Duration,
    },
    Checked(Box<Evidence>),
    Assembled(Vec<Code>),
    Reviewers(Vec<Consultant>),
    Objected(Vec<Reason>),
    Approved(Approval),
    /// The checks ran on this tree, which merges the patch with others.
    Merged(ObjectId),
    Integrating(Integration),
    Failed(Reason),
}
