use proctor_proto::v1;

use crate::client::{Shell, Supervisor};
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
        let mut supervisor = Supervisor {
            outlasts_claims: true,
            ..shell.connect().await?
        };
        let request = v1::ResumeInterruptedRequest {
            caller: supervisor.caller.clone(),
            ids: self.ids.clone(),
        };
        supervisor.rpc.resume_interrupted(request).await?;
        conclude(
            &supervisor
                .with_subtasks(
                    supervisor
                        .follow_all(&self.ids, false, &Screen::default())
                        .await?,
                )
                .await,
            format,
        )
    }
}
