//! Keeps the state directory and `refs/proctor/` from growing for ever. Work that has not landed goes
//! only when the user says so.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use proctor_kernel::board::Actor;
use proctor_kernel::{Phase, Task, TaskId};
use proctor_sandbox::git::{self, Oid, Repo};
use proctor_sandbox::workspace::{Freed, Retention};
use proctor_sandbox::{Environment, blocking};
use proctor_store::Selection;

use crate::config::{self, Config};
use crate::{Caller, Engine, Problem, attempt, oid};

const DAY: Duration = Duration::from_hours(24);
const CACHE: Retention = Retention {
    age: DAY.saturating_mul(14),
    size: 50 << 30,
};
const TRANSCRIPTS: Retention = Retention {
    age: DAY.saturating_mul(30),
    size: 2 << 30,
};
const TASKS: Duration = DAY.saturating_mul(90);
/// How many tasks are in memory at once, give or take a run.
const PAGE: usize = 2000;
/// Its time is that of the last collection.
const MARKER: &str = "collected";

/// The flags of `proctor gc`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sweep {
    /// In place of every configured age.
    pub older_than: Option<Duration>,
    pub unlanded: bool,
    pub is_dry: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Collected {
    pub cache: Freed,
    pub transcripts: Freed,
    pub tasks: u64,
    /// Tasks that are old enough, but hold work that is on none of the user's branches.
    pub kept: Vec<TaskId>,
}

impl Engine {
    pub async fn collect(&self, sweep: Sweep, caller: Caller) -> Result<Collected, Problem> {
        let _busy = self.activity().begin();
        self.sweep(sweep, Config::of_user(&caller.env)?.retention, caller.env)
            .await
    }

    /// At most once a day.
    pub(crate) async fn collect_if_due(&self) -> Result<(), Problem> {
        let marker = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.site.dir.join(MARKER))?;
        if marker
            .metadata()?
            .modified()?
            .elapsed()
            .is_ok_and(|age| age > DAY)
        {
            let env = Environment::current();
            self.sweep(Sweep::default(), Config::of_user(&env)?.retention, env)
                .await?;
            marker.set_modified(SystemTime::now())?;
        }
        Ok(())
    }

    async fn sweep(
        &self,
        sweep: Sweep,
        configured: config::Retention,
        env: Environment,
    ) -> Result<Collected, Problem> {
        let age = |configured: Option<Duration>, default| {
            sweep.older_than.or(configured).unwrap_or(default)
        };
        let bounds = |configured, size: Option<u64>, default: Retention| Retention {
            age: age(configured, default.age),
            size: size.unwrap_or(default.size),
        };
        let mut collected = self
            .sweep_tasks(sweep, age(configured.tasks, TASKS), &env)
            .await?;

        let (open, transcripts) = (
            self.site.store.select(Selection::Open).await?,
            self.transcripts.clone(),
        );
        let (depot, cache) = (
            self.site.depot.clone(),
            bounds(configured.cache, configured.cache_size, CACHE),
        );
        let bounds = bounds(
            configured.transcripts,
            configured.transcripts_size,
            TRANSCRIPTS,
        );
        blocking(move || {
            for (size, task) in bounds
                .surplus(transcripts.list()?)
                .filter(|(_, task)| open.binary_search(task).is_err())
            {
                if !sweep.is_dry {
                    transcripts.remove(task)?;
                }
                collected.transcripts.add(size);
            }
            collected.cache = depot.collect(cache, sweep.is_dry)?;
            Ok(collected)
        })
        .await
    }

    /// A run goes whole or not at all, since its tasks refer to each other.
    async fn sweep_tasks(
        &self,
        sweep: Sweep,
        age: Duration,
        env: &Environment,
    ) -> Result<Collected, Problem> {
        let (store, mut collected) = (&self.site.store, Collected::default());
        let cutoff = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        let mut ids = store
            .select(Selection::EndedBy(cutoff))
            .await?
            .into_iter()
            .peekable();
        while ids.peek().is_some() {
            let (mut page, mut count) = (BTreeMap::<PathBuf, Vec<Task>>::new(), 0);
            while let Some(id) = ids.next() {
                let Some(task) = store.task(id).await? else {
                    continue;
                };
                let run = task.spec.run;
                page.entry(task.spec.repository.clone())
                    .or_default()
                    .push(task);
                count += 1;
                if count >= PAGE
                    && let Some(&next) = ids.peek()
                    && store
                        .task(next)
                        .await?
                        .is_none_or(|next| next.spec.run != run)
                {
                    break;
                }
            }
            for tasks in page.into_values() {
                let unsaved = self.site.depot.unsaved_names()?;
                let unsaved: Vec<_> = unsaved
                    .iter()
                    .filter_map(|name| attempt::parse_workspace_name(name))
                    .collect();
                let (env, in_files) = (env.clone(), unsaved.iter().map(|(id, _)| *id).collect());
                let (gone, kept) = blocking(move || release(&tasks, in_files, sweep, &env)).await?;
                collected.tasks += gone.len() as u64;
                collected.kept.extend(kept);
                if !sweep.is_dry {
                    for (id, number) in unsaved.into_iter().filter(|(id, _)| gone.contains(id)) {
                        attempt::discard_workspace(&self.site.depot, id, number);
                    }
                    store
                        .write(move |tables| {
                            gone.into_iter()
                                .filter_map(|id| tables.card(id).transpose())
                                .try_for_each(|card| tables.purge(&card?, &Actor::Supervisor))
                        })
                        .await?;
                }
            }
        }
        Ok(collected)
    }
}

/// Deletes the refs of those tasks of one repository that can go. Returns them, and the tasks whose
/// work keeps the others. `unlanded` begins as those whose work is still in a workspace.
fn release(
    tasks: &[Task],
    mut unlanded: HashSet<TaskId>,
    sweep: Sweep,
    env: &Environment,
) -> git::Result<(Vec<TaskId>, Vec<TaskId>)> {
    let spec = &tasks[0].spec;
    // A repository that is missing may be on a disk that is not mounted.
    let repo = Repo::reopen(&spec.checkout, &spec.repository, env).ok();
    let works: Vec<_> = tasks.iter().filter_map(work).collect();
    let unmerged = repo
        .as_ref()
        .map_or(Ok(HashSet::from_iter(works.clone())), |repo| {
            repo.unmerged(&works)
        })?;
    unlanded.extend(
        tasks
            .iter()
            .filter(|task| work(task).is_some_and(|work| unmerged.contains(&work)))
            .map(|task| task.id),
    );

    let kept: Vec<_> = tasks
        .iter()
        .filter(|task| !sweep.unlanded && unlanded.contains(&task.id))
        .collect();
    let kept_runs: HashSet<_> = kept.iter().map(|task| task.spec.run.first).collect();
    let gone = || {
        tasks
            .iter()
            .filter(|task| !kept_runs.contains(&task.spec.run.first))
    };
    if let Some(repo) = repo.filter(|_| !sweep.is_dry) {
        repo.delete_refs(&gone().flat_map(refs).collect::<Vec<_>>())?;
    }
    Ok((
        gone().map(|task| task.id).collect(),
        kept.iter().map(|task| task.id).collect(),
    ))
}

/// The commit that has to be on a branch of the user's for nothing to be lost with the task.
fn work(task: &Task) -> Option<Oid> {
    match &task.phase {
        _ if matches!(task.delivery.fate, Some(proctor_kernel::Fate::Merged(_))) => None,
        Phase::Done(integration) => Some(oid(&integration.commit)),
        _ => {
            let mut patches = task
                .attempts
                .iter()
                .rev()
                .filter_map(proctor_kernel::Attempt::saved);
            Some(oid(&patches.find(|patch| patch.files_changed > 0)?.commit))
        }
    }
}

fn refs(task: &Task) -> Vec<(String, Oid)> {
    let attempts = task
        .all_attempts()
        .filter_map(proctor_kernel::Attempt::saved);
    let mut refs: Vec<_> = attempts
        .map(|patch| (patch.reference.clone(), oid(&patch.commit)))
        .collect();
    refs.extend(
        task.spec
            .checks
            .hidden
            .iter()
            .map(|commit| (format!("refs/proctor/hidden/{commit}"), oid(commit))),
    );
    if let Phase::Done(integration) = &task.phase
        && git::is_proctors(&integration.branch)
    {
        refs.push((
            format!("refs/heads/{}", integration.branch),
            oid(&integration.tip),
        ));
    }
    refs
}

/// For a node, which has nothing but a cache.
pub(crate) fn cache_bounds(configured: &config::Retention) -> Retention {
    Retention {
        age: configured.cache.unwrap_or(CACHE.age),
        size: configured.cache_size.unwrap_or(CACHE.size),
    }
}
