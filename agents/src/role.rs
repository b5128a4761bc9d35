//! A role is the part that an agent plays, written as Markdown with front matter. Any worker can play
//! any role.

use serde::{Deserialize, Serialize};

pub const CONSTITUTION: &str = include_str!("../constitution.md");
const FENCE: &str = "---";
/// It reaches a worker as one argument, which the kernel caps at 128 KiB.
const TEXT_LIMIT: usize = 32 << 10;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../roles/", $name, ".md")))),*] };
}

const BUILT_IN: [(&str, &str); 11] = built_in!(
    "architect",
    "dependency_analyst",
    "documentation_writer",
    "implementer",
    "planner",
    "release_manager",
    "repo_analyst",
    "researcher",
    "reviewer",
    "security_auditor",
    "tester"
);

#[derive(Debug, Clone, PartialEq)]
pub struct Role {
    pub name: String,
    pub description: String,
    pub instructions: String,
    pub tools: Vec<Tool>,
    /// Lists of globs. It may change a file that each of them matches.
    pub writes: Vec<Vec<String>>,
    /// Whether a patch needs its approval.
    pub blocks: bool,
    /// How much of the task's budget one attempt may take.
    pub budget_share: f64,
    pub called: Vec<Occasion>,
    pub worker: Option<String>,
    pub model: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Read,
    Edit,
    Shell,
    Verify,
    /// Create and change subtasks.
    Tasks,
}

/// When the supervisor calls on a role. All but `Plan` and `Failure` are about a verified patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// A plan names it for a subtask.
    Plan,
    Always,
    Sensitive,
    Dependencies,
    Large,
    /// The task's risk is high.
    Risky,
    /// Two attempts have failed.
    Failure,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRole(String);

/// What a file leaves out stays as it was.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    description: Option<String>,
    tools: Option<Vec<Tool>>,
    writes: Option<Vec<String>>,
    blocks: Option<bool>,
    budget_share: Option<f64>,
    called: Option<Vec<Occasion>>,
    worker: Option<String>,
    model: Option<String>,
}

/// The front matter, on the lines that it has in the file, and the rest.
pub fn split_front_matter(text: &str) -> Result<(String, String), String> {
    let (text, mut offset) = (text.trim_start_matches('\u{feff}').replace("\r\n", "\n"), 0);
    let mut lines = text
        .split_inclusive('\n')
        .map(|line| {
            offset += line.len();
            (line.trim_end(), offset - line.len(), offset)
        })
        .filter(|(line, ..)| !line.is_empty());
    match lines.next() {
        Some((FENCE, ..)) => lines
            .find(|(line, ..)| *line == FENCE)
            .map(|(_, start, end)| (text[..start].into(), text[end..].into()))
            .ok_or(format!("its front matter has no closing `{FENCE}`")),
        _ => Ok((String::new(), text.clone())),
    }
}

fn parse(text: &str) -> Result<(Fields, String), BadRole> {
    if text.contains('\0') {
        return Err(BadRole("it has a NUL byte; save it as UTF-8 text".into()));
    }
    if text.len() > TEXT_LIMIT {
        return Err(BadRole(format!(
            "a role is text of at most {} KiB",
            TEXT_LIMIT >> 10
        )));
    }
    let (yaml, body) = split_front_matter(text).map_err(BadRole)?;
    let fields: Option<Fields> =
        serde_saphyr::from_str_with_options(&yaml, serde_saphyr::options! { with_snippet: false })
            .map_err(|error| BadRole(error.to_string()))?;
    match fields.unwrap_or_default() {
        Fields {
            budget_share: Some(share),
            ..
        } if !(share > 0.0 && share <= 1.0) => {
            Err(BadRole("`budget_share` is above 0, and at most 1".into()))
        }
        fields => Ok((fields, body.trim().into())),
    }
}

impl Role {
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(name, text)| {
            Self::blank(name)
                .overridden(text)
                .expect("the built-in roles are valid")
        })
    }

    /// It only reads, and a plan can name it.
    pub fn blank(name: &str) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            instructions: String::new(),
            tools: vec![Tool::Read],
            writes: vec![Vec::new()],
            blocks: false,
            budget_share: 0.3,
            called: vec![Occasion::Plan],
            worker: None,
            model: None,
        }
    }

    /// As the user's file has it.
    pub fn overridden(self, text: &str) -> Result<Self, BadRole> {
        let (own, body) = parse(text)?;
        let instructions = if body.is_empty() {
            self.instructions
        } else {
            body
        };
        if instructions.is_empty() {
            return Err(BadRole(format!(
                "there is no role `{}` to change, and a new one needs instructions",
                self.name
            )));
        }
        Ok(Self {
            name: self.name,
            description: own.description.unwrap_or(self.description),
            instructions,
            tools: own.tools.unwrap_or(self.tools),
            writes: own.writes.map_or(self.writes, |globs| vec![globs]),
            blocks: own.blocks.unwrap_or(self.blocks),
            budget_share: own.budget_share.unwrap_or(self.budget_share),
            called: own.called.unwrap_or(self.called),
            worker: own.worker.or(self.worker),
            model: own.model.or(self.model),
        })
    }

    /// As a repository's file has it, which can only take away. Its text is returned, to be quoted.
    pub fn narrowed(mut self, text: &str) -> Result<(Self, String), BadRole> {
        let (own, notes) = parse(text)?;
        let widenings = [
            (
                "tools",
                own.tools
                    .iter()
                    .flatten()
                    .any(|tool| !self.tools.contains(tool)),
            ),
            (
                "blocks",
                own.blocks.is_some_and(|blocks| blocks != self.blocks),
            ),
            (
                "budget_share",
                own.budget_share
                    .is_some_and(|share| share > self.budget_share),
            ),
            (
                "called",
                own.called.is_some_and(|called| called != self.called),
            ),
            ("worker", own.worker.is_some()),
            ("model", own.model.is_some()),
        ];
        if let Some((field, _)) = widenings.into_iter().find(|(_, widens)| *widens) {
            return Err(BadRole(format!(
                "a repository can only narrow a role, and this `{field}` does not"
            )));
        }
        self.tools = own.tools.unwrap_or(self.tools);
        self.budget_share = own.budget_share.unwrap_or(self.budget_share);
        self.writes.extend(own.writes);
        Ok((self, notes))
    }

    pub fn has(&self, tool: Tool) -> bool {
        self.tools.contains(&tool)
    }

    /// Whether what it does to its checkout is kept.
    pub fn can_write(&self) -> bool {
        self.has(Tool::Edit) && self.writes.iter().all(|globs| !globs.is_empty())
    }
}
