//! A task's pull request: where it goes, and what has become of it.

use serde::{Deserialize, Serialize};

use crate::{Integration, ObjectId, Phase, Program, Task};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The root of the forge's REST API.
    pub api: String,
    /// Where the pull request is opened, and where its branch is pushed. They differ for a fork.
    pub target: Remote,
    pub source: Remote,
    /// By default the repository's own default.
    pub base: Option<String>,
    /// The issue that the user has asked to have resolved.
    pub closes: Option<u64>,
}

/// Its URL is not kept, since that may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    pub name: String,
    /// As `owner/name`.
    pub repository: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// How many of the task's attempts were for earlier pull requests.
    pub since: usize,
    pub pull: Option<Pull>,
    /// What was last pushed for it.
    pub pushed: Option<Integration>,
    /// Those that were taken up.
    pub comments: Vec<Comment>,
    /// Why it is not being looked after, while it is not.
    pub trouble: Option<String>,
    pub fate: Option<Fate>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub base: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// As this commit of its base.
    Merged(ObjectId),
    Closed,
}

/// From someone with write access. It is untrusted all the same.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comment {
    /// Tells it from every other, whatever its kind.
    pub key: String,
    pub author: String,
    pub url: String,
    /// For one on the diff: the first comment of its thread.
    pub thread: Option<u64>,
    /// With the place in the diff, if it has one.
    pub text: String,
    /// What had been pushed when it was taken up.
    pub about: ObjectId,
    pub is_answered: bool,
}

/// What the supervisor has learned from the forge, or done there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    /// Or given another base.
    Opened(Pull),
    ChecksFailed {
        head: ObjectId,
        findings: String,
    },
    /// `onto` is the task's base with all that the forge's has gained.
    Conflicts {
        head: ObjectId,
        onto: ObjectId,
        paths: String,
    },
    Commented(Vec<Comment>),
    Answered(String),
    Trouble(Option<String>),
    Ended(Fate),
}

impl Delivery {
    pub fn state(&self) -> &'static str {
        match self.fate {
            None => "open",
            Some(Fate::Merged(_)) => "merged",
            Some(Fate::Closed) => "closed",
        }
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &Comment> {
        self.comments.iter().filter(|comment| !comment.is_answered)
    }
}

impl Task {
    /// The pull request that the supervisor looks after.
    pub fn open_pull(&self) -> Option<&Pull> {
        self.delivery
            .pull
            .as_ref()
            .filter(|_| self.delivery.fate.is_none() && !matches!(self.phase, Phase::Cancelled(_)))
    }

    /// The last push that was begun for its pull request. It may or may not have arrived.
    pub fn last_push(&self) -> Option<&Integration> {
        self.attempts[self.delivery.since..]
            .iter()
            .rev()
            .find_map(|attempt| attempt.integrating.as_ref())
    }

    /// Whether its work came from outside, so that no worker can go on with it.
    pub fn is_handed_in(&self) -> bool {
        self.workers()
            .iter()
            .any(|worker| matches!(worker.program, Program::Submitted(_)))
    }

    pub(crate) fn hear(&mut self, news: News) {
        let delivery = &mut self.delivery;
        match news {
            News::Opened(pull) => delivery.pull = Some(pull),
            News::ChecksFailed { .. } => {}
            News::Conflicts { onto, .. } => {
                (self.spec.base, self.spec.uncommitted_on) = (onto, None)
            }
            News::Commented(comments) => delivery.comments.extend(comments),
            News::Answered(key) => delivery
                .comments
                .iter_mut()
                .for_each(|own| own.is_answered |= own.key == key),
            News::Trouble(trouble) => delivery.trouble = trouble,
            News::Ended(fate) => (delivery.fate, delivery.trouble) = (Some(fate), None),
        }
    }
}
