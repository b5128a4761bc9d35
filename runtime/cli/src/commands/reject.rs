use std::process::ExitCode;

use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::follow::{Attendance, conclude};
use crate::terminal::Format;

/// Refuse a held patch, keeping it under its ref
#[derive(Debug, clap::Args)]
pub(crate) struct Reject {
    id: String,
    /// Tell the worker why, and give it another attempt
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    attendance: Attendance,
}

impl Reject {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let (supervisor, goes_on) = (shell.connect().await?, self.note.is_some());
        let request = v1::RejectRequest {
            caller: supervisor.caller.clone(),
            id: self.id,
            note: self.note,
        };
        let reject = async {
            Ok::<_, Failure>(
                supervisor
                    .rpc
                    .clone()
                    .reject(request)
                    .await?
                    .into_inner()
                    .tasks,
            )
        };
        let code = conclude(
            &self.attendance.see_through(&supervisor, reject).await?,
            format,
        )?;
        Ok(if goes_on { code } else { ExitCode::SUCCESS })
    }
}
