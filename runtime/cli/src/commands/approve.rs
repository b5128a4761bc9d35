use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::Result;
use crate::follow::Attendance;
use crate::terminal::Format;

/// Approve a held patch, a plan, a request or an imported task, or merge a pull request
///
/// The approval is for that patch alone, and lasts a day. `proctor show` says why it is held.
#[derive(Debug, clap::Args)]
pub(crate) struct Approve {
    /// A task, or a request such as q12
    id: String,
    /// Approve only if the held patch, or the pull request's head, is this commit
    #[arg(long, value_name = "HASH")]
    commit: Option<String>,
    /// Accept the old failures that it is held for, in later tasks too
    #[arg(long)]
    known: bool,
    /// Let the task into this stage of the board
    #[arg(long, value_name = "NAME", conflicts_with_all = ["commit", "known"])]
    stage: Option<String>,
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
            stage: self.stage,
        };
        let approve = async {
            let v1::ApproveResponse { tasks, settled } =
                supervisor.rpc.clone().approve(request).await?.into_inner();
            Ok((tasks, settled))
        };
        self.attendance
            .see_settled(&supervisor, approve, format)
            .await
    }
}
