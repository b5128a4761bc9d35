//! A task: the sum of its events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Attempt, Event, Evidence, ObjectId, Patch, Reason, Spec, Spend, TaskId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub spec: Spec,
    pub phase: Phase,
    pub attempts: Vec<Attempt>,
    /// Why the running step has been told to stop.
    pub halting: Option<Reason>,
    pub landed: Option<Landing>,
    pub created: Timestamp,
    /// When it entered its phase.
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running(Step),
    /// A human is needed.
    Waiting(Reason),
    Done {
        branch: String,
    },
    Failed(Reason),
    Cancelled(Reason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Implement,
    Verify,
    Integrate,
}

/// The work's arrival on one of the user's own branches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    pub commit: ObjectId,
    /// About the merged tree, if the branch had moved.
    pub evidence: Option<Evidence>,
}

impl Phase {
    /// The task's state, as users and scripts know it.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Running(_) => "running",
            Self::Waiting(_) => "waiting",
            Self::Done { .. } => "done",
            Self::Failed(_) => "failed",
            Self::Cancelled(_) => "cancelled",
        }
    }

    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Waiting(reason) | Self::Failed(reason) | Self::Cancelled(reason) => Some(reason),
            Self::Running(_) | Self::Done { .. } => None,
        }
    }
}

impl Task {
    pub(crate) fn blank(id: TaskId, spec: Spec, now: Timestamp) -> Self {
        let phase = Phase::Running(Step::Implement);
        Self {
            id,
            spec,
            phase,
            attempts: Vec::new(),
            halting: None,
            landed: None,
            created: now,
            since: now,
        }
    }

    /// Rebuilds a task from its events, the first of which created it.
    pub fn replay(
        id: TaskId,
        events: impl IntoIterator<Item = (Timestamp, Event)>,
    ) -> Option<Self> {
        let mut events = events.into_iter();
        let (created, Event::Created(spec)) = events.next()? else {
            return None;
        };
        let mut task = Self::blank(id, *spec, created);
        events.for_each(|(at, event)| task.apply(event, at));
        Some(task)
    }

    pub(crate) fn apply(&mut self, event: Event, at: Timestamp) {
        let number = self.attempt_number() + 1;
        match (event, self.attempts.last_mut()) {
            (Event::AttemptStarted, _) => self.attempts.push(Attempt {
                number,
                ..Attempt::default()
            }),
            (Event::HaltRequested(reason), _) => self.halting = Some(reason),
            (Event::BudgetChanged(budget), _) => self.spec.limits.budget = budget,
            (Event::Entered(phase), _) => {
                (self.phase, self.halting, self.since) = (phase, None, at)
            }
            (Event::Landed(landing), _) => self.landed = Some(landing),
            (Event::Spent(spend), Some(attempt)) => attempt.spend = attempt.spend + spend,
            (Event::WorkSaved { patch, claim }, Some(attempt)) => {
                (attempt.patch, attempt.claim) = (patch, claim)
            }
            (Event::Checked(evidence), Some(attempt)) => attempt.evidence = Some(evidence),
            (Event::AttemptFailed(reason), Some(attempt)) => attempt.failure = Some(reason),
            (Event::Created(_), _) | (_, None) => {}
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running(_))
    }

    /// The number of the latest attempt.
    pub fn attempt_number(&self) -> u32 {
        self.attempts.last().map_or(0, |attempt| attempt.number)
    }

    /// The newest saved work, which the next attempt starts from.
    pub fn patch(&self) -> Option<&Patch> {
        self.attempts
            .iter()
            .rev()
            .find_map(|attempt| attempt.patch.as_ref())
    }

    pub fn spend(&self) -> Spend {
        self.attempts
            .iter()
            .fold(Spend::default(), |sum, attempt| sum + attempt.spend)
    }

    /// The name that its branch gets, if that is free.
    pub fn branch_name(&self) -> String {
        format!("proctor/{}-{}", self.id, self.spec.slug())
            .trim_end_matches('-')
            .to_owned()
    }

    /// The name of the ref that keeps the latest attempt's work, if that is free.
    pub fn attempt_ref(&self) -> String {
        format!(
            "refs/proctor/attempts/{}/{}",
            self.id,
            self.attempt_number()
        )
    }
}
