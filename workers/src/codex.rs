//! Codex, in exec mode.

use proctor_sandbox::workspace::Command;
use serde_json::Value;

use crate::gateway::Provider;
use crate::{Activity, Assignment, items, text};

pub(crate) const PROGRAM: &str = "codex";
const ARGUMENTS: &[&str] = &[
    PROGRAM,
    "exec",
    "--json",
    // Its own sandbox stays off inside Proctor's.
    "--dangerously-bypass-approvals-and-sandbox",
    "--ignore-rules",
];
const SETTINGS: &[&str] = &[
    // The built-in provider first spends seconds trying WebSockets.
    "model_provider='proctor'",
    "model_providers.proctor.name='proctor'",
    "model_providers.proctor.wire_api='responses'",
    "model_providers.proctor.supports_websockets=false",
    "model_providers.proctor.env_key='OPENAI_API_KEY'",
    "check_for_update_on_startup=false",
    "web_search='disabled'",
    "analytics.enabled=false",
    "features.plugins=false",
    "features.apps=false",
    "features.unbounded_connection_retries=false",
];

pub(crate) fn command(
    Assignment {
        brief,
        model,
        guidance,
    }: Assignment<'_>,
) -> Command {
    let computed = [
        (
            "model_providers.proctor.base_url",
            &*Provider::OpenAi.gateway_url(),
        ),
        ("developer_instructions", brief.role.instructions),
    ]
    .map(|(key, value)| format!("{key}={}", toml::Value::from(value)));
    let settings = SETTINGS.iter().map(ToString::to_string).chain(computed);
    let mut argv: Vec<_> = ARGUMENTS.iter().map(ToString::to_string).collect();
    argv.extend(settings.map(|setting| format!("--config={setting}")));
    argv.extend(model.map(|model| format!("--model={model}")));
    argv.push("-".into());
    Command {
        argv,
        stdin: brief.prompt(guidance),
        ..Command::default()
    }
}

pub(crate) fn read(event: &Value) -> Vec<Activity> {
    let item = &event["item"];
    let activity = match (event["type"].as_str(), item["type"].as_str()) {
        (Some("item.started"), Some("command_execution")) => {
            Activity::ToolCall(format!("shell {}", text(&item["command"])))
        }
        (Some("item.started"), Some("mcp_tool_call")) => {
            Activity::ToolCall(format!("{} {}", text(&item["tool"]), item["arguments"]))
        }
        (Some("item.completed"), Some("command_execution")) => {
            Activity::ToolResult(text(&item["aggregated_output"]))
        }
        (Some("item.completed"), Some("mcp_tool_call")) => {
            Activity::ToolResult(text(&item["result"]))
        }
        (Some("item.completed"), Some("file_change")) => {
            let paths: Vec<_> = items(&item["changes"])
                .map(|change| text(&change["path"]))
                .collect();
            Activity::ToolCall(format!("edit {}", paths.join(" ")))
        }
        (Some("item.completed"), Some("agent_message")) => Activity::Message(text(&item["text"])),
        (Some("item.completed"), Some("error")) => Activity::Output(text(&item["message"])),
        // Also sent for errors that it retries, so only a failed turn is a failure.
        (Some("error"), _) => Activity::Output(text(&event["message"])),
        (Some("turn.failed"), _) => Activity::Failure(text(&event["error"]["message"])),
        _ => return Vec::new(),
    };
    vec![activity]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_failed_turn_is_a_failure() {
        assert_eq!(
            read(&json!({"type": "error", "message": "Retrying"})),
            [Activity::Output("Retrying".into())]
        );
        let failed = json!({"type": "turn.failed", "error": {"message": "No."}});
        assert_eq!(read(&failed), [Activity::Failure("No.".into())]);
    }
}
