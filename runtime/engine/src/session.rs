//! What a task needs at run time and that is never stored: the caller's tools and keys, and the
//! snapshot that its attempts share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use proctor_kernel::{Code, Reason, Spec};
use proctor_sandbox::Environment;
use proctor_sandbox::git::{Oid, Repo};
use proctor_sandbox::host::{Access, Host};
use proctor_sandbox::workspace::{self, Depot, Progress, Project, Recipe, Snapshot};
use proctor_store::Kind;
use proctor_verifier::{Tail, setup_inputs};
use proctor_workers::Adapter;
use proctor_workers::gateway::{Accounts, Prices};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, REPOSITORY_FILE};
use crate::{Problem, worker};

/// How much of a failed `setup`'s output goes into the reason.
const SETUP_LINES: usize = 12;

/// The supervisor's state directory, and the snapshots in it.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) dir: PathBuf,
    pub(crate) depot: Arc<Depot>,
    /// Snapshots that served, but are worth building anew when there is time.
    stale: Mutex<Vec<(Arc<Project>, Oid)>>,
}

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) project: Arc<Project>,
    pub(crate) adapter: Adapter,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) prices: Arc<Prices>,
    pub(crate) snapshot: OnceCell<Arc<Snapshot>>,
}

impl Session {
    pub(crate) fn new(
        site: &Site,
        spec: &Spec,
        repo: Repo,
        user: Config,
        caller: &Environment,
    ) -> Result<Self, Problem> {
        Ok(Self {
            accounts: Arc::new(worker::accounts(&spec.worker.program, caller)?),
            project: site.project(spec, repo, &user, caller),
            adapter: worker::adapter(&spec.worker.program),
            prices: Arc::new(Prices::with(user.prices)),
            snapshot: OnceCell::new(),
        })
    }
}

impl Site {
    pub(crate) fn new(dir: PathBuf, depot: Depot) -> Self {
        Self {
            dir,
            depot: Arc::new(depot),
            stale: Mutex::default(),
        }
    }

    pub(crate) fn project(
        &self,
        spec: &Spec,
        repo: Repo,
        user: &Config,
        caller: &Environment,
    ) -> Arc<Project> {
        let consent = user.consent(repo.root(), caller);
        let shared = user.sandbox.read.iter().map(|path| caller.expand(path));
        let access = Access {
            shared: shared
                .chain(worker::adapter(&spec.worker.program).script())
                .collect(),
            private: vec![
                self.dir.clone(),
                repo.root().to_owned(),
                repo.common_dir().to_owned(),
            ],
            checkout: Some(repo.root().to_owned()).filter(|root| caller.home() != Some(root)),
            registry_credentials: consent.registry_credentials,
        };
        let (setup, build) = (spec.checks.setup.clone(), spec.checks.build.clone());
        Arc::new(Project {
            host: Host::survey(caller, &access, self.depot.launcher().program()),
            recipe: Recipe {
                inputs: setup.as_deref().map(setup_inputs).unwrap_or_default(),
                setup,
                build,
            },
            include_files: consent.worktreeinclude,
            repo,
        })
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
                workspace::Error::Setup { .. } | workspace::Error::TooSlow(_) => {
                    setup_failure(&error, &tail.text())
                }
                error => Reason::new(Code::EnvironmentError, error.to_string()),
            })?;
        if snapshot.is_stale() {
            self.stale().push((project.clone(), commit.clone()));
        }
        Ok(Arc::new(snapshot))
    }

    pub(crate) async fn refresh_stale_snapshots(&self, stop: &CancellationToken) {
        let stale = std::mem::take(&mut *self.stale());
        for (project, commit) in stale.iter().rev() {
            if let Err(error) = self
                .depot
                .snapshot(
                    project,
                    commit,
                    |snapshot| !snapshot.is_stale(),
                    stop,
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
    let lines: Vec<_> = output.lines().collect();
    let end = lines[lines.len().saturating_sub(SETUP_LINES)..]
        .iter()
        .flat_map(|line| ["\n  ", line])
        .collect::<String>();
    let advice = format!(
        "set `setup` in {REPOSITORY_FILE} to what this project needs, or to \"\" for nothing"
    );
    Reason::new(
        Code::SetupFailed,
        format!("setup failed: {error}{end}\n{advice}"),
    )
}
