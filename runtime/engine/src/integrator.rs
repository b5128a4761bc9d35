//! The merge queue of one branch. It moves the branch only to a tree that it has seen pass, by
//! compare-and-swap, with one commit for each task.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use opentelemetry::context::FutureExt as _;
use proctor_kernel::{Code, Integration, MergeQueue, Reason, Report};
use proctor_sandbox::blocking;
use proctor_sandbox::git::{self, Merge, Oid, Repo};
use proctor_verifier::{VerifiedPatch, some_of};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::attempt::{Context, environment_error, stopped};
use crate::session::Session;
use crate::site::quoted_end;
use crate::{object_id, oid};

/// A batch waits for patches that are still being verified: as long as this many runs of the
/// checks, within these bounds.
const PATIENCE_IN_RUNS: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(600);

/// Dropping it ends the queue.
pub(crate) struct Integrator {
    door: Door,
    expected: watch::Sender<usize>,
    _queue: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(crate) struct Door {
    tickets: mpsc::UnboundedSender<Ticket>,
    /// Held while the branch moves, so that a task is either on it or has withdrawn.
    moving: Arc<Mutex<()>>,
}

struct Ticket {
    member: Member,
    reply: oneshot::Sender<Result<Report, Reason>>,
}

/// A patch and the checks that it answers to.
#[derive(Clone)]
struct Member {
    context: Context,
    session: Arc<Session>,
    patch: VerifiedPatch,
}

struct Queue {
    branch: String,
    /// What has landed, each with the commit that its batch went on.
    landed: Vec<(Oid, Member)>,
    patches: MergeQueue<Ticket>,
    moving: Arc<Mutex<()>>,
}

/// Where a patch stands in a batch.
enum Link {
    Commit(Oid),
    ConflictsWithTip(Vec<String>),
    /// With an earlier patch of the batch, which may yet fail.
    ConflictsWithBatch,
}

impl Integrator {
    pub(crate) fn start(branch: String) -> Self {
        let ((tickets, arrivals), (expected, expectations)) =
            (mpsc::unbounded_channel(), watch::channel(0));
        let door = Door {
            tickets,
            moving: Arc::default(),
        };
        let queue = Queue {
            branch,
            landed: Vec::new(),
            patches: MergeQueue::default(),
            moving: door.moving.clone(),
        };
        Self {
            door,
            expected,
            _queue: AbortOnDropHandle::new(tokio::spawn(queue.serve(arrivals, expectations))),
        }
    }

    pub(crate) fn door(&self) -> Door {
        self.door.clone()
    }

    /// How many patches are being verified for the branch, or are already in the queue.
    pub(crate) fn expect(&self, patches: usize) {
        self.expected.send_replace(patches);
    }
}

impl Door {
    pub(crate) async fn integrate(
        self,
        context: Context,
        session: Arc<Session>,
        patch: VerifiedPatch,
        stop: &CancellationToken,
    ) -> Result<Report, Reason> {
        let (reply, mut answer) = oneshot::channel();
        let _ = self.tickets.send(Ticket {
            member: Member {
                context,
                session,
                patch,
            },
            reply,
        });
        if let Some(answer) = stop.run_until_cancelled(&mut answer).await {
            return answer.map_err(|_| environment_error("the merge queue failed"))?;
        }
        let _still = self.moving.lock().await;
        answer.close();
        answer.try_recv().map_err(|_| stopped())?
    }
}

impl Ticket {
    fn answer(self, result: Result<Report, Reason>) {
        let _ = self.reply.send(result);
    }
}

impl Queue {
    async fn serve(
        mut self,
        mut arrivals: mpsc::UnboundedReceiver<Ticket>,
        mut expected: watch::Receiver<usize>,
    ) {
        let mut patience = LEAST_PATIENCE;
        loop {
            if self.patches.is_empty() {
                let Some(ticket) = arrivals.recv().await else {
                    return;
                };
                let took = ticket
                    .member
                    .context
                    .attempt()
                    .evidence
                    .as_ref()
                    .map_or(Duration::ZERO, |evidence| evidence.duration);
                patience = (took * PATIENCE_IN_RUNS).clamp(LEAST_PATIENCE, MOST_PATIENCE);
                self.push(ticket);
            }
            let gather = async {
                while self.patches.is_gathering()
                    && *expected.borrow_and_update() > self.patches.len()
                {
                    tokio::select! {
                        Some(ticket) = arrivals.recv() => self.push(ticket),
                        _ = expected.changed() => {}
                    }
                }
            };
            let _ = timeout_at(Instant::now() + patience, gather).await;
            while let Ok(ticket) = arrivals.try_recv() {
                self.push(ticket);
            }
            let mut batch = self.patches.next_batch();
            batch.retain(|ticket| !ticket.reply.is_closed());
            if batch.is_empty() {
                continue;
            }
            let trace = batch[0].member.context.spot().context();
            let outcome = AssertUnwindSafe(self.integrate(&mut batch).with_context(trace))
                .catch_unwind()
                .await;
            if let Err(reason) = outcome.unwrap_or_else(|_| {
                Err(Reason::new(
                    Code::InternalError,
                    "Proctor itself failed in the merge queue",
                ))
            }) {
                batch
                    .into_iter()
                    .for_each(|ticket| ticket.answer(Err(reason.clone())));
            }
        }
    }

    /// Work that needed a human's approval goes by itself.
    fn push(&mut self, ticket: Ticket) {
        let alone = ticket.member.context.brings_dependencies();
        self.patches.push(ticket, alone);
    }

    /// On an error, the tickets that are left in `batch` have not been answered.
    #[tracing::instrument(name = "merge_batch", skip_all, fields(patches = batch.len()))]
    async fn integrate(&mut self, batch: &mut Vec<Ticket>) -> Result<(), Reason> {
        batch[1..].iter().for_each(|ticket| {
            ticket
                .member
                .context
                .spot()
                .link_from(&tracing::Span::current())
        });
        let (repo, branch) = (batch[0].member.session.repo.clone(), self.branch.clone());
        let patches: Vec<_> = batch
            .iter()
            .map(|ticket| {
                (
                    ticket.member.context.clone(),
                    ticket.member.patch.commit().clone(),
                )
            })
            .collect();
        let (tip, start, links) = blocking(move || chain(&repo, &branch, &patches))
            .await
            .map_err(environment_error)?;

        let (mut commits, mut deferred) = (Vec::new(), Vec::new());
        for (ticket, link) in std::mem::take(batch).into_iter().zip(links) {
            match link {
                Link::Commit(commit) => {
                    commits.push(commit);
                    batch.push(ticket);
                }
                Link::ConflictsWithTip(paths) => {
                    let message = format!(
                        "the patch conflicts with {} in {}",
                        self.branch,
                        some_of(paths)
                    );
                    ticket.answer(Err(Reason::new(Code::Conflict, message)));
                }
                Link::ConflictsWithBatch => deferred.push(ticket),
            }
        }
        self.patches.put_back(deferred);
        let Some(head) = commits.last() else {
            return Ok(());
        };

        let verified = match verify(batch, &self.landed, &start, head).await {
            Ok(verified) => verified,
            Err(reason) => {
                if let Some(culprit) = self.patches.bisect(std::mem::take(batch)) {
                    culprit.answer(Err(reason));
                }
                return Ok(());
            }
        };
        let integrations: Vec<_> = commits
            .iter()
            .map(|commit| Integration {
                branch: self.branch.clone(),
                commit: object_id(commit),
                tip: object_id(head),
            })
            .collect();
        let intent = |(ticket, integration): (&Ticket, &Integration)| {
            ticket
                .member
                .context
                .about(Report::Integrating(integration.clone()))
        };
        let is_recorded = batch[0]
            .member
            .context
            .commit(batch.iter().zip(&integrations).map(intent).collect())
            .await;
        let _moving = self.moving.lock().await;
        let is_whole = is_recorded && !batch.iter().any(|ticket| ticket.reply.is_closed());
        let (repo, branch) = (batch[0].member.session.repo.clone(), self.branch.clone());
        if !is_whole || !blocking(move || advance(&repo, &branch, tip.as_ref(), &verified)).await? {
            self.patches.put_back(std::mem::take(batch));
        }
        for (ticket, integration) in batch.drain(..).zip(integrations) {
            self.landed.push((start.clone(), ticket.member.clone()));
            ticket.answer(Ok(Report::Integrated(integration)));
        }
        Ok(())
    }
}

/// Puts each patch on top of the one before. Returns the branch's tip, the commit that the first
/// goes on, and where each patch stands.
fn chain(
    repo: &Repo,
    branch: &str,
    patches: &[(Context, Oid)],
) -> git::Result<(Option<Oid>, Oid, Vec<Link>)> {
    let tip = repo.tip(branch)?;
    let start = tip
        .clone()
        .unwrap_or_else(|| oid(&patches[0].0.task.spec.base));
    let (mut objects, mut head, mut links) = (repo.objects()?, start.clone(), Vec::new());
    for (context, commit) in patches {
        let link = if context.base() == head {
            Link::Commit(commit.clone())
        } else {
            // Its base may be a commit of its own, which adds packages.
            let fork = if context.task.provided.is_some() {
                repo.merge_base(&head, commit)?
            } else {
                context.base()
            };
            let merged = match repo.merge(&head, commit)? {
                // Git follows a rename, which would carry the patch to a file that was never judged.
                Merge::Clean { tree } => {
                    match Vec::from_iter(&paths(repo, &head, &tree)? - &paths(repo, &fork, commit)?)
                    {
                        strays if strays.is_empty() => Ok(tree),
                        strays => Err(strays),
                    }
                }
                Merge::Conflict { paths, .. } => {
                    Err(paths.iter().map(ToString::to_string).collect())
                }
            };
            match merged {
                // It is there already: after a crash, or because another task did the same.
                Ok(tree) if tree == objects.tree_of(&head)? => Link::Commit(head.clone()),
                Ok(tree) => {
                    Link::Commit(repo.signed_commit(&tree, &[&head], &context.commit_message())?)
                }
                Err(paths) if head == start => Link::ConflictsWithTip(paths),
                Err(_) => Link::ConflictsWithBatch,
            }
        };
        if let Link::Commit(commit) = &link {
            head = commit.clone();
        }
        links.push(link);
    }
    Ok((tip, start, links))
}

fn paths(repo: &Repo, from: &Oid, to: &Oid) -> git::Result<BTreeSet<String>> {
    Ok(repo
        .changed_files(from, to)?
        .iter()
        .map(|change| change.path.to_string())
        .collect())
}

/// Unless `head` is a lone patch's own commit, runs on it each distinct check of the batch, and of
/// the tasks that have landed since a member of the batch began.
async fn verify(
    batch: &mut [Ticket],
    landed: &[(Oid, Member)],
    start: &Oid,
    head: &Oid,
) -> Result<VerifiedPatch, Reason> {
    let members: Vec<_> = batch.iter().map(|ticket| ticket.member.clone()).collect();
    if let [only] = &members[..]
        && only.patch.commit() == head
    {
        return Ok(only.patch.clone());
    }
    let unseen = landed
        .iter()
        .skip_while(|(on, _)| members.iter().all(|member| member.context.base() != *on));
    let judges: Vec<_> = members
        .iter()
        .chain(unseen.map(|(_, member)| member))
        .collect();
    // Only a patch that was approved may bring its dependencies with it.
    let trusted = if members[0].context.brings_dependencies() {
        head
    } else {
        start
    };
    let judge = async {
        members.iter().for_each(|member| {
            member.context.say(&format!(
                "verifying the merged tree, in a batch of {}",
                members.len()
            ))
        });
        let mut verified = None;
        for (index, judge) in judges.iter().enumerate() {
            let checks = &judge.context.task.spec.checks;
            let is_alike = |other: &&Member| {
                (
                    &other.context.task.spec.checks.verify,
                    &other.context.task.spec.checks.hidden,
                ) == (&checks.verify, &checks.hidden)
            };
            if judges[..index].iter().any(is_alike) {
                continue;
            }
            let lab = judge
                .session
                .lab(
                    &judge.context.task.spec,
                    trusted,
                    &CancellationToken::new(),
                    members[0].context.listener(),
                )
                .await?;
            let patches: Vec<_> = judges
                .iter()
                .copied()
                .filter(is_alike)
                .map(|member| &member.patch)
                .collect();
            let judgement = lab
                .judge_merge(head, start, &patches)
                .await
                .map_err(environment_error)?;
            let evidence = judgement.evidence;
            if judgement.ran {
                members.iter().for_each(|member| {
                    member.context.report(Report::Merged(evidence.tree.clone()))
                });
            }
            if let Some(failure) = evidence.failure() {
                let message = format!(
                    "the patch passes alone, but not with what is on the branch: {}{}",
                    failure.message,
                    quoted_end(&evidence.output)
                );
                return Err(Reason::new(Code::Clash, message));
            }
            verified = judgement.verified;
        }
        verified.ok_or_else(stopped)
    };
    tokio::select! {
        verified = judge => verified,
        _ = join_all(batch.iter_mut().map(|ticket| ticket.reply.closed())) => Err(stopped()),
    }
}

/// Returns false if somebody else has moved the branch meanwhile.
fn advance(
    repo: &Repo,
    branch: &str,
    from: Option<&Oid>,
    to: &VerifiedPatch,
) -> Result<bool, Reason> {
    if let Some(obstacle) = repo.obstacle_to(branch).map_err(environment_error)? {
        return Err(Reason::new(
            Code::BranchUnavailable,
            format!("{obstacle}, so Proctor does not move it"),
        ));
    }
    repo.compare_and_swap(branch, from, to.commit())
        .map_err(environment_error)
}
