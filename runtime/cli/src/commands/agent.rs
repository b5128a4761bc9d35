use std::process::ExitCode;

use proctor_engine::{acp, http, native};

use crate::failure::{Failure, Result};
use crate::terminal;

/// Be the native worker, in a sandbox, with the supervisor's orders on stdin
#[derive(Debug, clap::Args)]
pub(crate) struct Agent {
    /// Drive an agent that speaks the Agent Client Protocol instead
    #[arg(long)]
    acp: bool,
}

impl Agent {
    pub(super) async fn execute(self) -> Result {
        let orders = std::io::read_to_string(std::io::stdin())?;
        let emit = |event| {
            drop(terminal::write(
                format!("{}\n", serde_json::json!(event)).as_bytes(),
            ))
        };
        let has_ended_well = if self.acp {
            acp::run(serde_json::from_str(&orders).map_err(Failure::new)?, emit).await
        } else {
            let setup = serde_json::from_str(&orders).map_err(Failure::new)?;
            native::run(&setup, &http::plain_client().map_err(Failure::new)?, &emit).await
        };
        Ok(if has_ended_well {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
