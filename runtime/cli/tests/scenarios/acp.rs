//! Agents that speak the Agent Client Protocol.

use proctor_testkit::{FIX, KEY, Model, Reply, SAMPLE};
use serde_json::json;

use crate::{sample, with_tools};

/// The lines that the manual gives, without their heading.
fn from_the_manual() -> &'static str {
    let manual = include_str!("../../../../docs/workers.md");
    let start = manual.find("[workers.opencode]").unwrap();
    manual[start..].split("```").next().unwrap()
}

#[test]
#[ignore = "needs OpenCode; .ci/interop runs it"]
fn opencode_lands_a_fix_through_the_gateway_and_the_bridge() {
    let mut world = with_tools(SAMPLE);
    let script = [
        Reply::Tool(
            "bash",
            json!({"command": format!("env; {FIX}"), "description": "Fix it"}),
        ),
        Reply::Tool("proctor_post", json!({"kind": "risk", "body": "Over ACP"})),
        Reply::Text("It is 42 now."),
    ];
    let model = Model::start([]).with_part(&["proctor_post"], script);
    model.serve(&mut world);
    world.write("state/config.toml", from_the_manual());
    let task = world
        .proctor(&["run", "Fix the answer", "--worker=opencode", "--json"])
        .exits(0)
        .task();
    assert_eq!(
        json!([task["attempts"][0]["claim"], task["spend"]["tokens"]]),
        json!(["It is 42 now.", model.bill(0.0, 0.0, 0.0)["tokens"]])
    );
    assert!(
        world
            .agent("reader")
            .call("read", json!({"task": "1"}))
            .to_string()
            .contains("Over ACP")
    );
    world
        .proctor(&["logs", "1"])
        .says("PROCTOR_ROLE")
        .never_says(KEY);
}

#[test]
fn an_agent_that_fails_or_is_none_says_why() {
    let world = sample();
    let refusing = r#"answer() { read -r line; echo "{\"jsonrpc\":\"2.0\",$(echo "$line" | grep -o '"id":[^,]*'),\"result\":$1}"; }
        answer '{"protocolVersion":1}'; answer '{"sessionId":"s"}'; answer '{"stopReason":"refusal"}'; cat"#;
    for (agent, why) in [(refusing, "refusal"), ("no-such-agent", "no-such-agent")] {
        world.write(
            "state/config.toml",
            &format!("[workers.own]\nacp = '''{agent}'''"),
        );
        world
            .proctor(&["run", "Fix", "--worker=own", "--attempts=1", "--json"])
            .exits(1)
            .because("worker_failed")
            .says(why);
    }
    world.write(
        "state/config.toml",
        "[workers.own]\nacp = 'a'\ncommand = 'b'",
    );
    world
        .proctor(&["run", "Fix", "--worker=own"])
        .exits(2)
        .says("both `command` and `acp`");
}
