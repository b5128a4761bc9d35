use std::process::ExitCode;

use console::style;
use proctor_proto::v1::{self, Finding, Health};
use serde_json::{Value, json};

use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::terminal::{self, Format, inert};

/// Check this machine, and show what a run here would use
#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {}

impl Doctor {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        let findings = supervisor
            .rpc
            .diagnose(v1::DiagnoseRequest {
                caller: supervisor.caller,
            })
            .await?
            .into_inner()
            .findings;
        match format {
            Format::Json => terminal::print(
                json!({"findings": findings.iter().map(as_json).collect::<Value>()}),
            )?,
            Format::Text => findings.iter().map(as_text).try_for_each(terminal::print)?,
        }
        match findings
            .iter()
            .find(|finding| finding.health() == Health::Broken)
        {
            Some(broken) => Err(Failure::new(format!(
                "no run can start until `{}` is mended",
                broken.subject
            ))
            .not_started()),
            None => Ok(ExitCode::SUCCESS),
        }
    }
}

fn as_json(finding: &Finding) -> Value {
    let health = crate::json::name(finding.health().as_str_name(), "HEALTH_");
    json!({"subject": finding.subject, "health": health, "detail": finding.detail, "hint": finding.hint})
}

fn as_text(finding: &Finding) -> String {
    let mark = match finding.health() {
        Health::Good => style("ok").green(),
        Health::Limited => style("warn").yellow(),
        Health::Broken | Health::Unspecified => style("FAIL").red(),
    };
    let hint = finding
        .hint
        .as_ref()
        .map(|hint| format!("\n  hint: {hint}"))
        .unwrap_or_default();
    let text = inert(&(finding.detail.clone() + &hint)).replace('\n', &format!("\n{:13}", ""));
    format!("{mark:<5} {:<8} {text}", finding.subject)
}
