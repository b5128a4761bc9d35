//! The merge queue of one branch. It moves the branch only to a tree that it has seen pass, by
//! compare-and-swap, with one commit for each task.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proctor_kernel::{Code, MergeQueue, Reason, Report};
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
    context: Context,
    session: Arc<Session>,
    patch: VerifiedPatch,
    reply: oneshot::Sender<Result<Report, Reason>>,
}

struct Queue {
    branch: String,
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
            context,
            session,
            patch,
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
            if !batch.is_empty()
                && let Err(reason) = self.integrate(&mut batch).await
            {
                batch
                    .into_iter()
                    .for_each(|ticket| ticket.answer(Err(reason.clone())));
            }
        }
    }

    /// Work that needed a human's approval goes by itself.
    fn push(&mut self, ticket: Ticket) {
        let alone = ticket.context.attempt().approval.is_some();
        self.patches.push(ticket, alone);
    }

    /// On an error, the tickets that are left in `batch` have not been answered.
    #[tracing::instrument(skip_all, fields(branch = self.branch, patches = batch.len()))]
    async fn integrate(&mut self, batch: &mut Vec<Ticket>) -> Result<(), Reason> {
        let (repo, branch) = (batch[0].session.repo.clone(), self.branch.clone());
        let patches: Vec<_> = batch
            .iter()
            .map(|ticket| (ticket.context.clone(), ticket.patch.commit().clone()))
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

        let verified = match verify(batch, &start, head).await {
            Ok(verified) => verified,
            Err(reason) => {
                if let Some(culprit) = self.patches.bisect(std::mem::take(batch)) {
                    culprit.answer(Err(reason));
                }
                return Ok(());
            }
        };
        let _moving = self.moving.lock().await;
        let is_whole = !batch.iter().any(|ticket| ticket.reply.is_closed());
        let (repo, branch) = (batch[0].session.repo.clone(), self.branch.clone());
        if !is_whole || !blocking(move || advance(&repo, &branch, tip.as_ref(), &verified)).await? {
            self.patches.put_back(std::mem::take(batch));
        }
        for (ticket, commit) in batch.drain(..).zip(&commits) {
            ticket.answer(Ok(Report::Integrated {
                branch: self.branch.clone(),
                commit: object_id(commit),
                tip: object_id(head),
            }));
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
            match repo.merge(&head, commit)? {
                // It is there already: after a crash, or because another task did the same.
                Merge::Clean { tree } if tree == objects.tree_of(&head)? => {
                    Link::Commit(head.clone())
                }
                Merge::Clean { tree } => {
                    Link::Commit(repo.commit(&tree, &[&head], &context.commit_message())?)
                }
                Merge::Conflict { paths, .. } if head == start => {
                    Link::ConflictsWithTip(paths.iter().map(ToString::to_string).collect())
                }
                Merge::Conflict { .. } => Link::ConflictsWithBatch,
            }
        };
        if let Link::Commit(commit) = &link {
            head = commit.clone();
        }
        links.push(link);
    }
    Ok((tip, start, links))
}

/// Runs each distinct check command of the batch on `head`, unless that is a lone patch's own commit.
async fn verify(batch: &mut [Ticket], start: &Oid, head: &Oid) -> Result<VerifiedPatch, Reason> {
    if let [only] = batch
        && only.patch.commit() == head
    {
        return Ok(only.patch.clone());
    }
    let members: Vec<_> = batch
        .iter()
        .map(|ticket| {
            (
                ticket.context.clone(),
                ticket.session.clone(),
                ticket.patch.clone(),
            )
        })
        .collect();
    let judge = async {
        let (mut verified, mut seen) = (None, Vec::new());
        for (context, session, _) in &members {
            let spec = &context.task.spec;
            if seen.contains(&&spec.checks.verify) {
                continue;
            }
            seen.push(&spec.checks.verify);
            let alike: Vec<_> = members
                .iter()
                .filter(|(other, ..)| other.task.spec.checks.verify == spec.checks.verify)
                .collect();
            alike.iter().for_each(|(context, ..)| {
                context.say(&format!(
                    "verifying the merged tree, in a batch of {}",
                    members.len()
                ))
            });
            let lab = session
                .lab(spec, head, &CancellationToken::new(), context.listener())
                .await?;
            let patches: Vec<_> = alike.iter().map(|(.., patch)| patch).collect();
            let judgement = lab
                .judge_merge(head, start, &patches)
                .await
                .map_err(environment_error)?;
            let evidence = judgement.evidence;
            if judgement.ran {
                alike.iter().for_each(|(context, ..)| {
                    context.report(Report::Merged(evidence.tree.clone()))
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
