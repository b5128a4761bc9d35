//! Has an attempt's patch judged, and puts it on its branch.

use std::sync::Arc;

use jiff::Timestamp;
use proctor_kernel::{Attempt, Code, Integration, Reason, Report};
use proctor_sandbox::blocking;
use proctor_sandbox::git::Oid;
use proctor_sandbox::workspace::Snapshot;
use proctor_verifier::{Candidate, Error, Judgement, Lab, Reuse, VerifiedPatch, some_of};
use tokio_util::sync::CancellationToken;

use super::{Context, environment_error, stopped};
use crate::integrator::Door;
use crate::session::Session;
use crate::{object_id, oid};

impl Context {
    /// The lab for work on `base`.
    pub(crate) async fn lab(
        &self,
        session: &Arc<Session>,
        base: &Oid,
        stop: &CancellationToken,
    ) -> Result<Lab, Reason> {
        self.with_dependencies(base, |trusted| async move {
            session
                .lab(&self.task.spec, &trusted, stop, self.listener())
                .await
        })
        .await
    }

    /// The snapshot on this machine for work on `base`.
    pub(super) async fn snapshot(
        &self,
        session: &Arc<Session>,
        base: &Oid,
        stop: &CancellationToken,
    ) -> Result<Arc<Snapshot>, Reason> {
        self.with_dependencies(base, |trusted| async move {
            let (ground, _) = session.ground(&self.task.spec, &trusted).await?;
            session.snapshot(&ground, stop, &self.listener()).await
        })
        .await
    }

    /// Sets something up from the commit whose dependencies are to be installed. A worker gets those that were
    /// approved for the work it goes on with. A patch is judged only with its own.
    pub(super) async fn with_dependencies<T, F: Future<Output = Result<T, Reason>>>(
        &self,
        base: &Oid,
        set_up: impl Fn(Oid) -> F,
    ) -> Result<T, Reason> {
        // These futures are large, and would be here three times.
        let set_up = |trusted| Box::pin(set_up(trusted));
        let is_judging = self.attempt().patch.is_some();
        let is_approved = |attempt: &&Attempt| {
            let is_current = attempt
                .approval
                .as_ref()
                .is_some_and(|approval| Timestamp::now() < approval.expires);
            let is_rejected = attempt
                .failure
                .as_ref()
                .is_some_and(|failure| failure.code == Code::Rejected);
            is_current && !is_rejected && attempt.base == Some(object_id(base))
        };
        let latest = self
            .task
            .lineage(Some(self.attempt()))
            .find(|attempt| attempt.patch.is_some());
        let Some(approved) = latest
            .filter(is_approved)
            .and_then(|attempt| attempt.patch.as_ref())
        else {
            return set_up(base.clone()).await;
        };
        match set_up(oid(&approved.commit)).await {
            // A dependency that cannot be installed is the patch's fault, and its repair does without.
            Err(reason) if reason.code == Code::SetupFailed && is_judging => {
                Err(Reason::new(Code::TestsFailed, reason.message))
            }
            Err(reason) if reason.code == Code::SetupFailed => set_up(base.clone()).await,
            result => result,
        }
    }

    /// Runs the checks on the base while the worker works, and tells of failures at once.
    pub(super) fn check_base(&self, session: &Session, lab: &Lab, base: &Oid) {
        let (lab, base, context) = (
            Lab {
                stop: CancellationToken::new(),
                ..lab.clone()
            },
            base.clone(),
            self.clone(),
        );
        session.in_background(async move {
            match lab.failures_on(&base).await {
                Ok(Some(tests)) if tests.is_empty() => context.say("the checks fail on the base"),
                Ok(Some(tests)) => context.say(&format!("failing on the base: {}", some_of(tests))),
                _ => {}
            }
        });
    }

    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) async fn verify(
        &self,
        session: &Arc<Session>,
        stop: &CancellationToken,
    ) -> Result<Judgement, Reason> {
        let (spec, attempt) = (&self.task.spec, self.attempt());
        let patch = attempt
            .patch
            .as_ref()
            .expect("only a saved patch is verified");
        // A tree gets one chance in a task, or a worker could try a flaky test until it passed.
        let was_judged = self
            .task
            .attempts
            .iter()
            .flat_map(|attempt| &attempt.evidence)
            .any(|evidence| evidence.tree == patch.tree);
        let mut candidate = Candidate {
            commit: oid(&patch.commit),
            base: self.base(),
            owns: spec.owns.clone(),
            known_failures: self
                .site
                .store
                .known_failures(&spec.repository)
                .await
                .map_err(environment_error)?,
            is_approved: attempt.approval.is_some(),
            reuse: if was_judged {
                Reuse::Earlier
            } else {
                Reuse::Never
            },
        };
        let mut lab = self.lab(session, &candidate.base, stop).await?;
        // One subtask need not mend what failed before it. Its leader answers for the whole.
        if self.task.is_subtask() {
            let failing = lab.failures_on(&candidate.base).await.map_err(unjudged)?;
            candidate
                .known_failures
                .extend(failing.into_iter().flatten());
        }
        // Each contract has had a subtask to itself.
        if attempt.waived.is_some() {
            lab.checks.contract.clear();
        }
        self.say(&format!(
            "verifying in a fresh sandbox: {}",
            spec.checks.verify
        ));
        let mut judgement = lab.judge(candidate).await.map_err(unjudged)?;
        if judgement.evidence.failure().is_none() {
            judgement.evidence.hold_for(
                self.holds_before_push(session, oid(&patch.commit))
                    .await
                    .map_err(environment_error)?,
            );
        }
        let (id, number, results) = (
            self.task.id,
            self.number,
            std::mem::take(&mut judgement.results),
        );
        // They are only shown. No verdict is lost for want of them.
        if !results.is_empty()
            && let Err(error) = self
                .site
                .store
                .write(move |tables| tables.set_test_results(id, number, &results))
                .await
        {
            tracing::warn!("{error}");
        }
        Ok(judgement)
    }

    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) async fn integrate(
        &self,
        session: Arc<Session>,
        patch: VerifiedPatch,
        queue: Option<Door>,
        stop: &CancellationToken,
    ) -> Result<Report, Reason> {
        if let Some(destination) = &self.task.spec.destination {
            return self.publish(&session, destination, patch, stop).await;
        }
        if let Some(queue) = queue {
            return queue.integrate(self.clone(), session, patch, stop).await;
        }
        let (wanted, commit) = (
            format!("refs/heads/{}", self.task.branch_name()),
            object_id(patch.commit()),
        );
        let created = blocking(move || session.repo.create_ref(&wanted, patch.commit())).await;
        let branch = created
            .map_err(environment_error)?
            .replacen("refs/heads/", "", 1);
        Ok(Report::Integrated(Integration {
            branch,
            tip: commit.clone(),
            commit,
        }))
    }
}

fn unjudged(error: Error) -> Reason {
    match error {
        Error::Stopped => stopped(),
        error => environment_error(error),
    }
}
