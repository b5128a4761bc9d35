//! Tests that the user accepts as failing in a repository.

use std::collections::BTreeSet;
use std::path::Path;

use crate::{Result, Store, Tables};

impl Store {
    pub async fn known_failures(&self, repository: &Path) -> Result<BTreeSet<String>> {
        let repository = repository.display().to_string();
        self.read(move |Tables(connection)| {
            let mut query = connection
                .prepare_cached("SELECT test FROM known_failures WHERE repository = ?")?;
            query
                .query_and_then([repository], |row| Ok(row.get(0)?))?
                .collect()
        })
        .await
    }

    pub async fn set_known(
        &self,
        repository: &Path,
        tests: Vec<String>,
        is_known: bool,
    ) -> Result<()> {
        let repository = repository.display().to_string();
        let sql = if is_known {
            "INSERT OR IGNORE INTO known_failures (repository, test) VALUES (?, ?)"
        } else {
            "DELETE FROM known_failures WHERE repository = ? AND test = ?"
        };
        let write = move |Tables(connection): Tables<'_>| {
            let mut statement = connection.prepare_cached(sql)?;
            tests
                .iter()
                .try_for_each(|test| statement.execute([&repository, test]).map(drop))?;
            Ok(())
        };
        self.write(write).await
    }
}
