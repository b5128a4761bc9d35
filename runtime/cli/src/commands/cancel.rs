use std::process::ExitCode;

use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::Result;
use crate::follow::conclude;
use crate::progress::Screen;
use crate::terminal::Format;

/// Stop a task for good, keeping its work
#[derive(Debug, clap::Args)]
pub(crate) struct Cancel {
    id: String,
}

impl Cancel {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        supervisor
            .rpc
            .cancel(v1::CancelRequest {
                id: self.id.clone(),
            })
            .await?;
        conclude(
            &[supervisor
                .follow(&self.id, false, &Screen::default())
                .await?],
            format,
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
