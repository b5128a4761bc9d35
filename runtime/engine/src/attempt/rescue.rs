//! Finds out what a step had achieved whose actor, or whose whole supervisor, is gone.

use std::sync::Arc;
use std::time::Duration;

use proctor_kernel::{Reason, Report, Step};
use proctor_sandbox::git::Repo;
use proctor_sandbox::{Environment, blocking};

use super::post::Work;
use super::save::workspace_name;
use super::{Context, environment_error};
use crate::oid;
use crate::session::Session;

impl Context {
    pub(super) async fn rescue(
        &self,
        session: Option<Arc<Session>>,
        reason: Reason,
    ) -> Result<Report, Reason> {
        let context = self.clone();
        blocking(move || {
            // Without a caller, the repository is opened as the supervisor itself sees it.
            let spec = &context.task.spec;
            let reopen = || {
                Repo::reopen(&spec.checkout, &spec.repository, &Environment::current())
                    .map(Arc::new)
            };
            let repo = session.map_or_else(reopen, |session| Ok(session.repo.clone()));
            let repo = repo
                .map_err(environment_error)
                .inspect_err(|lost| context.say(&lost.message))?;
            match context.attempt().step {
                Some(Step::Implement) => context.rescue_work(&repo, reason),
                Some(Step::Integrate) => context.rescue_integration(&repo).ok_or(reason),
                _ => Err(reason),
            }
        })
        .await
    }

    fn rescue_work(&self, repo: &Repo, reason: Reason) -> Result<Report, Reason> {
        let (unsaved, checkpoint) = (
            self.site
                .depot
                .unsaved(&workspace_name(self.task.id, self.number)),
            self.attempt().checkpoint.as_ref(),
        );
        let saved = unsaved
            .filter(|_| !self.is_consultation())
            .map(|unsaved| {
                self.save(
                    repo,
                    &self.base(),
                    &Work::Here(unsaved),
                    checkpoint,
                    u64::MAX,
                )
            })
            .transpose();
        // With no patch, the workspace stays, and the next attempt starts from the checkpoint.
        let patch = saved?.map(|(patch, _)| patch);
        Ok(Report::Implemented {
            patch,
            claim: None,
            failure: Some(reason),
            worked: Duration::ZERO,
        })
    }

    /// If the branch did move, the task is done, and must not land again.
    fn rescue_integration(&self, repo: &Repo) -> Option<Report> {
        // A delivery is done again, which finds whatever has arrived.
        let integration = self
            .attempt()
            .integrating
            .clone()
            .filter(|_| self.task.spec.destination.is_none())?;
        let tip = repo.tip(&integration.branch).ok()??;
        repo.is_ancestor(&oid(&integration.tip), &tip)
            .ok()?
            .then_some(Report::Integrated(integration))
    }
}
