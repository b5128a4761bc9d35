use futures_util::future::try_join_all;
use proctor_proto::v1::{self, State};

use crate::client::Shell;
use crate::failure::Result;
use crate::follow::conclude;
use crate::progress::Screen;
use crate::terminal::Format;

/// Follow tasks until each ends or needs you, resuming any that were interrupted
#[derive(Debug, clap::Args)]
pub(crate) struct Wait {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

impl Wait {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        for id in &self.ids {
            supervisor.task(id).await?;
        }
        for id in &self.ids {
            let task = supervisor.task(id).await?;
            if task.reasons.iter().any(|reason| reason.code == "interrupted")
                && let Err(failure) = supervisor.resume(id, v1::Budget::default()).await
                // Another `wait` may have been quicker.
                && supervisor.task(id).await?.state() == State::Waiting
            {
                return Err(failure);
            }
        }
        let screen = Screen::new();
        let following = self
            .ids
            .iter()
            .map(|id| supervisor.clone().follow(id, false, &screen));
        conclude(&try_join_all(following).await?, format)
    }
}
