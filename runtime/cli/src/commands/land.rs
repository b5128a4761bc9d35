use std::process::ExitCode;

use proctor_proto::v1;
use proctor_proto::v1::land_response::{Landed, Update};

use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::json;
use crate::progress::Screen;
use crate::terminal::{self, Format, inert};

/// Bring a task's branch into your current one, verifying again if that has moved
#[derive(Debug, clap::Args)]
pub(crate) struct Land {
    pub(super) id: String,
}

impl Land {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let Landed {
            task,
            onto,
            was_there_already,
        } = self.carry_out(shell).await?;
        let (task, onto) = (
            task.unwrap_or_default(),
            inert(onto.as_deref().unwrap_or("HEAD")),
        );
        match (format, &task.landing) {
            (Format::Json, _) => terminal::print(json::result(&[task]))?,
            (_, Some(landing)) if !was_there_already => terminal::print(format_args!(
                "landed task {} on {onto} as {:.10}",
                task.id, landing.commit
            ))?,
            _ => terminal::print(format_args!(
                "{onto} already has the work of task {}",
                task.id
            ))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    pub(super) async fn carry_out(self, shell: &Shell) -> Result<Landed> {
        let mut supervisor = shell.connect().await?;
        let mut progress = Screen::default().progress(&self.id);
        let mut updates = supervisor
            .rpc
            .land(v1::LandRequest {
                caller: supervisor.caller,
                id: self.id,
            })
            .await?
            .into_inner();
        while let Some(update) = updates
            .message()
            .await?
            .and_then(|response| response.update)
        {
            match update {
                Update::Entry(entry) => progress.entry(&entry),
                Update::Landed(landed) => return Ok(*landed),
            }
        }
        Err(
            Failure::new("the supervisor stopped before it had landed the task")
                .hint("land it again"),
        )
    }
}
