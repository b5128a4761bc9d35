use proctor_proto::v1;

use crate::client::Shell;
use crate::failure::Result;
use crate::follow::Attendance;
use crate::terminal::Format;

/// Reply to an agent's question
#[derive(Debug, clap::Args)]
pub(crate) struct Answer {
    /// A question such as q12, or a task, for its oldest one
    id: String,
    #[arg(allow_hyphen_values = true)]
    text: String,
    #[command(flatten)]
    attendance: Attendance,
}

impl Answer {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let supervisor = shell.connect().await?;
        let request = v1::AnswerRequest {
            caller: supervisor.caller.clone(),
            id: self.id,
            text: self.text,
        };
        let answer = async {
            let v1::AnswerResponse { tasks, settled } =
                supervisor.rpc.clone().answer(request).await?.into_inner();
            Ok((tasks, settled))
        };
        self.attendance
            .see_settled(&supervisor, answer, format)
            .await
    }
}
