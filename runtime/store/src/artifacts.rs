//! Named files on a task. Every version is kept.

use proctor_kernel::TaskId;
use rusqlite::params;

use crate::{Result, Tables};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Artifact {
    pub name: String,
    /// Counts from 1.
    pub version: u32,
    pub media_type: String,
    pub content: Vec<u8>,
}

impl Tables<'_> {
    /// Each name, with its newest version.
    pub fn artifacts(self, task: TaskId) -> Result<Vec<(String, u32)>> {
        self.all(
            "SELECT name, max(version) FROM artifacts WHERE task = ? GROUP BY name",
            [task.0],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }

    /// By default the newest.
    pub fn artifact(
        self,
        task: TaskId,
        name: &str,
        version: Option<u32>,
    ) -> Result<Option<Artifact>> {
        self.first(
            "SELECT version, media_type, content FROM artifacts
             WHERE task = ?1 AND name = ?2 AND (?3 IS NULL OR version = ?3) ORDER BY version DESC LIMIT 1",
            params![task.0, name, version],
            |row| Ok(Artifact { name: name.into(), version: row.get(0)?, media_type: row.get(1)?, content: row.get(2)? }))
    }

    /// It becomes the next version, whatever it says. Returns which that is.
    pub fn add_artifact(
        self,
        task: TaskId,
        Artifact {
            name,
            media_type,
            content,
            ..
        }: &Artifact,
    ) -> Result<u32> {
        let sql = "INSERT INTO artifacts
                   SELECT ?1, ?2, coalesce(max(version), 0) + 1, ?3, ?4 FROM artifacts WHERE task = ?1 AND name = ?2
                   RETURNING version";
        Ok(self
            .first(sql, params![task.0, name, media_type, content], |row| {
                Ok(row.get(0)?)
            })?
            .unwrap_or_default())
    }
}
