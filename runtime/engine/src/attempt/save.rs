//! Saves a workspace's work to a ref. The workspace goes only once the database knows of that ref.

use std::sync::Arc;

use proctor_kernel::{FileChange, Patch, Reason, Report, Step, TaskId};
use proctor_sandbox::git::{Oid, Repo};
use proctor_sandbox::workspace::{self, Depot, Unsaved};
use proctor_sandbox::{Environment, blocking};

use super::{Context, environment_error};
use crate::object_id;
use crate::session::Session;

/// How many of a patch's files are listed with it.
const LISTED_FILES: usize = 50;

pub(super) fn workspace_name(task: TaskId, attempt: u32) -> String {
    format!("{task}-{attempt}")
}

pub(crate) fn parse_workspace_name(name: &str) -> Option<(TaskId, u32)> {
    let (task, attempt) = name.split_once('-')?;
    task.parse().ok().zip(attempt.parse().ok())
}

pub(crate) fn discard_workspace(depot: &Depot, task: TaskId, attempt: u32) {
    if let Some(Err(error)) = depot
        .unsaved(&workspace_name(task, attempt))
        .map(Unsaved::discard)
    {
        tracing::warn!("{error}");
    }
}

impl Context {
    /// Without `repo`, the repository is opened as the supervisor itself sees it.
    pub(super) async fn save(
        &self,
        repo: Option<Arc<Repo>>,
        base: Oid,
        unsaved: Unsaved,
    ) -> Result<Patch, Reason> {
        let context = self.clone();
        blocking(move || {
            let spec = &context.task.spec;
            let reopen = || {
                Repo::reopen(&spec.checkout, &spec.repository, &Environment::current())
                    .map(Arc::new)
            };
            let repo = repo.map_or_else(reopen, Ok).map_err(Into::into);
            repo.and_then(|repo| save(&repo, &context, base, &unsaved))
                .map_err(|error| not_saved(error, &unsaved))
        })
        .await
    }

    #[tracing::instrument(skip_all)]
    pub(super) async fn rescue(
        &self,
        session: Option<Arc<Session>>,
        reason: Reason,
    ) -> Result<Report, Reason> {
        let unsaved = self
            .site
            .depot
            .unsaved(&workspace_name(self.task.id, self.number));
        let unsaved = unsaved
            .filter(|_| self.attempt().step == Some(Step::Implement))
            .ok_or(reason.clone())?;
        let patch = self
            .save(
                session.map(|session| session.repo.clone()),
                self.base(),
                unsaved,
            )
            .await;
        Ok(Report::Implemented {
            patch: Some(patch.inspect_err(|unsaved| self.say(&unsaved.message))?),
            claim: None,
            failure: Some(reason),
        })
    }

    pub(crate) fn commit_message(&self) -> String {
        let spec = &self.task.spec;
        let (title, worker) = (spec.title(), &spec.workers[self.attempt().worker].name);
        let body = spec.goal.strip_prefix(&title).unwrap_or(&spec.goal).trim();
        let trailers = format!("Proctor-Task: {}\nProctor-Worker: {worker}\n", self.task.id);
        let parts: Vec<_> = [&title, body, &trailers]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect();
        parts.join("\n\n")
    }
}

#[tracing::instrument(skip_all)]
fn save(
    repo: &Repo,
    context: &Context,
    base: Oid,
    unsaved: &Unsaved,
) -> Result<Patch, workspace::Error> {
    let tree = unsaved.capture(repo)?;
    let commit = repo.commit(&tree, &[&base], &context.commit_message())?;
    let reference = repo.create_ref(&context.task.attempt_ref(context.number), &commit)?;
    let files = repo.stat(&base, &commit)?;
    Ok(Patch {
        commit: object_id(&commit),
        tree: object_id(&tree),
        reference,
        files_changed: files.len() as u64,
        lines_added: files.iter().map(|file| file.added).sum(),
        lines_removed: files.iter().map(|file| file.removed).sum(),
        files: files
            .into_iter()
            .take(LISTED_FILES)
            .map(|file| FileChange {
                path: file.path,
                added: file.added,
                removed: file.removed,
            })
            .collect(),
    })
}

fn not_saved(error: workspace::Error, unsaved: &Unsaved) -> Reason {
    environment_error(format!(
        "cannot save the work: {error}\nthe changed files are kept in {}",
        unsaved.files().display()
    ))
}
