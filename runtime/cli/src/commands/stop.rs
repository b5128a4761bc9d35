use std::process::ExitCode;

use proctor_proto::v1;

use crate::client::{POLL, Shell, reach};
use crate::failure::Result;
use crate::state_dir::StateDir;

/// Stop the supervisor, saving all running work, and return once it is gone
#[derive(Debug, clap::Args)]
pub(crate) struct Stop {}

impl Stop {
    pub(super) async fn execute(self, shell: &Shell) -> Result {
        let state = StateDir::of(&shell.env)?;
        let mut is_told = false;
        while state.try_lock()?.is_none() {
            if !is_told && let Some((mut rpc, _)) = reach(&state).await {
                is_told = rpc.stop(v1::StopRequest {}).await.is_ok();
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}
