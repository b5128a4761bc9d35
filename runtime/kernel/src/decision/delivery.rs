//! What a task does about news of its pull request.

use super::Decision;
use crate::{
    Attempt, AttemptEvent, Code, Event, Fate, Landing, News, Patch, Phase, Reason, Refusal,
};

impl Decision {
    pub(super) fn hear(&mut self, news: News) -> Result<(), Refusal> {
        let task = &self.task;
        let is_current = |head: &crate::ObjectId| matches!(&task.phase, Phase::Done(result) if result.tip == *head);
        let fault = match &news {
            News::ChecksFailed { head, findings } if is_current(head) => {
                Reason::new(Code::CiFailed, findings)
            }
            News::Conflicts { head, paths, .. } if is_current(head) => Reason::new(
                Code::Conflict,
                format!("the pull request conflicts with its base in {paths}"),
            ),
            News::Commented(comments)
                if task.has_ended()
                    && comments
                        .iter()
                        .all(|new| task.delivery.comments.iter().all(|old| old.key != new.key)) =>
            {
                Reason::new(
                    Code::ChangesRequested,
                    "the pull request has new review comments",
                )
            }
            News::Opened(_) | News::Answered(_) | News::Trouble(_) => {
                self.record(Event::Heard(news));
                return Ok(());
            }
            News::Ended(_) => {
                self.record(Event::Heard(news));
                let reason = Reason::new(Code::Cancelled, "its pull request was closed");
                if self.task.phase == Phase::Running {
                    self.halt(reason)
                } else {
                    self.rest(reason)
                }
                return Ok(());
            }
            _ => return Err(Refusal::Stale),
        };
        let leader = task
            .leader()
            .filter(|_| !task.is_handed_in())
            .ok_or(Refusal::Stale)?
            .clone();
        self.record(Event::Heard(news));
        if leader.failure.is_none() {
            self.note(leader.number, AttemptEvent::Failed(fault.clone()));
        }
        if fault.code == Code::CiFailed {
            self.settle()
        } else {
            self.record(Event::Entered(Phase::Queued))
        }
        Ok(())
    }

    /// Returns whether the pull request's fate has decided the task's, whatever it was about to do.
    pub(super) fn follow_fate(&mut self) -> bool {
        match (
            self.task.delivery.fate.clone(),
            self.task.delivery.pushed.clone(),
        ) {
            (Some(Fate::Merged(commit)), Some(pushed)) => {
                if !matches!(self.task.phase, Phase::Done(_)) {
                    self.record(Event::Entered(Phase::Done(pushed)));
                }
                self.record(Event::Landed(
                    Landing {
                        commit,
                        evidence: None,
                    }
                    .into(),
                ));
            }
            (Some(_), _) => self.record(Event::Entered(Phase::Cancelled(Reason::new(
                Code::Cancelled,
                "its pull request was closed",
            )))),
            (None, _) => return false,
        }
        true
    }

    /// The local checks would pass that patch again, and the forge's would not.
    pub(super) fn repeats_a_failure(
        &self,
        attempt: &Attempt,
        patch: Option<&Patch>,
    ) -> Option<Reason> {
        let is_same = |earlier: &Attempt| {
            earlier
                .patch
                .as_ref()
                .zip(patch)
                .is_some_and(|(old, new)| old.tree == new.tree)
        };
        let same = self
            .task
            .lineage(Some(attempt))
            .filter(|earlier| is_same(earlier));
        let failure = same
            .filter_map(|earlier| earlier.failure.as_ref())
            .find(|why| why.code == Code::CiFailed)?;
        Some(failure.clone())
    }
}
