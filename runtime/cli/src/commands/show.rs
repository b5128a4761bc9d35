use std::process::ExitCode;

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::Format;
use crate::{json, report};

/// Show a task, with the evidence of each attempt
#[derive(Debug, clap::Args)]
pub(crate) struct Show {
    id: String,
}

impl Show {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        let task = supervisor.task(&self.id).await?;
        let tasks = supervisor.with_subtasks(vec![task]).await;
        format.print(
            json::result(&tasks),
            &report::details(&tasks[0], &tasks[1..]),
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
