//! Who plays a role: Claude Code, Codex, the native agent, an ACP agent or any command, and the [`gateway`] that stands between
//! each of them and its model.

mod acp;
mod claude;
mod codex;
mod command;
pub mod gateway;
pub mod http;
mod login;
mod native;
pub mod outside;

use std::path::PathBuf;
use std::time::SystemTime;

use gateway::{Provider, Statement};
pub use login::Login;
use proctor_agents::Brief;
use proctor_sandbox::Environment;
use proctor_sandbox::confine::Stream;
use proctor_sandbox::workspace::Command;

/// Where the MCP bridge listens, on a sandbox's own loopback.
pub const BRIDGE_PORT: u16 = 61472;
/// The variables by which `proctor mcp` finds a server, in a sandbox or in team mode.
pub const BRIDGE_URL: &str = "PROCTOR_SERVER";
pub const BRIDGE_TOKEN: &str = "PROCTOR_TOKEN";
/// `verify` runs the checks, and the attempt's own time limit ends it.
const TOOL_SECONDS: u32 = 24 * 3600;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Adapter {
    Claude,
    Codex,
    Native {
        provider: Provider,
        context: u64,
    },
    /// A shell script.
    Command(String),
    /// One that starts an agent which speaks the Agent Client Protocol.
    Acp(String),
}

/// What an adapter needs to start one attempt.
#[derive(Debug, Clone, Copy)]
pub struct Assignment<'a> {
    pub brief: &'a Brief,
    pub model: Option<&'a str>,
    /// The text of the [guidance files](Adapter::guidance_files) that the project has.
    pub guidance: Option<&'a str>,
    /// How many levels of agents there may be, the worker being the first.
    pub depth: u32,
    pub has_login: bool,
    /// What the MCP bridge knows this attempt by.
    pub token: &'a str,
    /// What an attempt that was cut off has had [remembered](Activity::Remember).
    pub memory: &'a str,
    /// If it is traced, the W3C context that its own spans go under.
    pub traceparent: Option<&'a str>,
}

/// Something that a worker reported. None of it is trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Activity {
    Output(String),
    Message(String),
    ToolCall(String),
    ToolResult(String),
    /// It has given up, whatever its exit code will be.
    Failure(String),
    Used(Statement),
    /// Its subscription is used up, until this time if it says so.
    RateLimited(Option<SystemTime>),
    LoggedOut,
    /// A line of its conversation, for an attempt that goes on with it.
    Remember(String),
}

impl Adapter {
    /// The program that must be on the caller's PATH.
    pub fn program(&self) -> Option<&'static str> {
        match self {
            Self::Claude => Some(claude::PROGRAM),
            Self::Codex => Some(codex::PROGRAM),
            Self::Native { .. } | Self::Command(_) | Self::Acp(_) => None,
        }
    }

    /// The provider that it cannot work without. A command gets each one that has a key.
    pub fn provider(&self) -> Option<Provider> {
        match self {
            Self::Claude => Some(Provider::Anthropic),
            Self::Codex => Some(Provider::OpenAi),
            Self::Native { provider, .. } => Some(*provider),
            Self::Command(_) | Self::Acp(_) => None,
        }
    }

    /// Where it would find the caller's subscription.
    pub fn login(&self, caller: &Environment) -> Option<Login> {
        match self {
            Self::Claude => Some(Login::of(&claude::VENDOR, caller)),
            Self::Codex => Some(Login::of(&codex::VENDOR, caller)),
            Self::Native { .. } | Self::Command(_) | Self::Acp(_) => None,
        }
    }

    /// Files of notes for agents that this one would read, were its own configuration not off.
    pub fn guidance_files(&self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["CLAUDE.md", ".claude/CLAUDE.md"],
            Self::Native { .. } => &["AGENTS.md", "CLAUDE.md"],
            Self::Codex | Self::Command(_) | Self::Acp(_) => &[],
        }
    }

    /// A program outside PATH that the sandbox must show.
    pub fn script(&self) -> Option<PathBuf> {
        match self {
            Self::Command(script) | Self::Acp(script) => command::program(script),
            Self::Claude | Self::Codex | Self::Native { .. } => None,
        }
    }

    pub fn command(&self, assignment: Assignment<'_>) -> Command {
        let mut command = match self {
            Self::Claude => claude::command(assignment),
            Self::Codex => codex::command(assignment),
            Self::Native { provider, context } => native::command(*provider, *context, assignment),
            Self::Command(script) => command::command(script, assignment),
            Self::Acp(script) => acp::command(script, assignment),
        };
        let brief = assignment.brief;
        command.env.extend([
            ("PROCTOR_GOAL".into(), brief.goal.clone()),
            (BRIDGE_URL.into(), bridge_url()),
            (BRIDGE_TOKEN.into(), assignment.token.into()),
            ("PROCTOR_ROLE".into(), brief.role.clone()),
            ("PROCTOR_ATTEMPT".into(), brief.attempt.to_string()),
        ]);
        if let Some(traceparent) = assignment.traceparent {
            command.env.extend([
                ("TRACEPARENT".into(), traceparent.into()),
                ("OTEL_TRACES_EXPORTER".into(), "otlp".into()),
                (
                    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL".into(),
                    "http/protobuf".into(),
                ),
                (
                    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT".into(),
                    gateway::traces_url(),
                ),
            ]);
        }
        command
    }

    /// Reads one line of the worker's output.
    pub fn read(&self, stream: Stream, line: &str) -> Vec<Activity> {
        let event = || {
            serde_json::from_str(line)
                .ok()
                .filter(serde_json::Value::is_object)
        };
        let activities = match (self, stream) {
            (Self::Claude, Stream::Stdout) => event().map(|event| claude::read(&event)),
            (Self::Native { .. } | Self::Acp(_), Stream::Stdout) => {
                native::read(line).map(|activity| vec![activity])
            }
            (Self::Codex, Stream::Stdout) => event().map(|event| codex::read(&event)),
            _ => None,
        };
        activities.unwrap_or_else(|| vec![Activity::Output(line.to_owned())])
    }
}

fn bridge_url() -> String {
    format!("http://127.0.0.1:{BRIDGE_PORT}/mcp")
}

/// A field as text: a string as it is, anything else as JSON.
fn text(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}
