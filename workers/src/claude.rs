//! Claude Code, in print mode.

use proctor_sandbox::workspace::Command;
use serde_json::Value;

use crate::{Activity, Assignment, items, text};

pub(crate) const PROGRAM: &str = "claude";
const ARGUMENTS: &[&str] = &[
    PROGRAM,
    "--print",
    "--output-format=stream-json",
    "--verbose",
    // The sandbox is the permission system.
    "--dangerously-skip-permissions",
    // Otherwise it runs the repository's hooks and MCP servers.
    "--setting-sources",
    "",
    "--strict-mcp-config",
    "--disallowedTools=WebSearch,WebFetch",
];
/// The argument that says most about a tool call, by its usual names.
const SUBJECTS: [&str; 4] = ["command", "file_path", "pattern", "description"];

pub(crate) fn command(
    Assignment {
        brief,
        model,
        guidance,
    }: Assignment<'_>,
) -> Command {
    let mut argv: Vec<_> = ARGUMENTS.iter().map(ToString::to_string).collect();
    argv.push(format!(
        "--append-system-prompt={}",
        brief.role.instructions
    ));
    argv.extend(model.map(|model| format!("--model={model}")));
    let env = [(
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into(),
        "1".into(),
    )]
    .into();
    Command {
        argv,
        env,
        stdin: brief.prompt(guidance),
        ..Command::default()
    }
}

pub(crate) fn read(event: &Value) -> Vec<Activity> {
    match event["type"].as_str() {
        Some("assistant" | "user") => items(&event["message"]["content"])
            .filter_map(block)
            .collect(),
        Some("system") if event["subtype"] == "api_retry" => {
            vec![Activity::Output(format!(
                "retrying a model call: {}",
                text(&event["error"])
            ))]
        }
        // Its subtype may still say "success".
        Some("result") if event["is_error"] == true => {
            let why = [&event["result"], &event["errors"][0], &event["subtype"]]
                .into_iter()
                .find_map(Value::as_str);
            vec![Activity::Failure(
                why.unwrap_or("an unnamed error").to_owned(),
            )]
        }
        _ => Vec::new(),
    }
}

fn block(block: &Value) -> Option<Activity> {
    Some(match block["type"].as_str()? {
        "text" => Activity::Message(text(&block["text"])),
        "tool_use" => {
            let (name, input) = (text(&block["name"]), &block["input"]);
            Activity::ToolCall(match SUBJECTS.iter().find_map(|key| input[key].as_str()) {
                Some(command) if name == "Bash" => format!("{name} {command}"),
                Some(subject) => format!("{name} {subject}\n{input}"),
                None => format!("{name} {input}"),
            })
        }
        "tool_result" => Activity::ToolResult(match &block["content"] {
            Value::Array(parts) => parts.iter().map(|part| text(&part["text"])).collect(),
            content => text(content),
        }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_result_is_a_failure_whatever_its_subtype() {
        let result = |is_error| json!({"type": "result", "subtype": "success", "is_error": is_error, "result": "No."});
        assert_eq!(read(&result(true)), [Activity::Failure("No.".into())]);
        assert_eq!(read(&result(false)), []);
    }
}
