//! One ordered record of what happens in a repository: changes to cards, and the blackboard's
//! messages. A message about a task is a comment on it.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Denial;
use crate::{Risk, TaskId};

pub const SUPERVISOR: &str = "supervisor";
pub const TEAM: &str = "team";
/// The human signs with it. Nobody can write to it.
pub const USER: &str = "user";
const NAME_LIMIT: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry {
    pub seq: u64,
    pub at: Timestamp,
    pub repository: PathBuf,
    pub task: Option<TaskId>,
    pub from: String,
    /// What happened to the card, or a message's kind.
    pub kind: String,
    pub body: String,
    /// Only a message has one.
    pub to: Option<String>,
    pub reply_to: Option<u64>,
    /// The first task of the run that it belongs to, whose attempts alone may read it.
    pub run: Option<TaskId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    #[default]
    Finding,
    Hypothesis,
    Question,
    Answer,
    Plan,
    PatchProposal,
    TestResult,
    Risk,
    CapabilityRequest,
    Completion,
}

/// What an agent can ask the supervisor to do. A secret, a push and an approval are not among them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Host,
    Package,
    Tool,
    Budget,
    Owns,
    Agent,
}

/// A message that waits for the human.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Question {
    pub message: Entry,
    /// What it asks for, if it is no plain question.
    pub wants: Option<(Capability, String)>,
    /// For a tool, as JSON.
    pub arguments: String,
    pub answer: Option<String>,
}

impl Question {
    /// A request is riskiest if it reaches outside the sandbox.
    pub fn risk(&self) -> Risk {
        match &self.wants {
            Some((Capability::Host | Capability::Package | Capability::Tool, _)) => Risk::High,
            Some(_) => Risk::Normal,
            None => Risk::Low,
        }
    }

    /// In the supervisor's voice. The agent's own words are quoted.
    pub fn text(&self) -> String {
        let Entry { from, body, .. } = &self.message;
        match &self.wants {
            Some(_) => format!("{from} asks for {body}"),
            None => format!("{from} asks: {body:?}"),
        }
    }
}

/// For the name of an agent that a person runs, or of a token.
pub fn check_name(name: &str) -> Result<(), Denial> {
    let is_plain = (1..=NAME_LIMIT).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    let lower = name.to_lowercase();
    if !is_plain
        || [SUPERVISOR, TEAM, USER, "human", "operator"].contains(&&*lower)
        || lower.starts_with("attempt-")
    {
        return Err(Denial::invalid(format!(
            "choose another name: up to {NAME_LIMIT} letters, digits and dashes, and none of Proctor's own"
        )));
    }
    Ok(())
}
