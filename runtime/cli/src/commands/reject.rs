use std::process::ExitCode;

use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::Result;
use crate::follow::Attendance;
use crate::terminal::Format;

/// Refuse a held patch, keeping it under its ref, or what an agent has asked for
#[derive(Debug, clap::Args)]
pub(crate) struct Reject {
    /// A task, or a request such as q12
    id: String,
    /// Tell the worker why, and give it another attempt
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    attendance: Attendance,
}

impl Reject {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let (supervisor, mut goes_on) = (shell.connect().await?, self.note.is_some());
        let request = v1::RejectRequest {
            caller: supervisor.caller.clone(),
            id: self.id,
            note: self.note,
        };
        let reject = async {
            let v1::RejectResponse { tasks, settled } =
                supervisor.rpc.clone().reject(request).await?.into_inner();
            // Work that was handed in goes back to its owner.
            goes_on = settled.is_some() || (goes_on && tasks.iter().all(|task| !task.handed_in));
            Ok((tasks, settled))
        };
        let code = self
            .attendance
            .see_settled(&supervisor, reject, format)
            .await?;
        Ok(if goes_on { code } else { ExitCode::SUCCESS })
    }
}
