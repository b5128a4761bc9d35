//! Checks on a pool that the user trusts.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use proctor_fleet::Queue;
use proctor_kernel::{Code, Reason};
use proctor_sandbox::workspace::{ScratchDir, digest};
use proctor_store::Kind;
use proctor_verifier::{Bench, Error, Run, Trial};

use super::Pool;
use super::protocol::{Call, Order};
use crate::attempt::environment_error;
use crate::session::Say;

/// A check that takes this many nodes with it is not given another.
const NODES: u32 = 5;

pub(crate) struct RemoteBench {
    pool: Pool,
    notes: ScratchDir,
    say: Say,
}

impl RemoteBench {
    /// Has one node set up, so that a failure to do so is known before any verdict rests on it.
    pub(crate) async fn prepare(pool: Pool, say: &Say) -> Result<Arc<Self>, Reason> {
        outlasting_nodes(|| pool.lease(Queue::Checks, &pool.groundwork.ground.commit, &**say))
            .await?;
        Ok(Arc::new(Self {
            notes: pool.depot.scratch_dir().map_err(environment_error)?,
            pool,
            say: say.clone(),
        }))
    }

    async fn run(&self, trial: Trial<'_>) -> Result<Run, Reason> {
        let (lease, mut calls) = self
            .pool
            .lease(Queue::Checks, trial.commit, &*self.say)
            .await?;
        lease.link.tell(Order::Check {
            script: trial.script.into(),
            time_limit: trial.time_limit,
        });
        loop {
            match calls.next().await.map_err(|_| lease.lost())?.0 {
                Call::Says(Kind::Check, line) => (trial.on_line)(&line),
                Call::Checked(run) => {
                    return run
                        .map(|run| *run)
                        .map_err(|why| environment_error(format!("on {}: {why}", lease.node)));
                }
                _ => {}
            }
        }
    }
}

async fn outlasting_nodes<T, F: Future<Output = Result<T, Reason>>>(
    job: impl Fn() -> F,
) -> Result<T, Reason> {
    for _ in 1..NODES {
        match job().await {
            Err(reason) if reason.code == Code::NodeLost => {}
            result => return result,
        }
    }
    job().await
}

impl Bench for RemoteBench {
    fn execute<'a>(&'a self, trial: Trial<'a>) -> BoxFuture<'a, Result<Run, Error>> {
        Box::pin(async move {
            let run = trial
                .stop
                .run_until_cancelled(outlasting_nodes(|| self.run(trial)))
                .await
                .ok_or(Error::Stopped)?;
            Ok(run.map_err(|reason| io::Error::other(reason.message))?)
        })
    }

    fn note(&self, key: &str) -> PathBuf {
        self.notes.path().join(digest(key))
    }
}

impl std::fmt::Debug for RemoteBench {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteBench")
            .field(&self.pool)
            .finish_non_exhaustive()
    }
}
