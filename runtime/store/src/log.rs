//! The event log: opening it, and reading tasks back from it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use proctor_kernel::{Decision, Task, TaskId};
use rusqlite::{Connection, params};
use rusqlite_migration::{M, MigrationDefinitionError, Migrations};

use crate::writer::Writer;
use crate::{Error, Result};

const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("migrations/1.sql"))];

#[derive(Debug, Clone)]
pub struct Store {
    writer: Writer,
    reader: Arc<Mutex<Connection>>,
}

#[derive(Debug, Clone)]
pub enum Selection {
    Running,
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

    /// Returns once the decision's events are on disk.
    pub async fn commit(&self, decision: &Decision) -> Result<()> {
        self.writer.write(decision).await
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
                Selection::Running => {
                    ids("SELECT id FROM tasks WHERE state = 'running'", params![])
                }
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

    async fn read<T: Send + 'static>(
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
