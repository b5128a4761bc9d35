use std::process::ExitCode;

use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::Result;
use crate::json;
use crate::terminal::Format;

/// Steer a task that has not ended
///
/// A worker that is not listening for messages starts again from its work so far, with your note in its brief.
#[derive(Debug, clap::Args)]
pub(crate) struct Tell {
    id: String,
    #[arg(allow_hyphen_values = true)]
    text: String,
}

impl Tell {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let task = shell
            .connect()
            .await?
            .rpc
            .tell(v1::TellRequest {
                id: self.id,
                text: self.text,
            })
            .await?
            .into_inner()
            .task
            .unwrap_or_default();
        let text = format!("the agents of task {} have your note", task.id);
        format.print(json::result(&[task]), &text)?;
        Ok(ExitCode::SUCCESS)
    }
}
