//! What all of a supervisor's tasks share: its directory, the snapshots there, and the processor.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use proctor_kernel::{Code, Reason, TaskId};
use proctor_sandbox::confine::Launcher;
use proctor_sandbox::git::Oid;
use proctor_sandbox::workspace::{self, Depot, Progress, Project, Snapshot};
use proctor_store::{Kind, Store};
use proctor_verifier::{Slots, Tail};
use proctor_workers::gateway::{Pauses, Today};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::attempt::amount;
use crate::board::Board;
use crate::config::REPOSITORY_FILE;
use crate::{Problem, Telemetry};

/// How much of a command's output goes into a reason.
const QUOTED_LINES: usize = 12;

#[derive(Debug)]
pub(crate) struct Site {
    /// Each team's, by its leader, for as long as that is active.
    pub(crate) purses: Mutex<HashMap<TaskId, proctor_workers::gateway::Purse>>,
    /// Of each repository: the last commit that was surveyed, and what was found.
    pub(crate) surveys: Mutex<HashMap<PathBuf, (Oid, String)>>,
    pub(crate) dir: PathBuf,
    pub(crate) depot: Arc<Depot>,
    pub(crate) store: Store,
    /// One run of the checks to a core.
    pub(crate) slots: Arc<Slots>,
    pub(crate) today: Arc<Today>,
    pub(crate) pauses: Arc<Pauses>,
    /// Held by the sandbox that is renewing a login.
    pub(crate) renewals: Arc<tokio::sync::Mutex<()>>,
    /// Why the database cannot be written, while it cannot.
    pub(crate) trouble: watch::Sender<Option<String>>,
    /// Stops the attempts of each active task, without the database.
    pub(crate) brakes: Mutex<HashMap<TaskId, CancellationToken>>,
    pub(crate) stopping: CancellationToken,
    pub(crate) board: Board,
    pub(crate) forges: crate::delivery::Forges,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) last_seq_at_start: u64,
    last_id: AtomicU32,
    /// Snapshots that served, but are worth building anew when there is time.
    stale: Mutex<Vec<(Arc<Project>, Oid)>>,
}

impl Site {
    /// Where a task's native agents' conversations are, until it ends.
    pub(crate) fn conversations(&self, task: TaskId) -> PathBuf {
        self.dir.join("conversations").join(task.to_string())
    }

    pub(crate) async fn open(
        dir: &Path,
        launcher: Launcher,
        telemetry: Arc<Telemetry>,
    ) -> Result<Self, Problem> {
        let store = Store::open(&dir.join("proctor.db"))?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            dir: dir.to_owned(),
            depot: Depot::open(dir, launcher)?.into(),
            // A base runs beside its first patch.
            slots: Slots::new(cores.max(2)).into(),
            today: Today::having_spent(amount(store.spent_today().await?)).into(),
            pauses: Arc::default(),
            renewals: Arc::default(),
            trouble: watch::Sender::default(),
            brakes: Mutex::default(),
            purses: Mutex::default(),
            surveys: Mutex::default(),
            stopping: CancellationToken::new(),
            board: Board::new(),
            forges: Default::default(),
            telemetry,
            last_seq_at_start: store.read(|tables| tables.last_seq()).await?,
            last_id: store.last_id().await?.0.into(),
            stale: Mutex::default(),
            store,
        })
    }

    /// Returns the first of `count` new ids.
    pub(crate) fn reserve_ids(&self, count: u32) -> TaskId {
        TaskId(self.last_id.fetch_add(count, Ordering::Relaxed) + 1)
    }

    /// `wanted`, unless it has been passed or is absurdly far ahead, and else the next.
    pub(crate) fn reserve_id_near(&self, wanted: TaskId) -> TaskId {
        let is_free = wanted.0 < u32::MAX / 4
            && self.last_id.fetch_max(wanted.0, Ordering::Relaxed) < wanted.0;
        if is_free { wanted } else { self.reserve_ids(1) }
    }

    /// A snapshot for a commit of the user's. If one has to be built, `say` hears how that goes.
    pub(crate) async fn snapshot(
        &self,
        project: &Arc<Project>,
        commit: &Oid,
        cold: bool,
        stop: &CancellationToken,
        say: impl Fn(Kind, &str),
    ) -> Result<Arc<Snapshot>, Reason> {
        let tail = Tail::default();
        let progress = |progress: Progress<'_>| match progress {
            Progress::Checkout => say(Kind::Stage, "preparing a snapshot, which later runs reuse"),
            Progress::NoSubmodule(path) => say(
                Kind::Stage,
                &format!(
                    "the submodule {} stays empty; `git submodule update --init --recursive` gets it",
                    path.display()
                ),
            ),
            Progress::Setup(command) => say(Kind::Stage, &format!("setup: {command}")),
            Progress::Build(command) => say(Kind::Stage, &format!("build: {command}")),
            Progress::BuildFailed => say(
                Kind::Stage,
                "the base does not build; going on with what did",
            ),
            Progress::Output(line) => {
                tail.push(line);
                say(Kind::Setup, line);
            }
        };
        let suffices: fn(&Snapshot) -> bool = if cold { |_| false } else { |_| true };
        let snapshot = self
            .depot
            .snapshot(project, commit, suffices, stop, progress)
            .await
            .map_err(|error| match error {
                workspace::Error::Setup { .. }
                | workspace::Error::TooSlow(_)
                | workspace::Error::Overran(..) => setup_failure(&error, &tail.text()),
                error => Reason::new(Code::EnvironmentError, error.to_string()),
            })?;
        if snapshot.is_stale() {
            self.stale().push((project.clone(), commit.clone()));
        }
        Ok(Arc::new(snapshot))
    }

    pub(crate) async fn refresh_stale_snapshots(&self) {
        let stale = std::mem::take(&mut *self.stale());
        for (project, commit) in stale.iter().rev() {
            if let Err(error) = self
                .depot
                .snapshot(
                    project,
                    commit,
                    |snapshot| !snapshot.is_stale(),
                    &self.stopping,
                    |_| {},
                )
                .await
            {
                tracing::warn!(
                    "cannot refresh a snapshot of {}: {error}",
                    project.repo.root().display()
                );
            }
        }
    }

    fn stale(&self) -> std::sync::MutexGuard<'_, Vec<(Arc<Project>, Oid)>> {
        self.stale.lock().expect("nothing panics under this lock")
    }
}

fn setup_failure(error: &workspace::Error, output: &str) -> Reason {
    let advice = format!(
        "set `setup` in {REPOSITORY_FILE} to what this project needs, or to \"\" for nothing"
    );
    Reason::new(
        Code::SetupFailed,
        format!("setup failed: {error}{}\n{advice}", quoted_end(output)),
    )
}

/// The last lines of `output`, indented to follow a message.
pub(crate) fn quoted_end(output: &str) -> String {
    let lines: Vec<_> = output.lines().collect();
    lines[lines.len().saturating_sub(QUOTED_LINES)..]
        .iter()
        .flat_map(|line| ["\n  ", line])
        .collect()
}
