//! An error as the user reads it, and the exit code that goes with it.

use std::io;
use std::process::ExitCode;

use console::style;
use proctor_engine::Problem;
use tonic::{Code, Status};

use crate::terminal;

pub(crate) const FAILED: u8 = 1;
/// Bad usage, configuration or environment. Nothing was started.
const NOT_STARTED: u8 = 2;
pub(crate) const NEEDS_A_HUMAN: u8 = 3;
pub(crate) const INTERRUPTED: u8 = 130;

pub(crate) type Result<T = ExitCode> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    message: String,
    hint: Option<String>,
    code: u8,
}

impl Failure {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            hint: None,
            code: FAILED,
        }
    }

    pub(crate) fn hint(self, hint: impl ToString) -> Self {
        Self {
            hint: Some(hint.to_string()),
            ..self
        }
    }

    pub(crate) fn not_started(self) -> Self {
        Self {
            code: NOT_STARTED,
            ..self
        }
    }

    /// In one line, for a reader that is no terminal.
    pub(crate) fn into_text(self) -> String {
        self.hint
            .iter()
            .fold(self.message, |text, hint| format!("{text}; {hint}"))
    }

    pub(crate) fn print(self) -> ExitCode {
        terminal::tell(format_args!(
            "{} {}",
            style("error:").red().bold().for_stderr(),
            terminal::inert(&self.message)
        ));
        if let Some(hint) = self.hint {
            terminal::tell(format_args!(
                "{} {}",
                style("hint:").cyan().bold().for_stderr(),
                terminal::inert(&hint)
            ));
        }
        self.code.into()
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let hint = status
            .metadata()
            .get_bin(proctor_proto::HINT)
            .and_then(|hint| hint.to_bytes().ok());
        let failure = Self {
            hint: hint.map(|hint| String::from_utf8_lossy(&hint).into_owned()),
            ..Self::new(status.message())
        };
        match status.code() {
            Code::InvalidArgument | Code::NotFound => failure.not_started(),
            // Only a failure of the connection has a local cause.
            _ if std::error::Error::source(&status).is_some() => Self::new("lost the supervisor")
                .hint("running work is kept; `proctor wait ID` goes on with it"),
            _ => failure,
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self {
            hint: problem.hint,
            ..Self::new(problem.message)
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}
