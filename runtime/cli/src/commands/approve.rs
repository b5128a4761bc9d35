use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::follow::{Attendance, conclude};
use crate::terminal::Format;

/// Let a held patch go on to its branch
///
/// The approval is for that patch alone, and lasts a day. `proctor show` says why it is held.
#[derive(Debug, clap::Args)]
pub(crate) struct Approve {
    id: String,
    /// Approve only if the held patch is this commit
    #[arg(long, value_name = "HASH")]
    commit: Option<String>,
    /// Accept the old failures that it is held for, in later tasks too
    #[arg(long)]
    known: bool,
    #[command(flatten)]
    attendance: Attendance,
}

impl Approve {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let supervisor = shell.connect().await?;
        let request = v1::ApproveRequest {
            caller: supervisor.caller.clone(),
            id: self.id,
            commit: self.commit.unwrap_or_default(),
            as_known: self.known,
        };
        let approve = async {
            Ok::<_, Failure>(
                supervisor
                    .rpc
                    .clone()
                    .approve(request)
                    .await?
                    .into_inner()
                    .tasks,
            )
        };
        conclude(
            &self.attendance.see_through(&supervisor, approve).await?,
            format,
        )
    }
}
