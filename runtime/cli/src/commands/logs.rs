use std::process::ExitCode;

use console::style;
use proctor_proto::v1::follow_response::Update;
use proctor_proto::v1::{self, Entry, EntryKind};

use crate::client::Shell;
use crate::failure::Result;
use crate::json;
use crate::terminal::{self, Format, inert};

/// Print a task's transcript: setup, the worker and the checks
#[derive(Debug, clap::Args)]
pub(crate) struct Logs {
    id: String,
    /// Go on until the task ends or needs you
    #[arg(long, short)]
    follow: bool,
}

impl Logs {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let request = v1::FollowRequest {
            while_claimed: false,
            id: self.id,
            from_start: true,
            wait: self.follow,
        };
        let mut updates = shell
            .connect()
            .await?
            .rpc
            .follow(request)
            .await?
            .into_inner();
        while let Some(response) = updates.message().await? {
            if let Some(Update::Entries(page)) = response.update {
                terminal::write(
                    page.entries
                        .iter()
                        .map(|entry| render(entry, format))
                        .collect::<String>()
                        .as_bytes(),
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn render(entry: &Entry, format: Format) -> String {
    let source = match (format, entry.kind()) {
        (Format::Json, _) => {
            return terminal::escape_high_controls(&format!("{}\n", json::entry(entry)));
        }
        (_, EntryKind::Stage) => "proctor",
        (_, EntryKind::Setup) => "setup",
        (_, EntryKind::Output | EntryKind::Message | EntryKind::Unspecified) => "worker",
        (_, EntryKind::ToolCall) => "tool",
        (_, EntryKind::ToolResult) => "result",
        (_, EntryKind::Check) => "check",
    };
    let margin = style(format!(
        "{}Z {source:<7}",
        json::time(entry.at_ms).strftime("%T")
    ))
    .dim();
    inert(entry.text.trim_end())
        .split('\n')
        .map(|line| format!("{margin} {line}\n"))
        .collect()
}
