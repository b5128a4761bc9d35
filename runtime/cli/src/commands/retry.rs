use tokio::signal::unix::{SignalKind, signal};

use super::run::Budget;
use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::follow::conclude;
use crate::progress::Screen;
use crate::terminal::Format;

/// Let a waiting task go on from its saved work, with this shell's keys
#[derive(Debug, clap::Args)]
pub(crate) struct Retry {
    id: String,
    #[command(flatten)]
    budget: Budget,
    /// Return once the task is running
    #[arg(long)]
    detach: bool,
}

impl Retry {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        let ctrl_c = signal(SignalKind::interrupt())?;
        let mut task = supervisor
            .resume(&self.id, self.budget.into())
            .await
            .map_err(Failure::not_started)?;
        if !self.detach {
            task = supervisor
                .attend(&task.id, false, &Screen::new(), ctrl_c)
                .await?;
        }
        conclude(&[task], format)
    }
}
