//! Runs the checks on a commit, in a workspace that holds nothing of a worker's but that commit,
//! and remembers the result for as long as the snapshot lasts.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use fs_err as fs;
use proctor_kernel::Checks;
use proctor_sandbox::blocking;
use proctor_sandbox::confine::{Exit, Overrun};
use proctor_sandbox::git::{self, Oid, Repo};
pub use proctor_sandbox::workspace::Error;
use proctor_sandbox::workspace::{Depot, Snapshot, Workspace};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::report::{Report, Stream};
use crate::{Tail, hooks};

/// What tools say when there is no network.
const NO_NETWORK: &[&str] = &[
    "Network is unreachable",
    "network is unreachable",
    "name resolution",
    "Name or service not known",
    "ENETUNREACH",
    "EAI_AGAIN",
    "ENOTFOUND",
    "Could not resolve host",
    "dns error",
    "dial tcp: lookup",
];

const REMEMBERED_TREES: usize = 1024;

/// Limits how many checks run at once, and lets those who want the same run share it.
#[derive(Debug)]
pub struct Slots {
    free: Semaphore,
    under_way: Mutex<HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>,
    /// The trees of recent commits. Each judgement asks for the same few many times.
    trees: Mutex<HashMap<Oid, Oid>>,
}

/// One project's checks, ready to run on any commit near a snapshot.
#[derive(Clone)]
pub struct Lab {
    pub depot: Arc<Depot>,
    pub snapshot: Arc<Snapshot>,
    pub slots: Arc<Slots>,
    pub checks: Checks,
    pub time_limit: Duration,
    /// Whether some tests may be allowed to fail. Runners then exit with 0 and leave failures to
    /// their reports, or the steps after them would never run.
    pub carries_on: bool,
    pub stop: CancellationToken,
    /// Hears what the lab is doing.
    pub on_stage: Arc<dyn Fn(&str) + Send + Sync>,
    /// Hears the output of the runs that the worker may know of.
    pub on_line: Arc<dyn Fn(&str) + Send + Sync>,
}

/// Whether an earlier run on the same tree will do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Never,
    Earlier,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Run {
    /// Absent if it timed out or passed a cap.
    pub(crate) exit: Option<u8>,
    pub(crate) overrun: Option<Overrun>,
    pub(crate) duration: Duration,
    pub(crate) output: String,
    pub(crate) report: Report,
    pub(crate) wanted_network: bool,
    /// Whether it was made just now.
    #[serde(skip)]
    pub(crate) is_fresh: bool,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self {
            free: Semaphore::new(count),
            under_way: Mutex::default(),
            trees: Mutex::default(),
        }
    }

    fn lock_of(&self, note: &PathBuf) -> Arc<tokio::sync::Mutex<()>> {
        let mut under_way = self
            .under_way
            .lock()
            .expect("nothing panics under this lock");
        under_way.retain(|_, lock| lock.strong_count() > 0);
        let lock = under_way
            .get(note)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        under_way.insert(note.clone(), Arc::downgrade(&lock));
        lock
    }
}

impl Lab {
    /// The tests that fail on a commit of the user's. Patches on it then need not wait for this run.
    pub async fn failures_on(&self, base: &Oid) -> Result<Option<Vec<String>>, Error> {
        let run = self.muted().run(base, 0, Reuse::Earlier).await?;
        Ok((run.exit != Some(0) || !run.report.failing().is_empty())
            .then(|| Vec::from_iter(run.report.failing())))
    }

    /// The same lab, with nobody listening to the output.
    pub(crate) fn muted(&self) -> Self {
        Self {
            on_line: Arc::new(|_| {}),
            ..self.clone()
        }
    }

    pub(crate) async fn git<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Repo) -> git::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let repo = self.snapshot.project().repo.clone();
        Ok(blocking(move || work(&repo)).await?)
    }

    pub(crate) async fn tree_of(&self, commit: &Oid) -> Result<Oid, Error> {
        let trees = || {
            self.slots
                .trees
                .lock()
                .expect("nothing panics under this lock")
        };
        if let Some(tree) = trees().get(commit) {
            return Ok(tree.clone());
        }
        let wanted = commit.clone();
        let tree = self
            .git(move |repo| repo.objects()?.tree_of(&wanted))
            .await?;
        let mut trees = trees();
        if trees.len() >= REMEMBERED_TREES {
            trees.clear();
        }
        trees.insert(commit.clone(), tree.clone());
        Ok(tree)
    }

    /// Runs with different `sample` numbers are separate tries of the same thing.
    pub(crate) async fn run(&self, commit: &Oid, sample: u32, reuse: Reuse) -> Result<Run, Error> {
        let mode = if self.carries_on {
            "export PROCTOR_CARRY_ON=1\n"
        } else {
            ""
        };
        let script = self.after_rebuild(&format!("{mode}{}", self.checks.verify));
        let note = self.snapshot.note(&format!(
            "{} {sample} {script}",
            self.tree_of(commit).await?
        ));
        let lock = self.slots.lock_of(&note);
        let mut _alone = None;
        if reuse == Reuse::Earlier {
            _alone = Some(
                self.stop
                    .run_until_cancelled(lock.lock())
                    .await
                    .ok_or(Error::Stopped)?,
            );
            let earlier = fs::read(&note)
                .ok()
                .and_then(|json| serde_json::from_slice::<Run>(&json).ok());
            // A run that timed out would do so again, unless it now has longer.
            if let Some(run) =
                earlier.filter(|run| run.exit.is_some() || run.duration >= self.time_limit)
            {
                return Ok(run);
            }
        }
        let run = self.execute(commit, &script).await?;
        // A note that is torn or missing only costs another run.
        let _ = fs::write(note, serde_json::to_vec(&run).expect("a run is plain data"));
        Ok(run)
    }

    pub(crate) fn after_rebuild(&self, script: &str) -> String {
        self.checks
            .rebuild
            .as_ref()
            .map_or(script.into(), |rebuild| {
                format!("({rebuild}\n) || exit\n{script}")
            })
    }

    #[tracing::instrument(name = "run_checks", skip_all)]
    pub(crate) async fn execute(&self, commit: &Oid, script: &str) -> Result<Run, Error> {
        let _slot = self
            .stop
            .run_until_cancelled(self.slots.free.acquire())
            .await
            .ok_or(Error::Stopped)?;
        let (depot, snapshot, commit, script) = (
            self.depot.clone(),
            self.snapshot.clone(),
            commit.clone(),
            script.to_owned(),
        );
        let (workspace, scratch, (command, reports)) = blocking(move || {
            let (workspace, scratch) = (
                Workspace::create(depot.clone(), snapshot.clone(), &commit)?,
                depot.scratch_dir()?,
            );
            let instrumented = hooks::instrument(&script, &snapshot, scratch.path())?;
            Ok::<_, Error>((workspace, scratch, instrumented))
        })
        .await?;

        let (started, tail, reading) = (
            Instant::now(),
            Tail::default(),
            Mutex::new((Stream::default(), false)),
        );
        let checks = workspace.spawn(command).await?;
        let exit = checks.finish(self.time_limit, &self.stop, |_, line| {
            let (stream, wanted_network) =
                &mut *reading.lock().expect("nothing panics under this lock");
            *wanted_network |= NO_NETWORK.iter().any(|sign| line.contains(sign));
            if let Some(line) = stream.read(line) {
                tail.push(&line);
                (self.on_line)(&line);
            }
        });
        let (exit, overrun) = match exit.await? {
            Exit::Code(code) => (Some(code), None),
            Exit::TimedOut => (None, None),
            Exit::Overran(overrun) => (None, Some(overrun)),
            Exit::Stopped => return Err(Error::Stopped),
        };
        let (duration, (stream, wanted_network)) = (
            started.elapsed(),
            reading
                .into_inner()
                .expect("nothing panics under this lock"),
        );
        let report = blocking(move || {
            let mut report = stream.finish(|report| report.read_files(&reports));
            if !report.is_present {
                report.read_junit(&workspace.written(), scratch.path());
            }
            report
        });
        Ok(Run {
            exit,
            overrun,
            duration,
            output: tail.text(),
            report: report.await,
            wanted_network,
            is_fresh: true,
        })
    }
}

impl std::fmt::Debug for Lab {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lab")
            .field("checks", &self.checks)
            .finish_non_exhaustive()
    }
}
