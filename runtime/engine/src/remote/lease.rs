//! Gets a node for one job, and moves the code to it and back.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use proctor_fleet::{Fleet, Inbox, Link, Queue};
use proctor_kernel::{Code, Reason};
use proctor_sandbox::blocking;
use proctor_sandbox::git::{Oid, Repo};
use proctor_sandbox::workspace::{self, Capture, Depot};
use proctor_store::Kind;
use tokio::runtime::Handle;

use super::persist;
use super::protocol::{Call, Captured, Groundwork, Order};
use crate::builder::Ground;
use crate::session::Session;

const LEASE: Duration = Duration::from_secs(30);
/// By then, every node has been heard from.
const ROLL_CALL: Duration = Duration::from_secs(2);

/// A pool, and what its nodes are to set up.
#[derive(Debug, Clone)]
pub(crate) struct Pool {
    fleet: Arc<Fleet>,
    name: String,
    lease: Duration,
    repo: Arc<Repo>,
    pub(super) depot: Arc<Depot>,
    pub(super) groundwork: Groundwork,
}

/// A node that has claimed a job, and is ready for it. Dropping this ends the job.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) node: String,
    pub(super) link: Link<Order>,
    pool: Pool,
}

impl Pool {
    pub(crate) fn of(session: &Session, name: &str, ground: &Ground) -> Result<Self, Reason> {
        let (repo, fleet) = (
            &session.repo,
            super::fleet(&session.site)
                .map_err(|problem| Reason::new(Code::Interrupted, problem.to_text()))?,
        );
        Ok(Self {
            fleet: fleet.clone(),
            name: name.into(),
            lease: session.user.node_lease.unwrap_or(LEASE),
            repo: repo.clone(),
            depot: session.site.depot.clone(),
            groundwork: Groundwork {
                repository: repo.common_dir().into(),
                likeness: repo.likeness(),
                ground: ground.clone(),
                workers: session.players.clone(),
            },
        })
    }

    /// Waits for as long as it takes a node to come.
    pub(crate) async fn lease(
        &self,
        queue: Queue,
        commit: &Oid,
        say: &(dyn Fn(Kind, &str) + Send + Sync),
    ) -> Result<(Lease, Inbox<Call>), Reason> {
        let (node, link, mut calls) = tokio::select! {
            claim = Box::pin(self.fleet.offer(&self.name, queue, self.lease)) => claim,
            never = self.tell_if_empty(say) => never,
        };
        let lease = Lease {
            node: format!("{node:.100}"),
            link,
            pool: self.clone(),
        };
        lease.link.tell(Order::Prepare(
            self.groundwork.clone().into(),
            commit.clone(),
        ));
        loop {
            match calls.next().await.map_err(|_| lease.lost())? {
                (Call::NeedsCode(known), reply) => reply.send(
                    &Box::pin(self.post(commit, known))
                        .await
                        .map_err(|error| error.to_string()),
                ),
                (Call::Says(kind, text), _) => say(kind, &text),
                (Call::Prepared(outcome), _) => return outcome.map(|()| (lease, calls)),
                _ => {}
            }
        }
    }

    async fn tell_if_empty(&self, say: &(dyn Fn(Kind, &str) + Send + Sync)) -> ! {
        loop {
            tokio::time::sleep(ROLL_CALL).await;
            if self
                .fleet
                .nodes()
                .iter()
                .all(|node| node.pool != self.name || node.is_draining)
            {
                say(
                    Kind::Stage,
                    &format!(
                        "the pool {0} has no node; waiting for `proctor node --nats URL --pool {0}`",
                        self.name
                    ),
                );
                std::future::pending::<()>().await;
            }
        }
    }

    async fn post(&self, commit: &Oid, known: Vec<Oid>) -> workspace::Result<String> {
        let (scratch, repo) = (self.depot.scratch_dir()?, self.repo.clone());
        let (file, wanted) = (
            scratch.path().join("pack"),
            [self.groundwork.ground.commit.clone(), commit.clone()],
        );
        let pack = move || {
            let mut objects = repo.objects()?;
            let common = known
                .into_iter()
                .filter_map(|commit| objects.commit(commit.as_str()).transpose());
            repo.pack(
                &wanted.each_ref(),
                &common.collect::<Result<Vec<_>, _>>()?,
                &file,
            )
            .map(|()| file)
        };
        Ok(self
            .fleet
            .post(&self.name, &blocking(pack).await?)
            .await
            .map_err(io::Error::other)?)
    }
}

impl Lease {
    pub(crate) fn lost(&self) -> Reason {
        Reason::new(Code::NodeLost, format!("the node {} was lost", self.node))
    }

    pub(crate) fn allow(&self, host: &str) {
        self.link.tell(Order::Allow(host.into()));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.link.has_ended()
    }

    /// Lets the node forget work that is saved.
    pub(crate) fn release(&self) {
        self.link.tell(Order::Release);
    }

    /// This blocks.
    pub(crate) fn fingerprint(&self) -> u64 {
        Handle::current()
            .block_on(self.link.ask(Order::Fingerprint))
            .unwrap_or_default()
    }

    /// This blocks.
    pub(crate) fn capture(&self, allowance: u64, is_final: bool) -> workspace::Result<Capture> {
        let Pool {
            fleet,
            name,
            repo,
            depot,
            ..
        } = &self.pool;
        let scratch = depot.scratch_dir()?;
        let file = scratch.path().join("pack");
        let fetch = || async {
            let answer: Result<Captured, String> = self
                .link
                .ask(Order::Capture {
                    allowance,
                    is_final,
                })
                .await?;
            let captured = answer.map_err(io::Error::other)?;
            fleet
                .fetch(name, captured.parcel.clone(), &file)
                .await
                .map(|()| captured)
        };
        let Captured {
            commit, left_out, ..
        } = Handle::current().block_on(persist(fetch))?;
        repo.unpack_untrusted(&file)?;
        let mut objects = repo.objects()?;
        // By a name, a node could have any branch taken for its work, and then sent to it.
        if objects.commit(commit.as_str())?.as_ref() != Some(&commit) {
            return Err(io::Error::other("the node has not sent the commit that it names").into());
        }
        Ok(Capture {
            tree: objects.tree_of(&commit)?,
            left_out: left_out.into_iter().map(Into::into).collect(),
            submodules: Vec::new(),
        })
    }
}
