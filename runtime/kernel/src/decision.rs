//! The one place that decides what a task does next.

mod delivery;
mod team;

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::reason::Consequence;
use crate::{
    Approval, Attempt, AttemptEvent, Budget, Code, Command, Effect, Event, Evidence, Grant,
    IMPLEMENTER, News, Phase, Program, Reason, Refusal, Report, Spec, Step, Task, TaskId,
};

#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "store the events, then carry out the effects"]
pub struct Decision {
    /// The task with the events applied.
    pub task: Task,
    pub events: Vec<Event>,
    pub effects: Vec<Effect>,
    pub at: Timestamp,
}

impl Task {
    pub fn create(id: TaskId, spec: Spec, now: Timestamp) -> Decision {
        let mut decision = Decision::about(Self::blank(id, spec.clone(), now), now);
        decision.record(Event::Created(Box::new(spec)));
        decision
    }

    pub fn decide(&self, command: Command, now: Timestamp) -> Result<Decision, Refusal> {
        let mut decision = Decision::about(self.clone(), now);
        match (command, &self.phase) {
            (Command::Admit, Phase::Queued) => decision.admit(),
            (Command::Report(number, report), _) => {
                decision.report(self.attempt(number).ok_or(Refusal::Stale)?, report)?
            }
            (Command::Halt(reason), Phase::Running) => decision.halt(reason),
            (Command::Halt(reason), Phase::Queued) => decision.rest(reason),
            (Command::Halt(reason), Phase::Waiting(_)) if reason.code == Code::Cancelled => {
                decision.rest(reason)
            }
            (Command::Halt(reason), _)
                if reason.code == Code::Cancelled && self.open_pull().is_some() =>
            {
                decision.rest(reason)
            }
            (Command::Hear(news), _) if self.open_pull().is_some() => decision.hear(news)?,
            (Command::Resume(_), _) if self.waits_for(Code::Readonly) => {
                return Err(Refusal::Readonly(self.id));
            }
            (Command::Resume(budget), Phase::Blocked(why))
                if self.leads_team() && why.code == Code::PrerequisiteFailed =>
            {
                decision.record(Event::Granted(Grant::Budget(budget)));
                decision.revise(why.clone());
            }
            (Command::Resume(_), _) if self.held().is_some() || self.awaits_acceptance() => {
                return Err(Refusal::Held(self.id));
            }
            (Command::Resume(budget), Phase::Waiting(_)) => decision.resume(budget)?,
            (Command::Approve { .. }, _) if self.awaits_acceptance() => decision.approve_plan()?,
            (Command::Reject { note: None }, _) if self.awaits_acceptance() => {
                decision.rest(rejection(None))
            }
            (Command::Reject { note }, _) if self.awaits_acceptance() => {
                decision.revise(rejection(note))
            }
            (Command::Revise(why), Phase::Queued) => decision.revise(why),
            (Command::Steer { .. }, _) if self.held().is_some() || self.awaits_acceptance() => {
                return Err(Refusal::NobodyToTell(self.id));
            }
            (Command::Steer { note, restarts }, _)
                if !self.has_ended() && self.attempts_at(Step::Integrate).next().is_none() =>
            {
                decision.steer(note, restarts)
            }
            (Command::Approve { commit }, _) => {
                decision.approve(self.held().ok_or(Refusal::NothingHeld(self.id))?, &commit)?
            }
            (Command::Reject { note }, _) => {
                decision.reject(self.held().ok_or(Refusal::NothingHeld(self.id))?, note)
            }
            (Command::Assign(spec), Phase::Failed(_) | Phase::Blocked(_) | Phase::Cancelled(_)) => {
                decision.record(Event::Assigned(spec));
                decision.record(Event::Entered(Phase::Queued));
            }
            (Command::Answered, _) if !self.has_ended() => decision.answered(),
            (Command::Grant(grant), _) if !self.has_ended() => decision.grant(grant),
            (Command::Landed(landing), Phase::Done { .. }) => {
                decision.record(Event::Landed(landing.into()))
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

    /// The attempt whose patch waits for a human's yes or no.
    pub fn held(&self) -> Option<&Attempt> {
        let is_hold = |reason: &Reason| reason.code.consequence() == Consequence::Hold;
        self.leader().filter(
            |_| matches!(&self.phase, Phase::Waiting(reasons) if reasons.iter().any(is_hold)),
        )
    }
}

impl Decision {
    fn about(task: Task, at: Timestamp) -> Self {
        Self {
            task,
            events: Vec::new(),
            effects: Vec::new(),
            at,
        }
    }

    /// A finished patch is verified again: only fresh evidence leads to the branch.
    fn admit(&mut self) {
        self.record(Event::Entered(Phase::Running));
        if self.task.leads_team() && self.task.plan.is_none() {
            return self.start_planning();
        }
        let open = self.numbers(Attempt::is_open);
        open.iter()
            .for_each(|&number| self.start(number, Step::Verify));
        if open.is_empty() && !self.seek_advice() {
            self.start_round();
        }
    }

    fn report(&mut self, attempt: &Attempt, report: Report) -> Result<(), Refusal> {
        let number = attempt.number;
        let halting = self
            .task
            .halting
            .clone()
            .filter(|reason| stops(reason, attempt));
        match (attempt.step.ok_or(Refusal::Stale)?, report) {
            (Step::Implement, Report::Based(base)) => self.note(number, AttemptEvent::Based(base)),
            (Step::Implement, Report::Asked(question)) => {
                self.note(number, AttemptEvent::Asked(question))
            }
            (Step::Implement, Report::Assembled(waived)) => {
                self.note(number, AttemptEvent::Assembled(waived))
            }
            (Step::Implement, Report::Planned(plan, worked)) => {
                self.note(
                    number,
                    AttemptEvent::WorkSaved {
                        patch: None,
                        claim: Some(plan.summary.clone()),
                        worked,
                    },
                );
                match halting.or(attempt.question.clone()) {
                    Some(reason) => self.fail(number, reason),
                    None => self.propose(number, *plan),
                }
            }
            (Step::Verify, Report::Reviewers(reviewers)) => {
                self.note(number, AttemptEvent::Reviewers(reviewers))
            }
            (Step::Implement, Report::Provided(commit)) => self.record(Event::Provided(commit)),
            (Step::Implement, Report::Paused(until)) => {
                self.note(number, AttemptEvent::Paused(until))
            }
            (Step::Implement, Report::Checkpointed(patch)) => {
                self.note(number, AttemptEvent::Checkpointed(patch))
            }
            (Step::Implement, Report::Spent(charge)) => {
                self.note(number, AttemptEvent::Spent(charge));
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
                    worked,
                },
            ) => {
                let is_empty = patch.as_ref().is_none_or(|patch| patch.files_changed == 0);
                // A role that was only to look, or found nothing to change, ends on its report.
                let may_be_empty = self.task.spec.role != IMPLEMENTER;
                let approval = attempt
                    .waived
                    .as_ref()
                    .filter(|codes| !codes.is_empty())
                    .zip(patch.as_ref())
                    .map(|(codes, patch)| Approval::of_parts(patch.tree.clone(), codes, self.at));
                let patch = patch.filter(|_| !(is_empty && may_be_empty));
                let failure = failure.or_else(|| self.repeats_a_failure(attempt, patch.as_ref()));
                self.note(
                    number,
                    AttemptEvent::WorkSaved {
                        patch,
                        claim,
                        worked,
                    },
                );
                approval
                    .into_iter()
                    .for_each(|approval| self.note(number, AttemptEvent::Approved(approval)));
                match halting.or(attempt.question.clone()).or(failure) {
                    failure if attempt.consultation.is_some() => {
                        self.end_consultation(number, failure)
                    }
                    Some(reason) => self.fail(number, reason),
                    None if is_empty && may_be_empty => {
                        self.note(number, AttemptEvent::Stepped(None));
                        self.settle();
                    }
                    None if is_empty => self.fail(
                        number,
                        Reason::new(Code::NoChanges, "the worker changed nothing"),
                    ),
                    None => self.start(number, Step::Verify),
                }
            }
            (Step::Verify, Report::Verified(evidence)) => self.judge(attempt, evidence)?,
            (Step::Integrate, Report::Opened(pull)) => {
                self.record(Event::Heard(News::Opened(pull)))
            }
            (Step::Integrate, Report::Merged(tree)) => {
                self.note(number, AttemptEvent::Merged(tree))
            }
            (Step::Integrate, Report::Integrating(integration)) => {
                self.note(number, AttemptEvent::Integrating(integration))
            }
            (Step::Integrate, Report::Integrated(integration)) => {
                self.note(number, AttemptEvent::Stepped(None));
                self.record(Event::Entered(Phase::Done(integration)));
                self.follow_fate();
            }
            (step, Report::Aborted(reason)) => {
                let reason = halting.unwrap_or(reason);
                if step != Step::Implement
                    && matches!(
                        reason.code.consequence(),
                        Consequence::Resume | Consequence::Wait
                    )
                {
                    // The patch is finished, so the attempt stays open.
                    self.note(number, AttemptEvent::Stepped(None));
                    self.halt(reason);
                    self.settle();
                } else {
                    self.fail(number, reason);
                }
            }
            _ => return Err(Refusal::Stale),
        }
        Ok(())
    }

    fn judge(&mut self, attempt: &Attempt, evidence: Evidence) -> Result<(), Refusal> {
        let tree = attempt.patch.as_ref().map(|patch| &patch.tree);
        let subject = (tree, attempt.base.as_ref(), &self.task.spec.checks.verify);
        if (
            Some(&evidence.tree),
            Some(&evidence.base),
            &evidence.command,
        ) != subject
        {
            return Err(Refusal::ForeignEvidence);
        }
        let failure = evidence.failure().cloned();
        self.note(attempt.number, AttemptEvent::Checked(evidence.into()));
        self.note(
            attempt.number,
            failure.map_or(AttemptEvent::Stepped(None), AttemptEvent::Failed),
        );
        self.settle();
        Ok(())
    }

    /// Once the whole round is at rest, its best attempt decides. This is the gate: the only way
    /// to the step that moves a branch.
    fn settle(&mut self) {
        if !self.numbers(|attempt| attempt.step.is_some()).is_empty() {
            return;
        }
        let leader = self.task.leader().cloned();
        // Money that one candidate ran out of does not keep another's verified patch from landing.
        let needs_no_money = leader.as_ref().is_some_and(|leader| {
            leader.is_open()
                && leader.evidence.is_some()
                && self
                    .pending(leader, leader.reviewers.iter().cloned())
                    .is_empty()
        });
        if let Some(reason) = self
            .task
            .halting
            .clone()
            .filter(|reason| !(reason.code.is_budget() && needs_no_money))
        {
            return self.rest(reason);
        }
        let Some(leader) = leader else {
            return self.settle_planning();
        };
        match leader.failure.clone() {
            Some(_) if leader.needs_repair() && self.has_rounds_left(0) => {
                self.record(Event::Entered(Phase::Queued))
            }
            Some(reason) => self.rest(reason),
            None => {
                for loser in
                    self.numbers(|attempt| attempt.is_open() && attempt.number != leader.number)
                {
                    let reason = Reason::new(
                        Code::Outranked,
                        format!("attempt {} was better", leader.number),
                    );
                    self.note(loser, AttemptEvent::Failed(reason));
                }
                if leader.notes_heard < self.task.notes.len()
                    && !matches!(self.task.worker_of(&leader).program, Program::Submitted(_))
                {
                    return self.fail(leader.number, steering());
                }
                if leader.patch.is_none() {
                    return self.record(Event::Entered(Phase::Reported));
                }
                if !self.review(&leader) {
                    return;
                }
                match self
                    .task
                    .leader()
                    .map_or(Vec::new(), |leader| leader.holds(self.at))
                {
                    holds if holds.is_empty() => self.start(leader.number, Step::Integrate),
                    holds => self.record(Event::Entered(Phase::Waiting(holds))),
                }
            }
        }
    }

    fn rounds_used(&self) -> usize {
        // A person's word or a moved base is no failure of the worker's, and is bounded by the budget alone.
        let was_overtaken = |attempt: &crate::Attempt| {
            self.task.spec.destination.is_some()
                && attempt.integrating.is_some()
                && attempt
                    .failure
                    .as_ref()
                    .is_some_and(|why| matches!(why.code, Code::ChangesRequested | Code::Conflict))
        };
        BTreeSet::from_iter(
            self.task
                .current()
                .iter()
                .filter(|attempt| attempt.needs_repair() && !was_overtaken(attempt))
                .map(|attempt| attempt.round),
        )
        .len()
    }

    fn has_rounds_left(&self, after_more_failures: usize) -> bool {
        self.rounds_used() + after_more_failures < self.task.spec.limits.attempts as usize
    }

    /// A worker that is not listening is started again from its work, with the note in its brief.
    fn steer(&mut self, note: String, restarts: bool) {
        if restarts && self.task.attempts_at(Step::Implement).next().is_some() {
            self.halt(steering());
        }
        self.record(Event::Noted(note));
    }

    /// The first reason stands, unless a graver one comes.
    fn halt(&mut self, reason: Reason) {
        let running = self.numbers(|attempt| attempt.step.is_some() && stops(&reason, attempt));
        self.effects.extend(running.into_iter().map(Effect::Stop));
        let gravity = |reason: &Reason| (reason.code.consequence(), !reason.code.is_budget());
        if self
            .task
            .halting
            .as_ref()
            .is_none_or(|first| gravity(&reason) > gravity(first))
        {
            self.record(Event::HaltRequested(reason));
        }
    }

    fn resume(&mut self, budget: Budget) -> Result<(), Refusal> {
        if budget != self.task.spec.limits.budget {
            self.record(Event::Granted(Grant::Budget(budget)));
        }
        if let Some(reason) = self
            .out_of_budget()
            .filter(|_| self.numbers(Attempt::is_open).is_empty())
        {
            return Err(Refusal::NoBudget(reason.message));
        }
        self.record(Event::Entered(Phase::Queued));
        Ok(())
    }

    fn answered(&mut self) {
        for number in self.numbers(|attempt| attempt.question.is_some()) {
            self.note(number, AttemptEvent::Asked(None));
        }
        if self.task.waits_for(Code::Question) || self.task.waits_for(Code::CapabilityRequest) {
            self.record(Event::Entered(Phase::Queued));
        }
    }

    fn grant(&mut self, grant: Grant) {
        if matches!(grant, Grant::Package(_))
            && self.task.attempts_at(Step::Implement).next().is_some()
        {
            self.halt(Reason::new(
                Code::Installing,
                "a package is to be installed",
            ));
        }
        self.record(Event::Granted(grant));
    }

    fn approve(&mut self, held: &Attempt, commit: &str) -> Result<(), Refusal> {
        let (patch, evidence) = held
            .patch
            .as_ref()
            .zip(held.evidence.as_ref())
            .ok_or(Refusal::NothingHeld(self.task.id))?;
        if !patch.commit.0.starts_with(commit) {
            return Err(Refusal::OtherPatch(patch.commit.clone()));
        }
        let covers = [evidence.holds(), &held.objections].concat();
        let approval = Approval {
            tree: patch.tree.clone(),
            covers,
            expires: self.at + Approval::LIFETIME,
        };
        self.note(held.number, AttemptEvent::Approved(approval));
        self.record(Event::Entered(Phase::Queued));
        Ok(())
    }

    fn reject(&mut self, held: &Attempt, note: Option<String>) {
        let goes_on = note.is_some()
            && !matches!(
                self.task.spec.workers[held.worker].program,
                Program::Submitted(_)
            );
        let reason = rejection(note);
        self.note(held.number, AttemptEvent::Failed(reason.clone()));
        self.record(Event::Entered(if goes_on {
            Phase::Queued
        } else {
            Phase::Failed(reason)
        }));
    }

    fn fail(&mut self, number: u32, reason: Reason) {
        if self
            .task
            .attempt(number)
            .is_some_and(|attempt| attempt.consultation.is_some())
        {
            return self.end_consultation(number, Some(reason));
        }
        self.note(number, AttemptEvent::Failed(reason));
        self.settle();
    }

    fn rest(&mut self, reason: Reason) {
        if self.follow_fate() {
            return;
        }
        self.record(Event::Entered(
            match (reason.code, reason.code.consequence()) {
                (Code::Cancelled, _) => Phase::Cancelled(reason),
                (Code::Blocked | Code::PrerequisiteFailed, _) => Phase::Blocked(reason),
                (_, Consequence::Resume) => Phase::Queued,
                (_, Consequence::Wait) => Phase::Waiting(vec![reason]),
                _ => Phase::Failed(reason),
            },
        ));
    }

    /// The first round is the race. Each later one goes on with the best of the one before.
    fn start_round(&mut self) {
        if let Some(reason) = self.at_its_limit().or_else(|| self.out_of_budget()) {
            return self.rest(reason);
        }
        let spec = &self.task.spec;
        let (round, parent, workers) = match self.task.leader() {
            Some(leader) => (leader.round + 1, Some(leader.number), vec![leader.worker]),
            None => (
                self.task.attempts.last().map_or(1, |last| last.round + 1),
                None,
                (self.task.earlier.workers..spec.workers.len())
                    .cycle()
                    .take(spec.limits.best_of.min(spec.limits.agents) as usize)
                    .collect(),
            ),
        };
        for worker in workers {
            self.record(Event::AttemptStarted {
                round,
                worker,
                parent,
            });
            self.start(self.task.attempts.len() as u32, Step::Implement);
        }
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

    fn at_its_limit(&self) -> Option<Reason> {
        let limits = &self.task.spec.limits;
        let message = if self.task.time_left().is_zero() {
            let time = jiff::SignedDuration::try_from(limits.task_time).unwrap_or_default();
            format!("its workers have run for {time:#} in all (`limits.task_time`)")
        } else if self.task.current().len() + self.task.current_consultations().len()
            >= limits.agents as usize
        {
            format!("it has started {} agents (`limits.agents`)", limits.agents)
        } else {
            return None;
        };
        Some(Reason::new(Code::TaskLimit, message))
    }

    fn numbers(&self, wanted: impl Fn(&Attempt) -> bool) -> Vec<u32> {
        self.task
            .round()
            .chain(&self.task.consultations)
            .filter(|attempt| wanted(attempt))
            .map(|attempt| attempt.number)
            .collect()
    }

    fn start(&mut self, number: u32, step: Step) {
        self.effects.push(Effect::Start(number, step));
        self.note(number, AttemptEvent::Stepped(Some(step)));
    }

    fn note(&mut self, number: u32, event: AttemptEvent) {
        self.record(Event::Attempt(number, event));
    }

    fn record(&mut self, event: Event) {
        self.task.apply(event.clone(), self.at);
        self.events.push(event);
    }
}

fn steering() -> Reason {
    Reason::new(Code::Steered, "the user has more to say")
}

fn rejection(note: Option<String>) -> Reason {
    Reason::new(
        Code::Rejected,
        note.iter()
            .fold("rejected by the user".to_owned(), |text, note| {
                format!("{text}: {note}")
            }),
    )
}

/// Verifying and integrating cost no money.
fn stops(reason: &Reason, attempt: &Attempt) -> bool {
    !reason.code.is_budget() || attempt.step == Some(Step::Implement)
}

#[cfg(test)]
mod tests;
