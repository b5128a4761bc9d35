//! A task as the board shows it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::stages::{DONE, FIRST, WORK};
use super::{Denial, SUPERVISOR, USER};
use crate::{Integration, Phase, Program, Reason, Spec, Task, TaskId};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub id: TaskId,
    /// Tells it from every other card, also in another board that it is exported to.
    pub key: String,
    pub repository: PathBuf,
    pub kind: Kind,
    pub title: String,
    pub description: String,
    /// Higher comes first.
    pub priority: i32,
    pub labels: Vec<String>,
    pub checklist: Vec<Item>,
    pub parent: Option<TaskId>,
    pub depends_on: Vec<TaskId>,
    pub owns: Vec<String>,
    pub collaborators: BTreeMap<String, Part>,
    /// Where it came from, outside Proctor.
    pub source: Option<String>,
    /// Whether it is a stranger's text that no human has let agents work on yet.
    #[serde(alias = "unvetted")]
    pub is_unvetted: bool,
    /// The role that is to do it, if that is not the implementer.
    pub role: Option<String>,
    pub stage: String,
    /// The stages that a human has let it into.
    pub approvals: Vec<String>,
    /// Whether its repository's stages had gates when it was made.
    pub is_gated: bool,
    pub state: State,
    pub reasons: Vec<Reason>,
    /// Who has claimed it, or last had.
    pub owner: Option<String>,
    /// How long the owner may be silent.
    pub lease: Option<Duration>,
    /// Whether its last owner went silent or away.
    pub is_stalled: bool,
    /// The base and the checks that a claim has settled.
    pub pin: Option<Box<Spec>>,
    /// Its owner's last words, which decide nothing.
    pub summary: String,
    pub result: Option<Integration>,
    #[serde(alias = "deleted")]
    pub is_deleted: bool,
    /// Whether it was put on the board, and not made by `proctor run`.
    pub is_filed: bool,
    pub creator: String,
    pub version: u32,
    pub created: Timestamp,
    pub updated: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Code,
    /// It carries no patch, and ends on its owner's word.
    Note,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Part of a plan that has not been accepted.
    Proposed,
    #[default]
    Open,
    Claimed,
    Queued,
    Running,
    Waiting,
    Done,
    Failed,
    Blocked,
    Cancelled,
}

/// A line of a checklist, written as in Markdown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Item {
    pub text: String,
    pub is_done: bool,
}

/// What a collaborator may do to a task that somebody else has claimed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Change it as its owner can.
    Editor,
    /// Move it between stages.
    Reviewer,
    /// Only comment.
    Watcher,
}

/// It comes from a connection or a token, never from an argument.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Actor {
    Human,
    Supervisor,
    Agent(String),
}

impl Actor {
    pub fn name(&self) -> &str {
        match self {
            Self::Human => USER,
            Self::Supervisor => SUPERVISOR,
            Self::Agent(name) => name,
        }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self, Self::Agent(_))
    }
}

impl State {
    /// Those that most want a person's eye come first.
    pub const ALL: [Self; 10] = [
        Self::Waiting,
        Self::Running,
        Self::Claimed,
        Self::Queued,
        Self::Blocked,
        Self::Open,
        Self::Proposed,
        Self::Failed,
        Self::Done,
        Self::Cancelled,
    ];

    pub fn has_ended(self) -> bool {
        matches!(
            self,
            Self::Done | Self::Failed | Self::Blocked | Self::Cancelled
        )
    }

    /// Whether a parent need not wait for it any more.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }

    pub fn is_supervised(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

impl From<String> for Item {
    fn from(line: String) -> Self {
        let line = line.trim().trim_start_matches("- ");
        let (is_done, text) = match line.split_at_checked(3) {
            Some(("[x]" | "[X]", text)) => (true, text),
            Some(("[ ]", text)) => (false, text),
            _ => (false, line),
        };
        Self {
            text: text.trim().to_owned(),
            is_done,
        }
    }
}

impl From<Item> for String {
    fn from(item: Item) -> Self {
        item.to_string()
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "[{}] {}",
            if self.is_done { 'x' } else { ' ' },
            self.text
        )
    }
}

impl Card {
    /// For a task that `proctor run` has made.
    pub fn of(task: &Task) -> Self {
        let spec = &task.spec;
        let title = spec.title();
        Self {
            id: task.id,
            repository: spec.repository.clone(),
            description: spec
                .goal
                .strip_prefix(&title)
                .unwrap_or(&spec.goal)
                .trim()
                .to_owned(),
            title,
            depends_on: spec.after.clone(),
            owns: spec.owns.clone(),
            stage: WORK.into(),
            creator: USER.into(),
            created: task.created,
            ..Self::default()
        }
    }

    /// What a worker is told to do.
    pub fn goal(&self) -> String {
        let checklist: Vec<_> = self
            .checklist
            .iter()
            .map(|item| format!("- {item}"))
            .collect();
        let parts = [&self.title, &self.description, &checklist.join("\n")];
        parts
            .map(|part| part.trim())
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    pub fn is_claimed_by(&self, actor: &Actor) -> bool {
        self.state == State::Claimed && self.owner.as_deref() == Some(actor.name())
    }

    /// The supervisor takes it: from its owner, to judge, or from the board, for a worker.
    pub fn hand_over(&mut self, task: &Task) -> Result<(), Denial> {
        let submitter = task
            .workers()
            .iter()
            .find(|worker| matches!(worker.program, Program::Submitted(_)));
        match (submitter, self.state) {
            _ if self.is_deleted => return Err(Denial::no_task(self.id)),
            (Some(worker), State::Claimed) if self.owner.as_ref() == Some(&worker.name) => {}
            (
                None,
                State::Proposed | State::Open | State::Failed | State::Blocked | State::Cancelled,
            ) => {
                (self.owner, self.is_stalled, self.pin) = (None, false, None);
                self.is_unvetted = false;
                if self.stage == FIRST && !self.is_gated {
                    self.stage = WORK.into();
                }
            }
            _ => return Err(self.wrong_state()),
        }
        self.pin.get_or_insert_with(|| task.spec.clone().into());
        Ok(())
    }

    /// Work that was handed in and did not pass goes back to its owner.
    pub fn follow(&mut self, task: &Task) {
        self.reasons = task.reasons().to_vec();
        self.owns.clone_from(&task.spec.owns);
        // Its pull request has brought it back.
        if self.stage == DONE {
            self.stage = WORK.into();
        }
        self.state = match &task.phase {
            Phase::Failed(_) | Phase::Blocked(_) if self.owner.is_some() => State::Claimed,
            Phase::Queued if task.is_delegating() => State::Running,
            Phase::Reported => {
                (self.summary, self.stage) = (
                    task.leader()
                        .and_then(|attempt| attempt.claim.clone())
                        .unwrap_or_default(),
                    DONE.into(),
                );
                State::Done
            }
            Phase::Queued => State::Queued,
            Phase::Running if task.question().is_none() => State::Running,
            Phase::Running | Phase::Waiting(_) => State::Waiting,
            Phase::Failed(_) => State::Failed,
            Phase::Blocked(_) => State::Blocked,
            Phase::Cancelled(_) => State::Cancelled,
            Phase::Done(integration) => {
                (self.result, self.stage) = (Some(integration.clone()), DONE.into());
                State::Done
            }
        };
    }

    /// A parent that nobody has claimed moves with its children. A note ends with the last of them,
    /// but code needs evidence of its own.
    pub fn follow_children(&mut self, moved: &Self, children: &[(TaskId, State)], is_ready: bool) {
        let is_all_done = is_ready && children.iter().any(|(_, state)| *state == State::Done);
        match self.state {
            _ if self.owner.is_some() => {}
            State::Open if is_all_done && self.kind == Kind::Note && !self.is_gated => {
                (self.state, self.stage) = (State::Done, DONE.into());
            }
            State::Done
                if self.kind == Kind::Note && !moved.is_deleted && !moved.state.is_settled() =>
            {
                (self.state, self.stage) = (State::Open, moved.stage.clone());
            }
            State::Open if moved.state == State::Claimed || moved.state.is_supervised() => {
                self.stage.clone_from(&moved.stage)
            }
            _ => {}
        }
    }

    pub(super) fn wrong_state(&self) -> Denial {
        let id = self.id;
        match (self.state, &self.owner) {
            (State::Claimed, Some(owner)) => Denial::new(
                super::Ground::Conflict,
                format!("task {id} is claimed by {owner}; take another"),
            ),
            (State::Open, _) => Denial::refused(format!("task {id} is open; claim it first")),
            (State::Waiting, _) => Denial::refused(format!(
                "task {id} is waiting for the user; `proctor show {id}` says why"
            )),
            (state, _) => Denial::refused(format!("task {id} is {state}")),
        }
    }
}
