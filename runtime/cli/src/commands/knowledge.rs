use std::process::ExitCode;

use console::style;
use proctor_proto::v1;
use serde_json::json;

use super::run::{Budget, Players};
use crate::client::{Shell, Supervisor};
use crate::failure::{NEEDS_A_HUMAN, Result};
use crate::follow::Attendance;
use crate::report::{self, Block};
use crate::terminal::{self, Format, inert};

/// What agents have learned about this repository
#[derive(Debug, clap::Subcommand)]
pub(crate) enum Knowledge {
    /// List the entries, or those that have any of these words
    #[command(visible_alias = "search")]
    List { words: Vec<String> },
    /// Let an entry into agents' briefs, as true of the files at HEAD
    Approve { id: u32 },
    /// Remove an entry
    Reject { id: u32 },
    /// Have each entry whose files have changed checked afresh
    Review {
        #[command(flatten)]
        players: Box<Players>,
        #[command(flatten)]
        budget: Budget,
    },
}

impl Knowledge {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        let mut judge = async |id, approve| {
            supervisor
                .knowledge
                .judge_knowledge(v1::JudgeKnowledgeRequest {
                    caller: supervisor.caller.clone(),
                    id,
                    approve,
                })
                .await?;
            format.print(
                json!({"id": id, "approved": approve}),
                &format!(
                    "entry {id} is {}",
                    if approve { "approved" } else { "removed" }
                ),
            )?;
            Ok(ExitCode::SUCCESS)
        };
        match self {
            Self::Approve { id } => judge(id, true).await,
            Self::Reject { id } => judge(id, false).await,
            Self::List { words } => list(supervisor, words, format)
                .await
                .map(|_| ExitCode::SUCCESS),
            Self::Review { players, budget } => {
                let flags = Some(v1::SubmitRequest {
                    budget: Some(budget.into()),
                    ..players.into_request(&supervisor)
                });
                let start = async {
                    Ok(supervisor
                        .knowledge
                        .clone()
                        .review_knowledge(v1::ReviewKnowledgeRequest { flags })
                        .await?
                        .into_inner()
                        .tasks)
                };
                let checks = Attendance::default()
                    .see_through(&supervisor, start)
                    .await?;
                checks
                    .iter()
                    .filter(|task| ![v1::State::Done, v1::State::Blocked].contains(&task.state()))
                    .for_each(|task| terminal::tell(report::summary(task)));
                let is_settled = list(supervisor, Vec::new(), format)
                    .await?
                    .iter()
                    .all(|entry| !["due", "disputed"].contains(&&*entry.standing));
                Ok(if is_settled {
                    ExitCode::SUCCESS
                } else {
                    NEEDS_A_HUMAN.into()
                })
            }
        }
    }
}

async fn list(
    mut supervisor: Supervisor,
    words: Vec<String>,
    format: Format,
) -> Result<Vec<v1::Learning>> {
    let request = v1::ListKnowledgeRequest {
        caller: supervisor.caller,
        query: (!words.is_empty()).then(|| words.join(" ")),
    };
    let entries = supervisor
        .knowledge
        .list_knowledge(request)
        .await?
        .into_inner()
        .entries;
    let show = |v1::Learning {
                    id,
                    standing,
                    author,
                    text,
                    cites,
                    remark,
                }: &v1::Learning| {
        let mut block = Block(format!(
            "entry {id} {}, from {}",
            style(standing).bold(),
            inert(author)
        ));
        let next = match &**standing {
            "approved" => String::new(),
            "due" => "proctor knowledge review".into(),
            _ => format!("proctor knowledge approve {id}\nproctor knowledge reject {id}"),
        };
        [
            ("says", text),
            ("cites", &cites.join(", ")),
            ("checked", remark),
            ("next", &next),
        ]
        .into_iter()
        .for_each(|(label, text)| block.row(label, text));
        block.0
    };
    let text = if entries.is_empty() {
        "no such entries".into()
    } else {
        Vec::from_iter(entries.iter().map(show)).join("\n\n")
    };
    format.print(json!({"knowledge": entries}), &text)?;
    Ok(entries)
}
