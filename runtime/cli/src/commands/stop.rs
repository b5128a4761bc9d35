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
        let mut told = None;
        while state.try_lock()?.is_none() {
            match (reach(&state, None).await, told) {
                // Another command has already started the next one.
                (Some((_, running)), Some(pid)) if running.pid != pid => break,
                (Some((mut client, running)), None) => {
                    told = client
                        .rpc
                        .stop(v1::StopRequest {})
                        .await
                        .ok()
                        .map(|_| running.pid)
                }
                _ => {}
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}
