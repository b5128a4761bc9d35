//! Any shell command as a worker.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use proctor_sandbox::confine::shell;
use proctor_sandbox::workspace::Command;

use crate::Assignment;

pub(crate) fn command(script: &str, assignment: Assignment<'_>) -> Command {
    let env = assignment
        .model
        .map(|model| ("PROCTOR_MODEL".into(), model.into()))
        .into_iter()
        .collect();
    Command {
        argv: shell(script),
        env,
        stdin: assignment.brief.json(),
        ..Command::default()
    }
}

/// The script's first word, if it is the absolute path of a program. Naming one is consent to run it.
pub(crate) fn program(script: &str) -> Option<PathBuf> {
    let path = PathBuf::from(shlex::Shlex::new(script).next()?);
    let file = path.metadata().ok()?;
    (path.is_absolute() && file.is_file() && file.permissions().mode() & 0o111 != 0).then_some(path)
}
