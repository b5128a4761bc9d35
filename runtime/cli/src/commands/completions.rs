use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Result;
use crate::{Arguments, terminal};

/// Print a script that completes Proctor's commands in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  proctor completions bash > ~/.local/share/bash-completion/completions/proctor
  proctor completions fish > ~/.config/fish/completions/proctor.fish")]
pub(crate) struct Completions {
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut Arguments::command(),
            "proctor",
            &mut script,
        );
        terminal::write(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
