//! Agents beside the one that does the work: a planner before it, and reviewers and advisers around it.
//!
//! Each of those is a consultation: an [`Attempt`] that is run, metered and recovered like any other,
//! but whose result is a word and never a patch that could land.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Attempt, Code, Phase, Spec, Task, TaskId, Worker};

pub const IMPLEMENTER: &str = "implementer";
pub const PLANNER: &str = "planner";
/// Consultations are numbered from here, so that the attempts at the work count 1, 2, 3.
const FIRST_CONSULTATION: u32 = 1_000_001;

/// With one, every patch is reviewed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crew {
    /// The roles that another worker plays than `understudy`.
    pub cast: BTreeMap<String, Worker>,
    pub understudy: Option<Worker>,
    pub risk: Risk,
    pub team: Option<Team>,
}

/// The tasks of a team are one run. Its first task leads it, and has the budget for all.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Team {
    pub autonomy: Autonomy,
    /// Where the subtasks' work comes together.
    pub branch: String,
    /// The roles to consult once two attempts have failed.
    pub advisers: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Autonomy {
    Readonly,
    #[default]
    Supervised,
    Full,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Low,
    #[default]
    Normal,
    High,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub summary: String,
    /// With none, the leading task does the work itself.
    pub subtasks: Vec<(TaskId, Spec)>,
    /// The finished subtasks of earlier plans.
    pub carried: Vec<TaskId>,
    pub is_accepted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consultant {
    pub role: String,
    /// Whether the patch needs its approval.
    pub blocks: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consultation {
    pub consultant: Consultant,
    /// The attempt that it is about. A plan is about none.
    pub subject: Option<u32>,
}

impl std::fmt::Display for Risk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Crew {
    pub fn player(&self, role: &str) -> Option<&Worker> {
        self.cast.get(role).or(self.understudy.as_ref())
    }
}

impl Spec {
    pub fn team(&self) -> Option<&Team> {
        self.crew.as_ref()?.team.as_ref()
    }

    /// Every worker that may be started for it.
    pub fn players(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().chain(
            self.crew
                .iter()
                .flat_map(|crew| crew.cast.values().chain(&crew.understudy)),
        )
    }
}

impl Plan {
    pub fn ids(&self) -> impl Iterator<Item = TaskId> {
        self.carried
            .iter()
            .copied()
            .chain(self.subtasks.iter().map(|(id, _)| *id))
    }
}

impl Attempt {
    /// For a consultation: whether it has said its word, be that a veto.
    pub fn has_spoken(&self) -> bool {
        self.step.is_none()
            && self
                .failure
                .as_ref()
                .is_none_or(|failure| failure.code == Code::Vetoed)
    }
}

impl Task {
    pub(crate) fn next_consultation(&self) -> u32 {
        FIRST_CONSULTATION + self.consultations.len() as u32
    }

    pub fn leads_team(&self) -> bool {
        self.spec.team().is_some() && self.spec.run.first == self.id
    }

    pub fn is_subtask(&self) -> bool {
        self.spec.team().is_some() && !self.leads_team()
    }

    pub fn awaits_acceptance(&self) -> bool {
        self.waits_for(Code::PlanReady) || self.waits_for(Code::Readonly)
    }

    /// Whether it is queued only because its subtasks are at work.
    pub fn is_delegating(&self) -> bool {
        self.phase == Phase::Queued
            && self.leads_team()
            && self.plan.as_ref().is_some_and(|plan| plan.is_accepted)
    }

    pub fn role_of<'a>(&'a self, attempt: &'a Attempt) -> &'a str {
        attempt
            .consultation
            .as_ref()
            .map_or(&self.spec.role, |own| &own.consultant.role)
    }

    pub fn worker_of(&self, attempt: &Attempt) -> &Worker {
        let cast = attempt
            .consultation
            .as_ref()
            .and_then(|own| self.spec.crew.as_ref()?.player(&own.consultant.role));
        cast.unwrap_or(&self.spec.workers[attempt.worker])
    }

    /// Its place among the attempts in its role, from 1.
    pub fn ordinal(&self, attempt: &Attempt) -> u32 {
        let is_earlier = |other: &&Attempt| {
            other.number <= attempt.number && self.role_of(other) == self.role_of(attempt)
        };
        if attempt.consultation.is_some() {
            self.consultations.iter().filter(is_earlier).count() as u32
        } else {
            attempt.number
        }
    }

    /// Those about one attempt, or about the plan that is being made.
    pub fn consultations_on(&self, subject: Option<u32>) -> impl Iterator<Item = &Attempt> {
        let from = if subject.is_none() {
            self.planning_since
        } else {
            0
        };
        self.consultations[from..].iter().filter(move |own| {
            own.consultation
                .as_ref()
                .is_some_and(|own| own.subject == subject)
        })
    }
}
