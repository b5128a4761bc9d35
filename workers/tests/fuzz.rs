//! An agent's stream of events is its own text.

use proctor_sandbox::confine::Stream;
use proctor_testkit::mutations;
use proctor_workers::{Activity, Adapter};

const EVENTS: [&str; 7] = [
    r#"{"type":"assistant","message":{"id":"m","model":"c","content":[{"type":"tool_use","name":"Bash","input":{"command":"ls"}}],"usage":{"input_tokens":5,"output_tokens":7}}}"#,
    r#"{"type":"user","message":{"content":[{"type":"tool_result","content":[{"type":"text","text":"a"}]}]}}"#,
    r#"{"type":"result","is_error":true,"result":"no","modelUsage":{"c":{"inputTokens":5,"outputTokens":7}}}"#,
    r#"{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":1}}"#,
    r#"{"type":"item.completed","item":{"type":"file_change","changes":[{"path":"a"}],"status":"completed"}}"#,
    r#"{"type":"turn.completed","usage":{"input_tokens":9,"cached_input_tokens":3,"output_tokens":2}}"#,
    r#"{"said":"Done"}"#,
];

#[test]
fn any_line_can_be_read_and_one_that_is_no_event_is_kept_as_output() {
    for line in mutations(&EVENTS) {
        for adapter in [Adapter::Claude, Adapter::Codex, Adapter::Acp(String::new())] {
            let activities = adapter.read(Stream::Stdout, &line);
            let is_json = serde_json::from_str::<serde_json::Value>(&line).is_ok();
            assert!(
                is_json || activities == [Activity::Output(line.clone())],
                "{line:?}"
            );
        }
    }
}
