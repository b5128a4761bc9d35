//! The decisions about plans, reviews and advice.

use super::Decision;
use crate::reason::Consequence;
use crate::team::PLANNER;
use crate::{
    Attempt, AttemptEvent, Autonomy, Code, Consultant, Consultation, Event, Phase, Plan, Reason,
    Refusal, Step,
};

/// The veto in this round goes to the human.
const REVIEW_ROUNDS: usize = 3;
const FAILURES_BEFORE_ADVICE: usize = 2;

impl Decision {
    /// They work side by side.
    pub(super) fn consult(&mut self, consultants: Vec<Consultant>, subject: Option<u32>) {
        if let Some(reason) = self.out_of_budget() {
            return self.rest(reason);
        }
        for consultant in consultants {
            self.record(Event::Consulted(Consultation {
                consultant,
                subject,
            }));
            self.start(self.task.next_consultation() - 1, Step::Implement);
        }
    }

    pub(super) fn start_planning(&mut self) {
        self.consult(
            vec![Consultant {
                role: PLANNER.into(),
                blocks: true,
            }],
            None,
        );
    }

    /// What keeps one consultant from its work, such as a rate limit, stops the task as it would a worker.
    pub(super) fn end_consultation(&mut self, number: u32, failure: Option<Reason>) {
        self.note(
            number,
            failure
                .clone()
                .map_or(AttemptEvent::Stepped(None), AttemptEvent::Failed),
        );
        if let Some(reason) =
            failure.filter(|reason| reason.code.consequence() != Consequence::Repair)
        {
            self.halt(reason);
        }
        self.settle();
    }

    /// After a planner that has brought no plan.
    pub(super) fn settle_planning(&mut self) {
        let failures: Vec<_> = self
            .task
            .consultations_on(None)
            .filter(|own| own.needs_repair())
            .filter_map(|own| own.failure.clone())
            .collect();
        match failures.last() {
            Some(last) if failures.len() >= self.task.spec.limits.attempts as usize => {
                self.rest(last.clone())
            }
            _ => self.record(Event::Entered(Phase::Queued)),
        }
    }

    pub(super) fn propose(&mut self, number: u32, plan: Plan) {
        let size = match plan.subtasks.len() {
            0 => "the plan needs no subtasks".into(),
            1 => "the plan has 1 subtask".into(),
            count => format!("the plan has {count} subtasks"),
        };
        self.note(number, AttemptEvent::Stepped(None));
        self.record(Event::Planned(plan.into()));
        let wait = |code, why| {
            Event::Entered(Phase::Waiting(vec![Reason::new(
                code,
                format!("{size}, and {why}"),
            )]))
        };
        match self.task.spec.team().map(|team| team.autonomy) {
            Some(Autonomy::Full) => self.accept(),
            Some(Autonomy::Readonly) => {
                self.record(wait(Code::Readonly, "a read-only run stops here"))
            }
            _ => self.record(wait(Code::PlanReady, "waits for you")),
        }
    }

    pub(super) fn approve_plan(&mut self) -> Result<(), Refusal> {
        if self.task.waits_for(Code::Readonly) {
            return Err(Refusal::Readonly(self.task.id));
        }
        self.accept();
        Ok(())
    }

    fn accept(&mut self) {
        self.record(Event::PlanAccepted);
        self.record(Event::Entered(Phase::Queued));
    }

    pub(super) fn revise(&mut self, why: Reason) {
        self.record(Event::PlanDropped(why));
        self.record(Event::Entered(Phase::Queued));
    }

    /// Returns whether the next round has to wait for advice.
    pub(super) fn seek_advice(&mut self) -> bool {
        let (Some(team), Some(leader)) = (
            self.task.spec.team(),
            self.task.leader().filter(|leader| leader.needs_repair()),
        ) else {
            return false;
        };
        let advisers = team.advisers.iter().map(|role| Consultant {
            role: role.clone(),
            blocks: false,
        });
        let pending = self.pending(leader, advisers);
        let is_due = self.rounds_used() == FAILURES_BEFORE_ADVICE
            && self.has_rounds_left(0)
            && !pending.is_empty();
        if is_due {
            self.consult(pending, Some(leader.number));
        }
        is_due
    }

    /// Those who have yet to speak on an attempt. One whose approval is needed gets a second try.
    pub(super) fn pending(
        &self,
        subject: &Attempt,
        consultants: impl Iterator<Item = Consultant>,
    ) -> Vec<Consultant> {
        let is_pending = |consultant: &Consultant| {
            let own = || {
                self.task
                    .consultations_on(Some(subject.number))
                    .filter(|own| self.task.role_of(own) == consultant.role)
            };
            !own().any(Attempt::has_spoken)
                && own().filter(|own| own.needs_repair()).count() <= usize::from(consultant.blocks)
        };
        consultants.filter(is_pending).collect()
    }

    /// Returns whether the review has let the patch go on: to its branch, or with objections to the human.
    pub(super) fn review(&mut self, patch: &Attempt) -> bool {
        let pending = self.pending(patch, patch.reviewers.iter().cloned());
        if !pending.is_empty() {
            self.consult(pending, Some(patch.number));
            return false;
        }
        let (mut vetoes, mut silences) = (Vec::new(), Vec::new());
        for Consultant { role, blocks } in &patch.reviewers {
            let last = self
                .task
                .consultations_on(Some(patch.number))
                .filter(|own| self.task.role_of(own) == role)
                .last();
            match last.and_then(|last| last.failure.as_ref()) {
                Some(Reason {
                    code: Code::Vetoed,
                    message,
                }) => vetoes.push(format!("the {role} vetoed it: {message}")),
                Some(Reason { message, .. }) if *blocks => {
                    silences.push(format!("the {role} has not approved it: {message}"))
                }
                _ => {}
            }
        }
        let round = 1 + self
            .task
            .current()
            .iter()
            .filter(|attempt| {
                attempt
                    .failure
                    .as_ref()
                    .is_some_and(|failure| failure.code == Code::Vetoed)
            })
            .count();
        if !vetoes.is_empty() && round < REVIEW_ROUNDS && self.has_rounds_left(1) {
            self.fail(patch.number, Reason::new(Code::Vetoed, vetoes.join("\n")));
            return false;
        }
        let objections: Vec<_> = vetoes
            .into_iter()
            .chain(silences)
            .map(|why| Reason::new(Code::ReviewUnresolved, why))
            .collect();
        if objections != patch.objections {
            self.note(patch.number, AttemptEvent::Objected(objections));
        }
        true
    }
}
