use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Result;
use crate::{Arguments, terminal};

/// Print a script that completes Proctor's commands in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  echo 'source <(proctor completions bash)' >> ~/.bashrc
  proctor completions fish | source")]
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
