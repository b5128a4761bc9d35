//! Brings a task's branch into the user's current one.

use std::sync::Arc;

use proctor_kernel::{Evidence, Landing, Task};
use proctor_sandbox::blocking;
use proctor_sandbox::git::{self, Merge, Oid, Repo};
use proctor_sandbox::workspace::Project;
use proctor_store::Kind;
use proctor_verifier::{Candidate, VerifiedPatch};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::session::Site;
use crate::{Caller, Problem, intake, object_id, oid};

#[derive(Debug, Clone)]
pub struct Landed {
    pub task: Task,
    /// The user's branch, unless HEAD is detached.
    pub onto: Option<String>,
    pub was_there_already: bool,
}

/// How the user's branch gets from `head` to a commit that holds the work.
enum Route {
    AlreadyThere,
    /// To the very commit that was verified.
    Forward(Oid),
    /// To a merge that nobody has checked yet.
    Merge(Oid),
}

pub(crate) struct Arrival {
    pub(crate) landing: Option<Landing>,
    pub(crate) onto: Option<String>,
}

/// `task` must be done, with its work on `branch`.
#[tracing::instrument(skip_all, fields(task = %task.id))]
pub(crate) async fn land(
    site: &Arc<Site>,
    task: &Task,
    branch: &str,
    caller: Caller,
    stop: &CancellationToken,
    say: impl Fn(Kind, &str),
) -> Result<Arrival, Problem> {
    let (shared_site, mut task, branch) = (site.clone(), task.clone(), branch.to_owned());
    let (task, project, head, onto, route, brings_its_base) = blocking(move || {
        let (repo, user) = (
            Repo::open(&caller.cwd, &caller.env)?,
            Config::of_user(&caller.env)?,
        );
        let (head, route) = plan(&repo, &task, &branch)?;
        if matches!(route, Route::Merge(_)) {
            // The merge answers to the checks of the branch that it goes onto.
            let mut files = repo.objects()?.at(&repo, head.clone());
            let pinned = task
                .spec
                .checks
                .is_pinned
                .then_some(&task.spec.checks.verify);
            let configs = [&Config::of_repository(&mut files)?, &user];
            task.spec.checks = intake::checks(pinned, configs, &repo, &mut files, &caller.env)?;
        }
        let start = task.spec.uncommitted_on.as_ref().unwrap_or(&task.spec.base);
        let (onto, brings_its_base) = (
            repo.checkout().branch()?,
            !repo.is_ancestor(&oid(start), &head)?,
        );
        let project = shared_site.project(&task.spec, repo, &user, &caller.env);
        Ok::<_, Problem>((task, project, head, onto, route, brings_its_base))
    })
    .await?;
    if brings_its_base {
        say(
            Kind::Stage,
            &format!(
                "the task started from {:.10}, which your branch lacks; its commits come too",
                task.spec.base
            ),
        );
    }

    let (target, evidence) = match route {
        Route::AlreadyThere => {
            return Ok(Arrival {
                landing: None,
                onto,
            });
        }
        Route::Forward(commit) => (commit, None),
        Route::Merge(merge) => {
            let (verified, evidence) =
                verify(site, &project, &task, [&head, &merge], stop, say).await?;
            (verified.commit().clone(), Some(evidence))
        }
    };
    let landing = Some(Landing {
        commit: object_id(&target),
        evidence,
    });
    let branch = onto.clone();
    blocking(move || advance(&project.repo, &task, branch, &head, &target)).await?;
    Ok(Arrival { landing, onto })
}

fn plan(repo: &Repo, task: &Task, branch: &str) -> Result<(Oid, Route), Problem> {
    if repo.common_dir() != task.spec.repository {
        let problem = Problem::invalid(format!("task {} belongs to another repository", task.id));
        return Err(problem.hint(format!("run this in {}", task.spec.checkout.display())));
    }
    let mut objects = repo.objects()?;
    let head = intake::starting_commit(repo, &mut objects, None)?;
    let work = oid(&task
        .patch()
        .expect("a task that is done has a patch")
        .commit);
    if objects
        .commit(&format!("refs/heads/{branch}"))?
        .is_some_and(|tip| tip != work)
    {
        let problem = Problem::refused(format!("{branch} has changed since it was verified"));
        return Err(problem.hint(format!("merge it yourself: git merge {branch}")));
    }
    let route = if repo.is_ancestor(&work, &head)? {
        Route::AlreadyThere
    } else if repo.is_ancestor(&head, &work)? {
        Route::Forward(work)
    } else {
        match repo.merge(&head, &work)? {
            Merge::Clean { tree } if tree == objects.tree_of(&head)? => Route::AlreadyThere,
            Merge::Clean { tree } => Route::Merge(repo.commit(
                &tree,
                &[&head, &work],
                &format!("Merge branch '{branch}'\n"),
            )?),
            Merge::Conflict { paths } => {
                let problem = Problem::refused(format!(
                    "{branch} conflicts with your branch in {}",
                    paths.join(", ")
                ));
                return Err(problem.hint(format!("nothing was changed; run the task again, or resolve it with: git merge {branch}")));
            }
        }
    };
    Ok((head, route))
}

async fn verify(
    site: &Site,
    project: &Arc<Project>,
    task: &Task,
    [head, merge]: [&Oid; 2],
    stop: &CancellationToken,
    say: impl Fn(Kind, &str),
) -> Result<(VerifiedPatch, Evidence), Problem> {
    let command = task.spec.checks.command();
    say(
        Kind::Stage,
        &format!("your branch has moved; verifying the merge: {command}"),
    );
    let snapshot = site
        .snapshot(project, head, false, stop, &say)
        .await
        .map_err(|reason| Problem::refused(reason.message))?;
    let candidate = Candidate {
        commit: merge.clone(),
        base: object_id(head),
        command,
        time_limit: task.spec.limits.timeout,
    };
    let verdict = proctor_verifier::verify(site.depot.clone(), snapshot, candidate, stop, |line| {
        say(Kind::Check, line)
    })
    .await?;
    let verdict =
        verdict.ok_or_else(|| Problem::refused("stopped before the merge was verified"))?;
    let failure = verdict
        .evidence
        .failure()
        .map(|failure| failure.message)
        .unwrap_or_default();
    let problem = Problem::refused(format!(
        "merged with your branch, the work does not pass: {failure}"
    ));
    let hint = format!(
        "nothing was changed; `proctor logs {}` has the output",
        task.id
    );
    Ok((
        verdict.verified.ok_or(problem.hint(hint))?,
        verdict.evidence,
    ))
}

fn advance(
    repo: &Repo,
    task: &Task,
    branch: Option<String>,
    head: &Oid,
    target: &Oid,
) -> Result<(), Problem> {
    let checkout = repo.checkout();
    if (checkout.branch()?, repo.objects()?.commit("HEAD")?.as_ref()) != (branch, Some(head)) {
        return Err(
            Problem::refused("HEAD moved while the merge was being verified")
                .hint("nothing was changed; land it again"),
        );
    }
    let has_its_uncommitted_start =
        task.spec.uncommitted_on.is_some() && task.spec.checkout == repo.root();
    let moved = if has_its_uncommitted_start {
        checkout.fast_forward_past(head, &oid(&task.spec.base), target)
    } else {
        checkout.fast_forward(target)
    };
    moved.map_err(|error| match error {
        git::Error::Failed { message, .. } => {
            let details = message
                .lines()
                .filter(|line| !line.starts_with("Please") && *line != "Aborting");
            let details: String = details
                .flat_map(|line| ["\n  ", line.trim_start_matches("error: ")])
                .collect();
            Problem::refused(format!("cannot update your checkout{details}"))
                .hint("nothing was changed; commit, stash or move that work, then land again")
        }
        error => error.into(),
    })
}
