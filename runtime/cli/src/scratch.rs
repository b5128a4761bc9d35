//! Repositories that a command makes for its own use.

use std::ffi::OsStr;
use std::process::Command;

use crate::client::Shell;
use crate::failure::{Failure, Result};

/// In the shell's directory, with none of the user's configuration.
pub(crate) fn git(shell: &Shell, line: &str, paths: &[&OsStr]) -> Result<()> {
    let git = shell
        .env
        .which("git")
        .ok_or_else(|| Failure::new("git is not on PATH").hint("install git"))?;
    let output = Command::new(git)
        .args([
            "-c",
            "user.name=Proctor",
            "-c",
            "user.email=proctor@localhost",
        ])
        .args(line.split(' '))
        .args(paths)
        .current_dir(&shell.cwd)
        .env_clear()
        .env("PATH", shell.env.path())
        .output()?;
    output.status.success().then_some(()).ok_or_else(|| {
        Failure::new(format!(
            "`git {line}` failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))
    })
}

/// Makes the shell's directory a repository with one commit.
pub(crate) fn commit_all(shell: &Shell) -> Result<()> {
    [
        "init --quiet --initial-branch=main",
        "add .",
        "commit --quiet -m Start",
    ]
    .into_iter()
    .try_for_each(|line| git(shell, line, &[]))
}
