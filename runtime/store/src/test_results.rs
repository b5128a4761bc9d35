//! What became of each test when an attempt was judged.

use std::collections::BTreeMap;

use proctor_kernel::{TaskId, TestResult};
use rusqlite::params;

use crate::database::{from_json, to_json};
use crate::{Result, Tables};

impl Tables<'_> {
    pub fn set_test_results(
        self,
        task: TaskId,
        attempt: u32,
        results: &BTreeMap<String, TestResult>,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO test_results VALUES (?, ?, ?)";
        self.execute(sql, params![task.0, attempt, to_json(results)?])
            .map(drop)
    }

    pub fn test_results(self, task: TaskId, attempt: u32) -> Result<BTreeMap<String, TestResult>> {
        let sql = "SELECT results FROM test_results WHERE task = ? AND attempt = ?";
        Ok(self
            .first(sql, [task.0, attempt], |row| from_json(row, 0))?
            .unwrap_or_default())
    }
}
