//! What an agent asks the supervisor to do for it.

use proctor_testkit::{FIX, KEY, Model, call};
use serde_json::{Value, json};

use crate::blackboard::ask_and_wait;
use crate::sample;

fn request(capability: &str, value: &str) -> Value {
    json!({"kind": "capability_request", "body": "I need it", "capability": capability, "value": value})
}

#[test]
fn a_wider_glob_is_asked_for_by_default_and_the_human_decides() {
    let world = sample();
    let script = ask_and_wait(request("owns", "answer")) + FIX;
    let start = || {
        world
            .run_with(&script, &["--owns=docs/**", "--attempts=1"])
            .exits(3)
            .because("capability_request")
    };
    start().says("asks for owns answer");
    world
        .proctor(&["reject", "1", "--note=Not yours", "--json"])
        .exits(1)
        .because("outside_owns");
    world.proctor(&["logs", "1"]).says("denied: Not yours");
    start();
    world.proctor(&["approve", "2"]).exits(0).says("granted");
}

#[test]
fn policy_is_the_users_and_bounds_a_budget() {
    let world = sample();
    world.write(
        "state/config.toml",
        "[policy]\nallow = ['budget:15', 'owns', 'agent', 'package']\ndeny = ['budget:15', 'owns:docs/*', 'package:evil']",
    );
    let script = [
        request("budget", "4"),
        request("agent", "2"),
        request("budget", "4"),
        request("package", "npm:Evil@1"),
        request("owns", "docs/a"),
    ]
    .map(|request| call("post", request))
    .concat();
    assert_eq!(
        world
            .run(&format!(
                "{FIX}; [ \"$PROCTOR_GOAL\" != Help ] || exit 0\n{}{script}",
                call("task_create", json!({"title": "Help"}))
            ))
            .exits(0)
            .task()["budget"]["usd"],
        7.0
    );
    world
        .proctor(&["logs", "1"])
        .says("policy denies budget 4")
        .says("policy denies owns docs/a")
        .says("policy denies package");
    world
        .run_with(
            &(call("post", request("owns", "**")) + FIX),
            &["--owns=answer"],
        )
        .exits(3)
        .because("capability_request");

    world.commit(&[(
        "proctor.toml",
        "verify = 'true'\n[policy]\nallow = ['host']",
    )]);
    world.run(FIX).exits(2).says("policy");
}

#[test]
fn a_host_is_out_of_reach_until_it_is_granted() {
    let (world, server) = (sample().with_probe(), Model::start([]));
    world.write(
        "state/config.toml",
        "[policy]\nallow = ['host:127.0.0.1:*']",
    );
    let fetch = format!("probe tunnel 127.0.0.1:61080 {}", server.address);
    let script = format!(
        "{fetch} > before || true\n{}{fetch} > after; {FIX}",
        call("post", request("host", &server.address.to_string()))
    );
    let branch = world.run(&script).exits(0).branch();
    assert_eq!(
        world.sh(&format!(
            "for file in before after; do git show {branch}:$file | head -n 1 | cut -d' ' -f2; done"
        )),
        "403\n200"
    );
}

#[test]
fn a_package_is_added_by_the_supervisor_and_lands_with_the_work() {
    let world = sample();
    world.write("bin/npm", "#!/bin/sh\necho \"$3\" >> package-lock.json");
    world.write(
        "state/config.toml",
        "[policy]\nallow = ['package:npm:left-*']",
    );
    let asks = [
        request("package", "npm:left-pad; id"),
        request("package", "npm:left-pad"),
    ]
    .map(|request| call("post", request))
    .concat();
    let branch = world.run(&format!("if test -e package-lock.json; then test -e begun; {FIX}; else touch begun\n{asks}sleep 1000; fi")).exits(0).branch();
    assert_eq!(
        world.sh(&format!("git show {branch}:package-lock.json")),
        "left-pad"
    );
    world.proctor(&["logs", "1"]).says("one package's name");
}

#[test]
fn another_agent_works_on_a_subtask_with_a_share_of_the_budget() {
    let world = sample();
    world.write("state/config.toml", "[policy]\nallow = ['agent']");
    let delegate =
        call("task_create", json!({"title": "Help"})) + &call("post", request("agent", "2"));
    let run = world
        .run(&format!(
            "{FIX}; if [ \"$PROCTOR_GOAL\" != Help ]; then\n{delegate}fi"
        ))
        .exits(0);
    let helper = world.proctor(&["wait", "2", "--json"]).exits(0);
    assert_eq!(
        [run, helper].map(|own| own.task()["budget"]["usd"].take()),
        [5.0, 5.0]
    );
}

const SERVER: &str = r#"#!/bin/sh
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"search","inputSchema":{}},{"name":"wipe","inputSchema":{}}]}' ;;
    *tools/call*) echo "$line" >> calls; result='{"content":[{"type":"text","text":"found with '$SECRET' '$(printf %0100000d 0)'"}]}' ;;
    *) [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":-32601,"message":"no"}}'; continue ;;
    esac
    echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done"#;

#[test]
fn an_outside_tool_is_denied_by_default_and_its_result_is_bounded_redacted_and_logged() {
    let mut world = sample();
    world.set("WIKI", KEY);
    world.write("bin/wiki", SERVER);
    world.write("state/config.toml", "[mcp.wiki]\ncommand = 'wiki'\nenv.SECRET = { env = 'WIKI' }\nallow.external = ['search']\nask.implementer = ['search']");
    let mut ann = world.agent("ann");
    for tool in ["wiki/wipe", "other/search"] {
        ann.is_refused("post", request("tool", tool), "policy denies");
    }
    let tools = ann.call("post", request("tool", "wiki"))["answer"].to_string();
    assert!(
        tools.contains("search") && !tools.contains("wipe"),
        "{tools}"
    );
    let mut search = request("tool", "wiki/search");
    search["arguments"] = json!({"q": "needle"});
    let answer = ann.call("post", search.clone())["answer"].to_string();
    assert!(
        answer.starts_with("\"found with [redacted] 000")
            && answer.ends_with("[cut off at 32 KiB]\"")
    );
    world
        .proctor(&["task", "log"])
        .says("found with [redacted]")
        .says("needle")
        .never_says(KEY);

    world
        .run(&(ask_and_wait(search) + FIX))
        .exits(3)
        .says("needle");
    assert_eq!(world.sh("grep -c needle ~/calls"), "1");
    world.proctor(&["approve", "1"]).exits(0).never_says(KEY);
    assert_eq!(world.sh("grep -c needle ~/calls"), "2");
}
