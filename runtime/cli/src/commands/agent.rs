use std::process::ExitCode;

use proctor_engine::{http, native};

use crate::failure::{Failure, Result};
use crate::terminal;

/// Be the native worker, in a sandbox, with the supervisor's orders on stdin
#[derive(Debug, clap::Args)]
pub(crate) struct Agent;

impl Agent {
    pub(super) async fn execute(self) -> Result {
        let setup = serde_json::from_reader(std::io::stdin().lock()).map_err(Failure::new)?;
        let emit = |event| {
            drop(terminal::write(
                format!("{}\n", serde_json::json!(event)).as_bytes(),
            ))
        };
        let has_ended_well =
            native::run(&setup, &http::plain_client().map_err(Failure::new)?, &emit).await;
        Ok(if has_ended_well {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
