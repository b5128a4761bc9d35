//! Where a task's time went. It follows from the events, so a crash leaves no gap in it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AttemptEvent, Code, Event, PLANNER, Phase, Step, Task};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub stage: Stage,
    pub attempt: Option<u32>,
    /// The place in the timeline of the period that holds this one.
    pub parent: Option<usize>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub failure: Option<Code>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// One assignment, from its start to its end.
    Task,
    Queued,
    /// A leader waits for its team.
    Subtasks,
    /// For a human.
    Waiting,
    /// It holds the stages below.
    Attempt,
    Plan,
    Implement,
    Review,
    Verify,
    Integrate,
}

impl Stage {
    /// Whether it only holds other periods.
    pub fn is_frame(self) -> bool {
        matches!(self, Self::Task | Self::Attempt)
    }

    /// Whether a worker runs in it.
    pub fn is_agents(self) -> bool {
        matches!(self, Self::Plan | Self::Implement | Self::Review)
    }
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Period {
    pub fn duration(&self, now: Timestamp) -> std::time::Duration {
        self.end
            .unwrap_or(now)
            .duration_since(self.start)
            .try_into()
            .unwrap_or_default()
    }
}

impl Task {
    /// The place of the newest period that is an attempt's, or the task's own.
    pub fn latest_period(&self, attempt: Option<u32>) -> usize {
        let is_own = |period: &Period| {
            period.attempt == attempt && (attempt.is_some() || period.stage == Stage::Task)
        };
        self.timeline.iter().rposition(is_own).unwrap_or_default()
    }

    /// What is going on now.
    pub fn open_periods(&self) -> impl Iterator<Item = &Period> {
        self.timeline
            .iter()
            .filter(|period| period.end.is_none() && !period.stage.is_frame())
    }

    /// Such as `attempt 2`, or `reviewer 1`.
    pub fn label_of(&self, number: u32) -> String {
        match self
            .attempt(number)
            .filter(|attempt| attempt.consultation.is_some())
        {
            Some(own) => format!("{} {}", self.role_of(own), self.ordinal(own)),
            None => format!("attempt {number}"),
        }
    }

    /// Called before the event is applied.
    pub(crate) fn keep_time(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::Assigned(_) => self.begin(Stage::Task, None, at),
            Event::AttemptStarted { .. } => {
                self.begin(Stage::Attempt, Some(self.attempts.len() as u32 + 1), at)
            }
            Event::Consulted(_) => self.begin(Stage::Attempt, Some(self.next_consultation()), at),
            &Event::Attempt(number, AttemptEvent::Stepped(step)) => {
                let consultant = self
                    .attempt(number)
                    .and_then(|own| Some(&own.consultation.as_ref()?.consultant.role));
                let is_over = consultant.is_some() && step.is_none();
                let stage = step.map(|step| match (step, consultant) {
                    (Step::Implement, None) => Stage::Implement,
                    (Step::Implement, Some(role)) if role == PLANNER => Stage::Plan,
                    (Step::Implement, Some(_)) => Stage::Review,
                    (Step::Verify, _) => Stage::Verify,
                    (Step::Integrate, _) => Stage::Integrate,
                });
                self.end(
                    |own| own.attempt == Some(number) && (is_over || !own.stage.is_frame()),
                    None,
                    at,
                );
                stage
                    .into_iter()
                    .for_each(|stage| self.begin(stage, Some(number), at));
            }
            Event::Attempt(number, AttemptEvent::Failed(why)) => {
                self.end(|own| own.attempt == Some(*number), Some(why.code), at);
            }
            Event::Entered(phase) => {
                self.end(
                    |own| own.attempt.is_none() && !own.stage.is_frame(),
                    None,
                    at,
                );
                let has_team = self
                    .plan
                    .as_ref()
                    .is_some_and(|plan| plan.is_accepted && plan.ids().next().is_some());
                if self.has_ended()
                    && *phase == Phase::Queued
                    && self.timeline[self.latest_period(None)].end.is_some()
                {
                    self.begin(Stage::Task, None, at);
                }
                match phase {
                    Phase::Running => {}
                    Phase::Queued if has_team && self.current().is_empty() => {
                        self.begin(Stage::Subtasks, None, at)
                    }
                    Phase::Queued => self.begin(Stage::Queued, None, at),
                    Phase::Waiting(_) => self.begin(Stage::Waiting, None, at),
                    ended => self.end(|_| true, ended.reasons().first().map(|why| why.code), at),
                }
            }
            _ => {}
        }
    }

    pub(crate) fn begin(&mut self, stage: Stage, attempt: Option<u32>, start: Timestamp) {
        let holder = attempt.filter(|_| stage != Stage::Attempt);
        let parent = self
            .timeline
            .iter()
            .rposition(|own| stage != Stage::Task && own.stage.is_frame() && own.attempt == holder);
        self.timeline.push(Period {
            stage,
            attempt,
            parent,
            start,
            end: None,
            failure: None,
        });
    }

    fn end(&mut self, is_over: impl Fn(&Period) -> bool, failure: Option<Code>, at: Timestamp) {
        for period in self
            .timeline
            .iter_mut()
            .filter(|own| own.end.is_none() && is_over(own))
        {
            (period.end, period.failure) = (Some(at), failure);
        }
    }
}
