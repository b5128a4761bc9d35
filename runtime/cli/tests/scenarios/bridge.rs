//! `proctor mcp` as a client meets it, and requests that are too large or malformed.

use serde_json::json;

use crate::sample;

#[test]
fn there_are_ten_small_flat_tools_and_prompts() {
    let world = sample();
    let mut ann = world.agent("ann");
    let hello = ann.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}));
    assert_eq!(
        (&hello["protocolVersion"], &hello["serverInfo"]["name"]),
        (&json!("2025-06-18"), &json!("proctor"))
    );
    let tools = ann.ask("tools/list", json!({}))["tools"].take();
    assert!(
        tools.to_string().len() < 6000 && !tools.to_string().contains("Of\""),
        "{}",
        tools.to_string().len()
    );
    assert_eq!(tools.as_array().unwrap().len(), 10);
    for tool in tools.as_array().unwrap() {
        let _ = ann.try_call(tool["name"].as_str().unwrap(), json!({}));
    }
    for prompt in ann.ask("prompts/list", json!({}))["prompts"]
        .as_array()
        .unwrap()
    {
        let given = json!({"name": prompt["name"], "arguments": {prompt["arguments"][0]["name"].as_str().unwrap(): "needle"}});
        assert!(
            ann.ask("prompts/get", given)["messages"]
                .to_string()
                .contains("needle")
        );
    }
    ann.leave();
    world
        .proctor(&["mcp", "--name=supervisor"])
        .exits(2)
        .says("another name");
}

#[test]
fn arguments_are_taken_as_models_write_them() {
    let world = sample();
    let mut ann = world.agent("ann");
    ann.call(
        "task_create",
        json!({"title": 404, "labels": "bug", "priority": "3", "parent": null, "kind": ""}),
    );
    ann.call("task_create", json!({"title": "T", "labels": "[\"a\", \"b\"]", "depends_on": 1, "priority": 2.0, "parent": ""}));
    assert_eq!(
        ann.list(
            json!({"ready": "false", "limit": "5", "query": ""}),
            "labels"
        ),
        json!([["a", "b"], ["bug"]])
    );
    assert_eq!(
        ann.call("task_get", json!({"task_id": "#2"}))["prerequisites"],
        json!({"1": "open"})
    );
    ann.is_refused(
        "task_get",
        json!({"id": "two"}),
        "`id`: `two` is not a task's number",
    );
}

#[test]
fn calls_that_are_sent_together_take_effect_in_order_and_all_are_answered() {
    let world = sample();
    let line = |id, tool, arguments| {
        format!(
            "{}\r\n",
            json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
        )
    };
    let calls = (1..=20).flat_map(|id| {
        [
            line(id, "task_create", json!({"title": "T", "kind": "note"})),
            line(-id, "task_claim", json!({"id": id})),
        ]
    });
    world.write("home/calls", calls.collect::<String>().trim_end());
    assert_eq!(
        world.sh("proctor mcp < ../calls | grep -c '\"isError\":false'"),
        "40"
    );
}

#[test]
fn an_oversized_or_malformed_request_is_refused_by_name_and_changes_nothing() {
    let mut world = sample();
    let port = world.listen(&[]);
    world.set("PROCTOR_TOKEN", &port.token);
    let (long, huge) = ("x".repeat(70_000), "x".repeat(9 << 20));
    for mut agent in [
        world.agent("ann"),
        world.agent_with(&["--server", &port.url]),
    ] {
        agent.is_refused("task_create", json!({"title": long}), "the limit is 1000");
        agent.is_refused(
            "task_create",
            json!({"title": "T", "description": long}),
            "the limit is 65536",
        );
        agent.is_refused(
            "task_create",
            json!({"title": "T", "labels": vec!["a"; 201]}),
            "the limit is 200",
        );
        agent.is_refused("task_create", json!({"title": ["T"]}), "`title`");
        agent.is_refused("post", json!({"body": long}), "the limit is 65536");
        agent.is_refused(
            "artifact",
            json!({"task": 1, "name": "a", "content": huge[..6 << 20]}),
            "the limit is 5242880",
        );
        let call = r#""jsonrpc": "2.0", "method": "tools/call""#;
        for (line, id, why) in [
            (
                format!(r#"{{"id": 7, {call}, "params": {{"id": 1, "a": "{huge}"}}}}"#),
                json!(7),
                "8 MiB",
            ),
            (
                format!(r#"{{{call}, "params": {{"id": 1, "a": "{huge}"}}, "id": "z"}}"#),
                json!("z"),
                "8 MiB",
            ),
            (
                format!(
                    r#"{{"id": 7, {call}, "params": {{"a": {}{}}}}}"#,
                    "[".repeat(9999),
                    "]".repeat(9999)
                ),
                json!(7),
                "128 levels",
            ),
            (
                format!(r#"{{"id": 7, {call}, "params": 5}}"#),
                json!(7),
                "not a JSON-RPC",
            ),
            (
                format!(r#"{{"id": 7, {call}, "params": {{"name": "post", "arguments": 5}}}}"#),
                json!(7),
                "",
            ),
            (format!(r#"{{"id": 7, {call}}}"#), json!(7), ""),
            ("{\"id\": ".into(), json!(null), "not JSON"),
            ("[]".into(), json!(null), "not a JSON-RPC"),
        ] {
            agent.send_line(&line);
            let reply = agent.reply();
            assert!(
                reply["id"] == id
                    && reply["error"]["message"]
                        .as_str()
                        .is_some_and(|own| own.contains(why)),
                "{line:.80}: {reply}"
            );
        }
        assert_eq!(agent.list(json!({}), "id"), json!([]));
    }
    assert_eq!(world.sh("proctor task log"), "");
}

#[test]
fn outside_a_repository_each_call_says_so() {
    let world = sample();
    world
        .agent_with(&["--dir=/"])
        .is_refused("task_list", json!({}), "git repository");
}
