//! The event log: opening it, and reading tasks back from it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use proctor_kernel::{AttemptEvent, Decision, Event, Task, TaskId};
use rusqlite::{Connection, params};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

use crate::writer::Writer;
use crate::{Error, Result};

const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("migrations/1.sql"))];

/// The version of the JSON in which an event is stored.
const EVENT_VERSION: u32 = 1;

#[derive(Debug, Clone)]
pub struct Store {
    pub(crate) writer: Writer,
    reader: Arc<Mutex<Connection>>,
}

#[derive(Debug, Clone)]
pub enum Selection {
    /// Those that are queued or running.
    Active,
    Waiting,
    /// The tasks of the runs that had ended altogether by then.
    EndedBy(Timestamp),
    /// Those that have not ended.
    Open,
    /// The newest tasks, of one repository or of all.
    Newest {
        repository: Option<PathBuf>,
        limit: u32,
    },
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let mut connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        Migrations::from_slice(MIGRATIONS)
            .to_latest(&mut connection)
            .map_err(|error| match error {
                rusqlite_migration::Error::MigrationDefinition(
                    MigrationDefinitionError::DatabaseTooFarAhead,
                ) => Error::TooNew,
                error => Error::from_any(error),
            })?;
        let reader = Arc::new(Mutex::new(Connection::open(path)?));
        Ok(Self {
            writer: Writer::start(connection),
            reader,
        })
    }

    /// Returns once the events of all the decisions are on disk, or of none. `shell` comes
    /// with those that set tasks going.
    pub async fn commit(&self, decisions: &[Decision], shell: Option<Arc<str>>) -> Result<()> {
        let decisions = decisions.to_vec();
        self.writer
            .write(move |connection| {
                decisions
                    .iter()
                    .try_for_each(|decision| append(connection, decision, shell.as_deref()))
            })
            .await
    }

    /// What was stored with a task that has not ended.
    pub async fn shell(&self, id: TaskId) -> Result<Option<String>> {
        self.read(move |connection| {
            Ok(
                connection.query_one("SELECT shell FROM tasks WHERE id = ?", [id.0], |row| {
                    row.get(0)
                })?,
            )
        })
        .await
    }

    /// The highest id that any task has ever had.
    pub async fn last_id(&self) -> Result<TaskId> {
        let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'tasks'";
        self.read(move |connection| Ok(TaskId(connection.query_one(sql, [], |row| row.get(0))?)))
            .await
    }

    pub async fn forget(&self, ids: Vec<TaskId>) -> Result<()> {
        self.writer
            .write(move |connection| {
                for sql in [
                    "DELETE FROM events WHERE task = ?",
                    "DELETE FROM tasks WHERE id = ?",
                ] {
                    let mut delete = connection.prepare_cached(sql)?;
                    ids.iter()
                        .try_for_each(|id| delete.execute([id.0]).map(drop))?;
                }
                Ok(())
            })
            .await
    }

    pub async fn task(&self, id: TaskId) -> Result<Option<Task>> {
        self.read(move |connection| {
            let mut query = connection
                .prepare_cached("SELECT at, event FROM events WHERE task = ? ORDER BY seq")?;
            let events = query.query_and_then([id.0], |row| {
                let at = row.get::<_, String>(0)?.parse().map_err(Error::from_any)?;
                Ok((
                    at,
                    serde_json::from_str(&row.get::<_, String>(1)?).map_err(Error::from_any)?,
                ))
            })?;
            Ok(Task::replay(id, events.collect::<Result<Vec<_>>>()?))
        })
        .await
    }

    /// Oldest first.
    pub async fn select(&self, selection: Selection) -> Result<Vec<TaskId>> {
        self.read(move |connection| {
            let ids = |sql, values: &[&dyn rusqlite::ToSql]| {
                connection
                    .prepare_cached(sql)?
                    .query_map(values, |row| row.get(0).map(TaskId))?
                    .collect::<rusqlite::Result<Vec<_>>>()
            };
            let mut ids = match selection {
                Selection::Active => ids(
                    "SELECT id FROM tasks WHERE state IN ('queued', 'running')",
                    params![],
                ),
                Selection::Waiting => ids(
                    "SELECT id FROM tasks WHERE shell IS NOT NULL AND state = 'waiting'",
                    params![],
                ),
                Selection::Open => ids("SELECT id FROM tasks WHERE ended IS NULL", params![]),
                Selection::EndedBy(time) => ids(
                    "SELECT id FROM tasks
                     WHERE run NOT IN (SELECT run FROM tasks WHERE ended IS NULL OR ended > ?)",
                    params![time.as_second()],
                ),
                Selection::Newest {
                    repository: None,
                    limit,
                } => ids(
                    "SELECT id FROM tasks ORDER BY id DESC LIMIT ?",
                    params![limit],
                ),
                Selection::Newest {
                    repository: Some(repository),
                    limit,
                } => ids(
                    "SELECT id FROM tasks WHERE repository = ? ORDER BY id DESC LIMIT ?",
                    params![repository.to_string_lossy(), limit],
                ),
            }?;
            ids.sort();
            Ok(ids)
        })
        .await
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone();
        let read = move || {
            query(
                &reader
                    .lock()
                    .unwrap_or_else(std::sync::PoisonError::into_inner),
            )
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(Error::from_any)?
    }
}

fn append(
    connection: &Connection,
    Decision {
        task, events, at, ..
    }: &Decision,
    shell: Option<&str>,
) -> Result<()> {
    let mut index = connection.prepare_cached(
        "INSERT INTO tasks (id, repository, run, state, ended, shell)
         VALUES (?1, ?2, ?3, ?4, ?5, iif(?7, ?6, NULL))
         ON CONFLICT (id) DO UPDATE SET state = ?4, ended = ?5, shell = iif(?7, coalesce(?6, shell), NULL)
         WHERE state != ?4 OR ?6 IS NOT NULL")?;
    index.execute(params![
        task.id.0,
        task.spec.repository.to_string_lossy(),
        task.spec.run.first.0,
        task.phase.state(),
        task.has_ended().then(|| task.since.as_second()),
        shell,
        !task.has_ended()
    ])?;
    let mut append = connection
        .prepare_cached("INSERT INTO events (task, at, version, event) VALUES (?, ?, ?, ?)")?;
    for event in events {
        if let Event::Attempt(_, AttemptEvent::Spent(charge)) = event {
            crate::spend::add(connection, &task.spec.repository, *at, charge)?;
        }
        let event = serde_json::to_string(event).map_err(Error::from_any)?;
        append.execute(params![task.id.0, at.to_string(), EVENT_VERSION, event])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_from_a_newer_proctor_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("proctor.db");
        drop(Store::open(&path).unwrap());
        let newer = Connection::open(&path).unwrap();
        newer.pragma_update(None, "user_version", 99).unwrap();

        assert!(matches!(Store::open(&path), Err(Error::TooNew)));
        assert_eq!(
            newer.pragma_query_value(None, "user_version", |row| row.get(0)),
            Ok(99)
        );
    }
}
