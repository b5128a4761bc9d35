//! What was asked for. It is settled before anything runs, and no worker can change it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Budget, Crew, Destination, ObjectId, TaskId};

const TITLE_LENGTH: usize = 72;
const SLUG_LENGTH: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub goal: String,
    /// Its name in a tasks file.
    pub name: Option<String>,
    pub run: Run,
    pub after: Vec<TaskId>,
    /// Globs of the files that it may change. Without any it may change all, and reserves none.
    pub owns: Vec<String>,
    /// The branch that it shares with other tasks. Without one it gets its own.
    pub target: Option<String>,
    /// The git directory that all of the repository's work trees share.
    pub repository: PathBuf,
    /// The work tree that the task was asked for in.
    pub checkout: PathBuf,
    /// The user's commit. On a shared branch, attempts start from the tip once there is one.
    pub base: ObjectId,
    /// If `base` was made of uncommitted changes, the commit that they were on.
    pub uncommitted_on: Option<ObjectId>,
    /// Candidates in a race take these in turn.
    pub workers: Vec<Worker>,
    pub checks: Checks,
    pub limits: Limits,
    /// Whether to use no cached build.
    pub cold: bool,
    /// The role that its own attempts play.
    pub role: String,
    /// The user's role files, if they are not in the usual place.
    pub roles: Option<PathBuf>,
    pub crew: Option<Crew>,
    /// The W3C trace context that its trace goes on from.
    pub traceparent: Option<String>,
    /// With one, the task is done only once its pull request has the work.
    pub destination: Option<Destination>,
    /// The pool of nodes that its workers run on.
    pub pool: Option<String>,
}

/// The tasks that were asked for together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub first: TaskId,

    /// How many of its agents may work at once.
    pub jobs: u32,
}

impl Run {
    /// The name of a branch for all of its tasks.
    pub fn branch_name(self, title: &str) -> String {
        branch_name(self.first, title)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Hash)]
pub struct Worker {
    pub name: String,
    pub program: Program,
    pub model: Option<String>,
    /// Whether it uses its own login, and not a key.
    pub subscription: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Hash)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Claude,
    Codex,
    Command(String),
    /// A script that starts an agent which speaks the Agent Client Protocol.
    Acp(String),
    /// Proctor's own agent. It compacts its conversation beyond `context` tokens.
    Native {
        is_anthropic: bool,
        context: u64,
    },
    /// An agent that a person runs, which has handed in this commit.
    Submitted(ObjectId),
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
    /// If there are any, these must pass, and other tests that fail on the base may.
    pub must_pass: Vec<String>,
    /// A commit of tests that only the verifier sees.
    pub hidden: Option<ObjectId>,
    /// Globs of the files that change one task at a time, with approval.
    pub contract: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub attempts: u32,
    /// How many candidates race in the first attempt.
    pub best_of: u32,
    /// For each run of the worker, and again for each run of the checks.
    pub timeout: Duration,
    pub budget: Budget,
    /// What one attempt may take of the budget.
    pub attempt_budget: Budget,
    /// For all runs of the worker, one after the other.
    pub task_time: Duration,
    /// How long a worker may show no sign of life.
    pub silence: Duration,
    /// How many workers it may start in all, whatever became of them.
    pub agents: u32,
    /// How often one attempt may write to the board.
    pub messages: u32,
    /// How many levels of agents there may be.
    pub depth: u32,
    /// These four are for each sandbox. Sizes are in bytes.
    pub memory: u64,
    pub processes: u64,
    pub disk: u64,
    pub output: u64,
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
}

/// `proctor/`, the id, and the title's first words.
pub(crate) fn branch_name(id: TaskId, title: &str) -> String {
    let mut slug = String::new();
    for word in title
        .to_lowercase()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        if slug.len() + word.len() >= SLUG_LENGTH {
            break;
        }
        slug = format!("{slug}-{word}");
    }
    format!("proctor/{id}{slug}")
}
