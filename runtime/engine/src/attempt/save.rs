//! Saves a workspace's work to a ref. The workspace goes only once the database knows of that ref.

use std::sync::Arc;

use proctor_kernel::{FileChange, Patch, Phase, Reason, Report, Step, Task, TaskId};
use proctor_sandbox::git::Repo;
use proctor_sandbox::workspace::{self, Depot, Project, Unsaved};
use proctor_sandbox::{Environment, blocking};

use super::{Context, environment_error, stopped};
use crate::session::Session;
use crate::{object_id, oid};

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
    pub(super) async fn save(
        &self,
        project: Arc<Project>,
        unsaved: Unsaved,
    ) -> Result<Patch, Reason> {
        let task = self.task.clone();
        blocking(move || {
            save(&project.repo, &task, &unsaved).map_err(|error| not_saved(error, &unsaved))
        })
        .await
    }

    #[tracing::instrument(skip_all)]
    pub(super) async fn rescue(&self, session: Option<Arc<Session>>) -> Result<Report, Reason> {
        let task = self.task.clone();
        let unsaved = self
            .site
            .depot
            .unsaved(&workspace_name(task.id, task.attempt_number()));
        let unsaved = unsaved
            .filter(|_| task.phase == Phase::Running(Step::Implement))
            .ok_or_else(stopped)?;
        let patch = match session {
            Some(session) => self.save(session.project.clone(), unsaved).await,
            None => {
                let save = move || {
                    let repo = Repo::reopen(
                        &task.spec.checkout,
                        &task.spec.repository,
                        &Environment::current(),
                    )
                    .map_err(Into::into);
                    repo.and_then(|repo| save(&repo, &task, &unsaved))
                        .map_err(|error| not_saved(error, &unsaved))
                };
                blocking(save).await
            }
        };
        let patch = patch.inspect_err(|reason| self.say(&reason.message))?;
        Ok(Report::Implemented {
            patch: Some(patch),
            claim: None,
            failure: Some(stopped()),
        })
    }
}

#[tracing::instrument(skip_all)]
fn save(repo: &Repo, task: &Task, unsaved: &Unsaved) -> Result<Patch, workspace::Error> {
    let (base, tree) = (oid(&task.spec.base), unsaved.capture(repo)?);
    let commit = repo.commit(&tree, &[&base], &message(task))?;
    let reference = repo.create_ref(&task.attempt_ref(), &commit)?;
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

fn message(task: &Task) -> String {
    let (title, goal) = (task.spec.title(), &task.spec.goal);
    let body = goal.strip_prefix(&title).unwrap_or(goal).trim();
    let trailers = format!(
        "Proctor-Task: {}\nProctor-Worker: {}\n",
        task.id, task.spec.worker.name
    );
    let parts: Vec<_> = [&title, body, &trailers]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    parts.join("\n\n")
}

fn not_saved(error: workspace::Error, unsaved: &Unsaved) -> Reason {
    environment_error(format!(
        "cannot save the work: {error}\nthe changed files are kept in {}",
        unsaved.files().display()
    ))
}
