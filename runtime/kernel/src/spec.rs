//! What was asked for. It is settled before anything runs, and no worker can change it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Budget, ObjectId};

const TITLE_LENGTH: usize = 72;
const SLUG_LENGTH: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub goal: String,
    /// The git directory that all of the repository's work trees share.
    pub repository: PathBuf,
    /// The work tree that the task was asked for in.
    pub checkout: PathBuf,
    pub base: ObjectId,
    /// If `base` was made of uncommitted changes, the commit that they were on.
    pub uncommitted_on: Option<ObjectId>,
    pub worker: Worker,
    pub checks: Checks,
    pub limits: Limits,
    /// Whether to use no cached build.
    pub cold: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub program: Program,
    pub model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Claude,
    Codex,
    Command(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checks {
    pub verify: String,
    pub setup: Option<String>,
    pub build: Option<String>,
    /// Runs before `verify`, so that it judges no product of the base.
    pub rebuild: Option<String>,
    /// Whether the user named `verify` for this task, so that it holds whatever a commit says.
    pub is_pinned: bool,
}

impl Checks {
    /// All that is run on a patch.
    pub fn command(&self) -> String {
        match &self.rebuild {
            Some(rebuild) => format!("({rebuild}) && ({})", self.verify),
            None => self.verify.clone(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub attempts: u32,
    /// For each run of the worker, and again for each run of the checks.
    pub timeout: Duration,
    pub budget: Budget,
}

impl Spec {
    /// The goal's first line, short enough for a commit's subject.
    pub fn title(&self) -> String {
        let line = self
            .goal
            .trim()
            .lines()
            .next()
            .unwrap_or_default()
            .trim_end();
        if line.chars().count() <= TITLE_LENGTH {
            return line.to_owned();
        }
        line.chars().take(TITLE_LENGTH - 1).chain(['…']).collect()
    }

    /// The title's first words, as they go in a branch's name. It may be empty.
    pub fn slug(&self) -> String {
        let title = self.title().to_lowercase();
        let mut slug = String::new();
        for word in title
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
        {
            if slug.len() + word.len() >= SLUG_LENGTH {
                break;
            }
            slug = format!("{slug}-{word}");
        }
        slug.trim_start_matches('-').to_owned()
    }
}
