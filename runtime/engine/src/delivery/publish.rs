//! Takes a verified patch to its pull request.
//!
//! Every patch of a task is judged whole, as one commit on its base. A branch that is never forced needs
//! a line of commits instead, so each patch becomes a commit with its tree on top of the one before.

use std::sync::Arc;

use jiff::Timestamp;
use proctor_forge::{Error, NewPull, text};
use proctor_kernel::{Code, Command, Destination, Integration, News, Pull, Reason, Report};
use proctor_sandbox::blocking;
use proctor_sandbox::git::{self, Merge, Oid, Repo};
use proctor_verifier::{VerifiedPatch, some_of};
use tokio_util::sync::CancellationToken;

use super::{Access, description, fate_of, record_of};
use crate::attempt::{Context, environment_error, stopped};
use crate::session::Session;
use crate::{Problem, object_id, oid};

/// How often a pull request is asked for, when the answers are lost.
const TRIES: u32 = 3;

impl Context {
    pub(crate) async fn publish(
        &self,
        session: &Arc<Session>,
        destination: &Destination,
        patch: VerifiedPatch,
        stop: &CancellationToken,
    ) -> Result<Report, Reason> {
        let (context, repo) = (self.clone(), session.repo.clone());
        let (patch, kept) = blocking(move || context.extend_line(&repo, &patch))
            .await
            .map_err(environment_error)?;
        let delivered = stop
            .run_until_cancelled(self.deliver(session, destination, &patch, kept.clone(), stop))
            .await
            .ok_or_else(stopped)?;
        delivered
            .map(Report::Integrated)
            .map_err(|Problem { message, hint, .. }| {
                let remedy = hint.map(|hint| format!("{hint}, and ")).unwrap_or_default();
                let next = format!(
                    "the verified work is safe on {kept}; {remedy}go on with `proctor retry {}`",
                    self.task.id
                );
                Reason::new(Code::DeliveryFailed, format!("{message}\n{next}"))
            })
    }

    /// Returns the patch as the next commit of the task's own line, and the ref that has that.
    fn extend_line(
        &self,
        repo: &Repo,
        patch: &VerifiedPatch,
    ) -> Result<(VerifiedPatch, String), Problem> {
        let (task, base, last) = (&self.task, self.base(), self.task.last_push());
        let (name, tree) = (
            last.map_or(task.branch_name(), |last| last.branch.clone()),
            repo.objects()?.tree_of(patch.commit())?,
        );
        let mut parents = Vec::from_iter(last.map(|last| oid(&last.commit)));
        if !parents
            .first()
            .map_or(Ok(false), |last| repo.is_ancestor(&base, last))?
        {
            parents.push(base);
        }
        let tip = repo.tip(&name)?;
        let commit = match &parents[..] {
            [last] if repo.objects()?.tree_of(last)? == tree => last.clone(),
            // An earlier try has made it already.
            _ if let Some(tip) = &tip
                && repo.has_shape(tip, &tree, &parents)? =>
            {
                tip.clone()
            }
            _ => repo.signed_commit(&tree, &Vec::from_iter(&parents), &self.public_message())?,
        };
        // The user may have the branch checked out, or have committed on it.
        let is_ours = tip.as_ref().map_or(Ok(false), |tip| {
            Ok::<_, git::Error>(
                last.is_some()
                    && repo.is_ancestor(tip, &commit)?
                    && repo.obstacle_to(&name)?.is_none(),
            )
        })?;
        let kept = if is_ours && repo.compare_and_swap(&name, tip.as_ref(), &commit)? {
            name
        } else {
            repo.create_ref(&format!("refs/heads/{name}"), &commit)?
                .replacen("refs/heads/", "", 1)
        };
        Ok((
            patch.for_twin(repo, commit)?.ok_or(Problem::internal(
                "the commit has another tree than the patch",
            ))?,
            kept,
        ))
    }

    /// The rest of a goal may be a stranger's, and a commit's message can close issues too.
    fn public_message(&self) -> String {
        let cause = self
            .task
            .lineage(Some(self.attempt()))
            .find(|earlier| earlier.integrating.is_some())
            .and_then(|earlier| earlier.failure.as_ref());
        let subject = match cause.map(|why| why.code) {
            Some(Code::CiFailed) => "Fix the failing checks".into(),
            Some(Code::ChangesRequested) => "Address the review".into(),
            Some(Code::Conflict) => "Merge the base, and resolve its conflicts".into(),
            _ => text::defused(&self.task.spec.title()),
        };
        format!("{subject}\n\n{}", self.trailers())
    }

    async fn deliver(
        &self,
        session: &Arc<Session>,
        destination: &Destination,
        patch: &VerifiedPatch,
        kept: String,
        stop: &CancellationToken,
    ) -> Result<Integration, Problem> {
        self.remember_consent(destination).await?;
        let (access, commit) = (
            Access::open(&self.site, destination, &session.caller).await?,
            patch.commit().clone(),
        );
        let (known, own) = (
            self.task.last_push().map(|last| last.branch.clone()),
            commit.clone(),
        );
        let usual = if kept.starts_with("proctor/") {
            kept
        } else {
            self.task.branch_name()
        };
        let (branch, there) = access
            .git(&session.repo, true, move |_, remote| {
                let branch = known.clone().unwrap_or(usual);
                match remote.tip(&branch)? {
                    // It is somebody else's task with the same number and title.
                    Some(tip) if known.is_none() && tip != own => {
                        Ok((format!("{branch}-{own:.10}"), None))
                    }
                    tip => tip
                        .iter()
                        .try_for_each(|tip| remote.fetch(tip))
                        .map(|()| (branch, tip)),
                }
            })
            .await?;
        let base = match (&self.task.delivery.pull, &destination.base) {
            (Some(Pull { base, .. }), _) | (None, Some(base)) => base.clone(),
            (None, None) => {
                self.outlasting_limits(|| access.github.default_branch())
                    .await?
            }
        };
        if branch == base {
            return Err(Problem::refused(format!(
                "{branch} is the base, and Proctor never pushes to that"
            )));
        }

        let head = self
            .with_others_commits(session, patch, &branch, there.clone(), stop)
            .await?;
        let result = Integration {
            branch: branch.clone(),
            commit: object_id(&commit),
            tip: object_id(head.commit()),
        };
        self.record(Report::Integrating(result.clone())).await?;
        self.ensure_open(&access).await?;
        if there.as_ref() != Some(head.commit()) {
            self.say(&format!("pushing {branch} to {}", destination.source.name));
            access
                .git(&session.repo, true, move |_, remote| {
                    remote.push(head.commit(), &branch)
                })
                .await?;
        }
        let body = description::render(
            &self.site,
            &self.task,
            self.attempt(),
            &result,
            session.redactor(),
        )
        .await?;
        let pull = self
            .outlasting_limits(|| self.open_or_update(&access, &result.branch, &base, &body))
            .await?;
        match self.task.delivery.pull {
            Some(_) => self.ensure_open(&access).await?,
            None => self.record(Report::Opened(record_of(&pull))).await?,
        }
        self.site
            .forges
            .entrust(self.task.id, session.caller.clone());
        Ok(result)
    }

    /// What is pushed after a merge is no part of it.
    async fn ensure_open(&self, access: &Access) -> Result<(), Problem> {
        let Some(known) = &self.task.delivery.pull else {
            return Ok(());
        };
        let Some(fate) = fate_of(
            &self
                .outlasting_limits(|| access.github.pull(known.number))
                .await?,
        ) else {
            return Ok(());
        };
        self.say(&format!(
            "{} is no longer open, so this attempt's work is no part of it",
            known.url
        ));
        self.commit(vec![(self.task.id, Command::Hear(News::Ended(fate)))])
            .await;
        Err(Problem::refused("its pull request is no longer open"))
    }

    async fn record(&self, report: Report) -> Result<(), Problem> {
        self.commit(vec![self.about(report)])
            .await
            .then_some(())
            .ok_or(Problem::refused("the attempt was stopped"))
    }

    /// What someone else has pushed to the branch stays on it, and the whole is verified.
    async fn with_others_commits(
        &self,
        session: &Arc<Session>,
        patch: &VerifiedPatch,
        branch: &str,
        there: Option<Oid>,
        stop: &CancellationToken,
    ) -> Result<VerifiedPatch, Problem> {
        let (repo, own, branch) = (
            session.repo.clone(),
            patch.commit().clone(),
            branch.to_owned(),
        );
        let merged = blocking(move || match there {
            Some(there) if !repo.is_ancestor(&there, &own)? => match repo.merge(&there, &own)? {
                _ if repo.is_ancestor(&own, &there)? => Ok(Some(there)),
                Merge::Clean { tree } => Ok(Some(repo.signed_commit(
                    &tree,
                    &[&there, &own],
                    "Merge the agent's work with the commits that were pushed meanwhile\n",
                )?)),
                Merge::Conflict { paths, .. } => {
                    let problem = Problem::refused(format!(
                        "someone has pushed to {branch}, and that conflicts in {}",
                        some_of(paths.iter().map(ToString::to_string))
                    ));
                    Err(problem.hint(format!("merge {own} into it yourself")))
                }
            },
            _ => Ok(None),
        });
        let Some(merged) = merged.await? else {
            return Ok(patch.clone());
        };
        self.say("verifying it together with what others have pushed");
        let lab = self
            .lab(session, &self.base(), stop)
            .await
            .map_err(|reason| Problem::refused(reason.message))?;
        let judgement = lab.judge_merge(&merged, &self.base(), &[patch]).await?;
        let why = judgement.evidence.failure().map_or("", |why| &why.message);
        judgement.verified.ok_or(
            Problem::refused(format!("with what others have pushed to the branch, {why}"))
                .hint("mend the branch"),
        )
    }

    async fn open_or_update(
        &self,
        Access {
            github,
            destination,
            ..
        }: &Access,
        branch: &str,
        base: &str,
        body: &str,
    ) -> Result<proctor_forge::Pull, Error> {
        let (source, marker) = (
            &destination.source.repository,
            description::marker(&self.task),
        );
        let head = format!("{}:{branch}", source.split('/').next().unwrap_or_default());
        let (title, head_repo) = (
            text::defused(&self.task.spec.title()),
            Some(&**source).filter(|source| **source != destination.target.repository),
        );
        let mut tries = 0;
        loop {
            let found = match &self.task.delivery.pull {
                Some(known) => Some(github.pull(known.number).await?),
                None => github.pulls_from(&head).await?.into_iter().find(|pull| {
                    pull.is_open()
                        || pull
                            .body
                            .as_ref()
                            .is_some_and(|body| body.contains(&marker))
                }),
            };
            if let Some(pull) = found {
                return match description::replace(
                    pull.body.as_deref().unwrap_or_default(),
                    body,
                    &marker,
                ) {
                    Some(new) if pull.is_open() => github.describe(pull.number, &new).await,
                    _ => Ok(pull),
                };
            }
            tries += 1;
            match github
                .open_draft(&NewPull {
                    title: &title,
                    body,
                    head: &head,
                    head_repo,
                    base,
                })
                .await
            {
                Err(Error::Outage(_)) if tries < TRIES => {}
                Err(Error::Refused {
                    status: 422,
                    message,
                }) if tries < TRIES && message.contains("already exists") => {}
                opened => return opened,
            }
        }
    }

    async fn outlasting_limits<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Error> {
        loop {
            match call().await {
                Err(limit @ Error::Limited(until)) => {
                    self.say(&format!("paused: {limit}"));
                    let left = until
                        .duration_since(Timestamp::now())
                        .try_into()
                        .unwrap_or_default();
                    tokio::time::sleep(std::time::Duration::from_secs(1).max(left)).await;
                }
                result => return result,
            }
        }
    }
}
