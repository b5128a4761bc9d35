use std::process::ExitCode;

use futures_util::TryStreamExt;
use proctor_proto::v1::{self, State, Task};

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::{self, Format, first_line, inert};
use crate::{json, report, spending};

const TABLE_ROWS: u32 = 50;

/// List this repository's tasks, and what has been spent
#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// List those of every repository
    #[arg(long)]
    all: bool,
    /// List only the newest N [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

impl Status {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        let limit = self
            .limit
            .or((format == Format::Text).then_some(TABLE_ROWS));
        let request = v1::ListTasksRequest {
            caller: supervisor.caller.clone().filter(|_| !self.all),
            limit,
            before: None,
        };
        let (mut rpc, caller) = (supervisor.rpc.clone(), supervisor.caller);
        let (listed, questions, spent) = tokio::try_join!(
            supervisor.rpc.list_tasks(request),
            supervisor.board.list_questions(v1::ListQuestionsRequest {
                caller: caller.clone(),
                everywhere: self.all
            }),
            rpc.get_spend(v1::GetSpendRequest {
                caller,
                everywhere: self.all,
                days: spending::DAYS
            })
        )?;
        let (listed, questions, spent) = (
            listed.into_inner(),
            questions.into_inner().questions,
            spent.into_inner(),
        );
        let tasks: Vec<_> = listed
            .map_ok(|response| response.task.unwrap_or_default())
            .try_collect()
            .await?;
        match format {
            Format::Json => {
                let mut result = json::result(&tasks);
                result["questions"] = serde_json::json!(questions);
                result["spend"] = spending::as_json(&spent);
                terminal::print(result)?;
            }
            Format::Text if tasks.is_empty() && questions.is_empty() => {
                terminal::print("no tasks yet; start one with: proctor run \"<goal>\"")?
            }
            Format::Text => {
                terminal::print(format_args!(
                    "{:>5}  {:<9}  {:>8}  {:>4}  TITLE",
                    "ID", "STATE", "COST", "AGE"
                ))?;
                tasks
                    .iter()
                    .map(row)
                    .chain(questions.iter().map(report::question))
                    .chain(spending::as_text(&spent))
                    .try_for_each(terminal::print)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(task: &Task) -> String {
    let age = match jiff::Timestamp::now()
        .duration_since(json::time(task.created_ms))
        .as_secs()
    {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    };
    let remark = match (task.state(), task.reasons.first()) {
        (State::Done, _) if task.landing.is_some() => "landed".into(),
        (State::Done, _) => task.branch.clone().unwrap_or("no patch".into()),
        (_, Some(reason)) => inert(first_line(&reason.message)),
        (State::Proposed, None) => format!("in the plan of {}", task.parent()),
        (State::Running, None) if task.attempts.is_empty() => if task.plan.is_some() {
            "its subtasks are at work"
        } else {
            "planning"
        }
        .into(),
        (State::Open, None) => "on the board".into(),
        (State::Claimed, None) => format!("by {}", task.worker),
        (State::Queued, None) => "waits for its turn".into(),
        (_, None) => report::pause(task).unwrap_or(format!("attempt {}", task.attempts.len())),
    };
    let (cost, remark) = (
        report::dollars(task.spend.unwrap_or_default()),
        console::truncate_str(&remark, 60, "…"),
    );
    let remark = console::style(format!("({remark})")).dim();
    format!(
        "{:>5}  {:<9}  {cost:>8}  {age:>4}  {} {remark}",
        task.id,
        report::state(task),
        inert(&task.title)
    )
}
