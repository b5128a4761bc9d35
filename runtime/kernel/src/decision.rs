//! The one place that decides what a task does next.

use jiff::Timestamp;

use crate::reason::Consequence;
use crate::{
    Budget, Code, Event, Evidence, Landing, Patch, Phase, Reason, Spec, Spend, Step, Task, TaskId,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// News from the attempt with this number.
    Report(u32, Report),
    /// Stop the running step, keeping its work. The reason decides what becomes of the task.
    Halt(Reason),
    /// Let a waiting task go on, within this budget.
    Resume(Budget),
    Landed(Landing),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Report {
    Spent(Spend),
    /// The worker is gone, and what it left is saved.
    Implemented {
        patch: Option<Patch>,
        claim: Option<String>,
        failure: Option<Reason>,
    },
    Verified(Evidence),
    Integrated {
        branch: String,
    },
    /// The step was stopped, or could not be carried out.
    Aborted(Reason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Start(Step),
    Stop,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "store the events, then carry out the effect"]
pub struct Decision {
    /// The task with the events applied.
    pub task: Task,
    pub events: Vec<Event>,
    pub effect: Option<Effect>,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("task {id} is {state}")]
    WrongState { id: TaskId, state: &'static str },
    #[error("the task has {0}")]
    NoBudget(String),
    #[error("the report is not from the step that is running")]
    Stale,
    #[error("the evidence is not about this patch, base and command")]
    ForeignEvidence,
}

impl Task {
    pub fn create(id: TaskId, spec: Spec, now: Timestamp) -> Decision {
        let mut decision = Decision::about(Self::blank(id, spec.clone(), now), now);
        decision.record(Event::Created(Box::new(spec)));
        decision.start_attempt();
        decision
    }

    pub fn decide(&self, command: Command, now: Timestamp) -> Result<Decision, Refusal> {
        let mut decision = Decision::about(self.clone(), now);
        match (command, &self.phase) {
            (Command::Report(attempt, report), &Phase::Running(step))
                if attempt == self.attempt_number() =>
            {
                decision.report(step, report)?;
            }
            (Command::Report(..), _) => return Err(Refusal::Stale),
            (Command::Halt(reason), Phase::Running(_)) => decision.halt(reason),
            (Command::Halt(reason), Phase::Waiting(_)) if reason.code == Code::Cancelled => {
                decision.enter(Phase::Cancelled(reason));
            }
            (Command::Resume(budget), Phase::Waiting(_)) => decision.resume(budget)?,
            (Command::Landed(landing), Phase::Done { .. }) => {
                decision.record(Event::Landed(landing))
            }
            (_, phase) => {
                return Err(Refusal::WrongState {
                    id: self.id,
                    state: phase.state(),
                });
            }
        }
        Ok(decision)
    }
}

impl Decision {
    fn about(task: Task, at: Timestamp) -> Self {
        Self {
            task,
            events: Vec::new(),
            effect: None,
            at,
        }
    }

    fn report(&mut self, step: Step, report: Report) -> Result<(), Refusal> {
        let halting = self.task.halting.clone();
        match (step, report) {
            (Step::Implement, Report::Spent(spend)) => {
                self.record(Event::Spent(spend));
                if let Some(reason) = self.out_of_budget() {
                    self.halt(reason);
                }
            }
            (
                Step::Implement,
                Report::Implemented {
                    patch,
                    claim,
                    failure,
                },
            ) => {
                let is_empty = patch.as_ref().is_none_or(|patch| patch.files_changed == 0);
                let emptiness =
                    is_empty.then(|| Reason::new(Code::NoChanges, "the worker changed nothing"));
                self.record(Event::WorkSaved { patch, claim });
                match halting.or(failure).or(emptiness) {
                    Some(reason) => self.fail_attempt(reason),
                    None => self.enter(Phase::Running(Step::Verify)),
                }
            }
            (Step::Verify, Report::Verified(evidence)) => self.judge(evidence)?,
            (Step::Integrate, Report::Integrated { branch }) => self.enter(Phase::Done { branch }),
            (Step::Implement, Report::Aborted(reason)) => {
                self.fail_attempt(halting.unwrap_or(reason))
            }
            (_, Report::Aborted(reason)) => self.set_patch_aside(halting.unwrap_or(reason)),
            _ => return Err(Refusal::Stale),
        }
        Ok(())
    }

    /// The gate: the only way to the step that makes a branch.
    fn judge(&mut self, evidence: Evidence) -> Result<(), Refusal> {
        let spec = &self.task.spec;
        let tree = self.task.patch().map(|patch| &patch.tree);
        if (Some(&evidence.tree), &evidence.base, &evidence.command)
            != (tree, &spec.base, &spec.checks.command())
        {
            return Err(Refusal::ForeignEvidence);
        }
        let failure = evidence.failure();
        self.record(Event::Checked(evidence));
        match (self.task.halting.clone(), failure) {
            (Some(reason), _) => self.set_patch_aside(reason),
            (None, Some(failure)) => self.fail_attempt(failure),
            (None, None) => self.enter(Phase::Running(Step::Integrate)),
        }
        Ok(())
    }

    /// The first reason stands, unless a graver one comes.
    fn halt(&mut self, reason: Reason) {
        if self
            .task
            .halting
            .as_ref()
            .is_none_or(|first| reason.code.consequence() > first.code.consequence())
        {
            self.record(Event::HaltRequested(reason));
        }
        self.effect = Some(Effect::Stop);
    }

    fn resume(&mut self, budget: Budget) -> Result<(), Refusal> {
        if budget != self.task.spec.limits.budget {
            self.record(Event::BudgetChanged(budget));
        }
        if self
            .task
            .attempts
            .last()
            .is_some_and(|attempt| attempt.failure.is_none())
        {
            self.enter(Phase::Running(Step::Verify));
        } else if let Some(reason) = self.out_of_budget() {
            return Err(Refusal::NoBudget(reason.message));
        } else {
            self.start_attempt();
        }
        Ok(())
    }

    /// Ends a step that had a finished patch in hand. If the task waits, the attempt stays open,
    /// and the patch is verified when it goes on.
    fn set_patch_aside(&mut self, reason: Reason) {
        match reason.code.consequence() {
            Consequence::Wait => self.enter(Phase::Waiting(reason)),
            _ => self.fail_attempt(reason),
        }
    }

    fn fail_attempt(&mut self, reason: Reason) {
        self.record(Event::AttemptFailed(reason.clone()));
        let used = self
            .task
            .attempts
            .iter()
            .filter(|attempt| attempt.needs_repair())
            .count();
        match reason.code.consequence() {
            Consequence::Repair if used < self.task.spec.limits.attempts as usize => {
                self.start_attempt()
            }
            Consequence::Wait => self.enter(Phase::Waiting(reason)),
            _ if reason.code == Code::Cancelled => self.enter(Phase::Cancelled(reason)),
            _ => self.enter(Phase::Failed(reason)),
        }
    }

    fn start_attempt(&mut self) {
        if let Some(reason) = self.out_of_budget() {
            return self.enter(Phase::Waiting(reason));
        }
        self.record(Event::AttemptStarted);
        self.enter(Phase::Running(Step::Implement));
    }

    fn out_of_budget(&self) -> Option<Reason> {
        let limit = self
            .task
            .spec
            .limits
            .budget
            .exhausted_by(self.task.spend())?;
        Some(Reason::new(Code::BudgetExhausted, limit))
    }

    fn enter(&mut self, phase: Phase) {
        if let Phase::Running(step) = phase {
            self.effect = Some(Effect::Start(step));
        }
        self.record(Event::Entered(phase));
    }

    fn record(&mut self, event: Event) {
        self.task.apply(event.clone(), self.at);
        self.events.push(event);
    }
}

#[cfg(test)]
mod tests;
