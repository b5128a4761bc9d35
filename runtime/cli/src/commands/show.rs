use std::process::ExitCode;

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::{self, Format};
use crate::{json, report};

/// Show a task, with the evidence of each attempt
#[derive(Debug, clap::Args)]
pub(crate) struct Show {
    id: String,
}

impl Show {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let task = shell.connect().await?.task(&self.id).await?;
        match format {
            Format::Json => terminal::print(json::result(&[task]))?,
            Format::Text => terminal::print(report::details(&task))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
