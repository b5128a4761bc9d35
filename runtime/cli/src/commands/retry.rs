use proctor_proto::v1;

use super::run::Budget;
use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::follow::{Attendance, conclude};
use crate::terminal::Format;

/// Let a waiting task go on from its saved work, or a failed one start over, with this shell's keys
#[derive(Debug, clap::Args)]
pub(crate) struct Retry {
    id: String,
    #[command(flatten)]
    budget: Budget,
    #[command(flatten)]
    attendance: Attendance,
}

impl Retry {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let supervisor = shell.connect().await?;
        let request = v1::ResumeRequest {
            caller: supervisor.caller.clone(),
            id: self.id,
            budget: Some(self.budget.into()),
        };
        let resume = async {
            Ok::<_, Failure>(
                supervisor
                    .rpc
                    .clone()
                    .resume(request)
                    .await?
                    .into_inner()
                    .tasks,
            )
        };
        conclude(
            &self.attendance.see_through(&supervisor, resume).await?,
            format,
        )
    }
}
