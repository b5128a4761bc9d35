//! One run of a worker, and what came of it.

use serde::{Deserialize, Serialize};

use crate::reason::Consequence;
use crate::{Evidence, ObjectId, Reason, Spend};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Counts from 1.
    pub number: u32,
    pub patch: Option<Patch>,
    /// The worker's own last words. They are recorded, and decide nothing.
    pub claim: Option<String>,
    pub evidence: Option<Evidence>,
    pub failure: Option<Reason>,
    pub spend: Spend,
}

/// A worker's tree, saved as one commit on the task's base.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub commit: ObjectId,
    pub tree: ObjectId,
    /// The ref that keeps it.
    pub reference: String,
    pub files_changed: u64,
    pub lines_added: u64,
    pub lines_removed: u64,
    /// The first of the changed files.
    pub files: Vec<FileChange>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub added: u64,
    pub removed: u64,
}

impl Attempt {
    /// Whether it failed in a way that uses up one of the task's attempts.
    pub fn needs_repair(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.code.consequence() == Consequence::Repair)
    }
}
