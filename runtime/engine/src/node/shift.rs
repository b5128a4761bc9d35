//! Runs one worker for a supervisor, with this node's keys and that supervisor's budgets.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use proctor_fleet::{Inbox, Link};
use proctor_kernel::{Code, Reason};
use proctor_sandbox::blocking;
use proctor_sandbox::confine::Exit;
use proctor_sandbox::git::{Oid, Repo};
use proctor_sandbox::host::Granted;
use proctor_sandbox::workspace::{self, Snapshot, Unsaved, Workspace};
use proctor_workers::gateway::{
    Accounts, Amount, Demand, Exhausted, Gateway, Ledger, Meter, Notice, Reservation,
};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Node, mirror};
use crate::attempt::environment_error;
use crate::launch::launch;
use crate::payer::Payer;
use crate::remote::protocol::{Call, Captured, Duty, Order};
use crate::remote::tunnel::Tunnels;

/// How often the supervisor hears of signs of life that are no output.
const PULSE: Duration = Duration::from_millis(500);

struct Shift {
    node: Arc<Node>,
    link: Link<Call>,
    repo: Arc<Repo>,
    start: Oid,
    unsaved: Unsaved,
    hosts: Granted,
    stop: CancellationToken,
}

/// The supervisor's ledger. Without an answer from there, no call is made.
struct Credit(Link<Call>);

impl Node {
    pub(super) async fn work(
        self: Arc<Self>,
        duty: Duty,
        (snapshot, start): (Arc<Snapshot>, Oid),
        link: Link<Call>,
        orders: Inbox<Order>,
    ) {
        let (repo, depot) = (snapshot.project().repo.clone(), self.depot.clone());
        let name = mirror::workspace_name(&repo, &start, &duty.attempt);
        let (commit, own) = (start.clone(), name.clone());
        let create = move || {
            let mut workspace = Workspace::create(depot, snapshot, &commit)?;
            workspace::Result::Ok((workspace.keep(&own)?, workspace))
        };
        let (unsaved, workspace) = match blocking(create).await {
            Ok(created) => created,
            Err(error) => return link.tell(Call::Exited(Err(environment_error(error)))),
        };
        let shift = Arc::new(Shift {
            node: self.clone(),
            link,
            repo,
            start,
            unsaved,
            hosts: Granted::default(),
            stop: self.stopping.child_token(),
        });
        let (connections, accepted) = mpsc::channel(1);
        let run = async {
            shift.link.tell(Call::Exited(
                shift.run(&duty, &workspace, connections).await,
            ))
        };
        let ((), is_released) = tokio::join!(run, shift.obey(orders, accepted));
        if !is_released {
            return self.keep(name).await;
        }
        if let Err(error) = shift.unsaved.clone().discard() {
            tracing::warn!("{error}");
        }
    }
}

impl Shift {
    async fn run(
        &self,
        duty: &Duty,
        workspace: &Workspace,
        connections: mpsc::Sender<TcpStream>,
    ) -> Result<Exit, Reason> {
        let (node, worker, link) = (self.node.clone(), duty.worker.clone(), self.link.clone());
        let refusal = |why: &str| {
            Reason::new(
                Code::KeyRejected,
                format!("on the node {}, {why}", self.node.name),
            )
        };
        let accounts = match blocking(move || Payer::of(&worker, &node.user, &node.caller)).await {
            Ok(Payer::Keys(accounts)) => Accounts::new(&self.node.caller, accounts),
            Ok(Payer::Subscription(_)) => return Err(refusal("no subscription is lent")),
            Err(problem) => return Err(refusal(&problem.message)),
        };
        // The supervisor works out its exposure by itself.
        let notify = move |notice| {
            if !matches!(notice, Notice::Exposure(_)) {
                link.tell(Call::Notices(notice))
            }
        };
        let meter = Arc::new(Meter::new(
            duty.prices.clone().into(),
            Arc::new(Credit(self.link.clone())),
            notify,
        ));
        let mut command = duty.command();
        command.reach.granted = Some(self.hosts.clone());
        let (launched, bridge) = launch(
            workspace,
            command,
            Gateway::new(accounts.into(), meter.clone(), self.node.pauses.clone()),
        )
        .await?;

        let traffic = launched.process.traffic.clone();
        let attend = async {
            let (mut carried, mut beats) = (0, tokio::time::interval(PULSE));
            loop {
                tokio::select! {
                    Ok((stream, _)) = bridge.accept() => drop(connections.send(stream).await),
                    _ = beats.tick() => {
                        let before = std::mem::replace(&mut carried, traffic.load(Ordering::Relaxed));
                        if before != carried || meter.pulse.silence() < PULSE {
                            self.link.tell(Call::Stirred);
                        }
                    }
                }
            }
        };
        tokio::select! {
            exit = launched.finish(&self.stop, |stream, line| self.link.tell(Call::Printed(stream, line.into()))) => exit,
            never = attend => never,
        }
    }

    /// Returns whether the supervisor has saved the work. The worker is stopped either way.
    async fn obey(
        self: &Arc<Self>,
        mut orders: Inbox<Order>,
        mut accepted: mpsc::Receiver<TcpStream>,
    ) -> bool {
        let (_stop, mut errands) = (self.stop.drop_guard_ref(), JoinSet::new());
        let (mut tunnels, mut connections) = (Tunnels::new(self.link.clone(), Call::Bridge), 0);
        loop {
            let order = tokio::select! {
                order = orders.next() => order,
                Some(stream) = accepted.recv() => {
                    connections += 1;
                    tunnels.open(connections, std::future::ready(Ok(stream)));
                    continue;
                }
                Some(_) = errands.join_next() => continue,
            };
            let (Ok((order, reply)), shift) = (order, self.clone()) else {
                return false;
            };
            match order {
                Order::Allow(host) => host
                    .try_into()
                    .into_iter()
                    .for_each(|host| self.hosts.add(host)),
                Order::Bridge(flow) => tunnels.deliver(flow, reply),
                Order::Fingerprint => {
                    drop(errands.spawn_blocking(move || reply.send(&shift.unsaved.fingerprint())))
                }
                Order::Capture {
                    allowance,
                    is_final,
                } => drop(errands.spawn(async move {
                    reply.send(
                        &shift
                            .capture(allowance, is_final)
                            .await
                            .map_err(|error| error.to_string()),
                    );
                })),
                Order::Stop => self.stop.cancel(),
                Order::Release => return true,
                Order::Prepare(..) | Order::Check { .. } | Order::Work(_) => return false,
            }
        }
    }

    async fn capture(
        self: Arc<Self>,
        allowance: u64,
        is_final: bool,
    ) -> workspace::Result<Captured> {
        let (scratch, node) = (self.node.depot.scratch_dir()?, self.node.clone());
        let file = scratch.path().join("pack");
        let pack = move || {
            let (tree, left_out) = if is_final {
                let capture = self.unsaved.capture(&self.repo, allowance)?;
                (
                    capture.tree,
                    capture.left_out.iter().map(ToString::to_string).collect(),
                )
            } else {
                (self.unsaved.checkpoint(&self.repo, allowance)?, Vec::new())
            };
            let commit = self
                .repo
                .commit(&tree, &[&self.start], "Work in progress\n")?;
            self.repo
                .pack(&[&commit], std::slice::from_ref(&self.start), &file)?;
            workspace::Result::Ok((commit, left_out, file))
        };
        let (commit, left_out, file) = blocking(pack).await?;
        Ok(Captured {
            commit,
            left_out,
            parcel: node
                .fleet
                .post(&node.pool, &file)
                .await
                .map_err(io::Error::other)?,
        })
    }
}

impl Ledger for Credit {
    fn reserve(&self, demand: Demand) -> BoxFuture<'_, Result<Reservation, Exhausted>> {
        let (link, (granted, grant)) = (self.0.clone(), oneshot::channel());
        // What is granted after the worker has hung up must be given back.
        tokio::spawn(async move {
            if let Ok(outcome) = link.ask(Call::Reserves(demand)).await
                && let Err(Ok(unwanted)) = granted.send(outcome)
            {
                link.tell(Call::Settles(Some(unwanted), Amount::default()));
            }
        });
        Box::pin(async {
            match grant.await {
                Ok(outcome) => outcome,
                Err(_) => std::future::pending().await,
            }
        })
    }

    fn settle(&self, reservation: Option<Reservation>, cost: Amount) {
        self.0.tell(Call::Settles(reservation, cost));
    }
}
