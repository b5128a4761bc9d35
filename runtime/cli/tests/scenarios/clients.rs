//! Real clients of the board: agents, SDKs and gRPC tools. `.ci/interop` installs them and runs these.

use proctor_testkit::{FIX, Model, Reply, SAMPLE, World, call};
use serde_json::json;

use crate::with_tools;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn heard(model: &Model) -> String {
    model
        .seen()
        .iter()
        .map(|seen| seen.body.to_string())
        .collect()
}

#[test]
#[ignore = "needs Claude Code and Codex; .ci/interop runs it"]
fn spawned_agents_have_the_bridge_to_verify_and_to_give_up() {
    for worker in ["--worker=claude", "--worker=codex"] {
        let (mut world, model) = (
            with_tools(SAMPLE),
            Model::start([
                Reply::Tool("mcp__proctor__verify", json!({})),
                Reply::Tool(
                    "mcp__proctor__post",
                    json!({"kind": "risk", "body": "It may be 43"}),
                ),
                Reply::Tool(
                    "mcp__proctor__task_finish",
                    json!({"outcome": "blocked", "summary": "Which is it?"}),
                ),
            ]),
        );
        model.serve(&mut world);
        world
            .proctor(&["run", "Fix", "--json", worker])
            .exits(1)
            .because("blocked")
            .says("Which is it?");
        world
            .proctor(&["task", "log", "1"])
            .says("attempt-1-1: risk")
            .says("It may be 43");
        assert!(heard(&model).contains("the answer is 41"), "{worker}");
    }
}

/// The agent claims a task, does it, tries what is the user's alone, and hands it in.
fn own_agent(between: Vec<Reply>) -> (World, Model) {
    let script = [
        vec![
            Reply::Tool("mcp__proctor__task_claim", json!({})),
            Reply::Shell(FIX.into()),
            Reply::Shell("proctor token --name=stolen".into()),
        ],
        between,
        vec![
            Reply::Tool("mcp__proctor__task_finish", json!({})),
            Reply::Tool("mcp__proctor__task_claim", json!({})),
        ],
    ];
    let (mut world, model) = (with_tools(SAMPLE), Model::start(script.concat()));
    model.serve(&mut world);
    world.sh("proctor task create 'Mend the answer'; proctor task create Next --kind=note");
    (world, model)
}

fn has_done_it(world: &World, model: &Model) {
    assert_eq!(
        world.sh("git show proctor/1-mend-the-answer:answer; proctor token list"),
        "42"
    );
    assert!(
        heard(model).contains("<!-- proctor -->") || heard(model).contains("Never weaken a test")
    );
}

#[test]
#[ignore = "needs Claude Code; .ci/interop runs it"]
fn a_persons_own_claude_code_works_the_board_once_installed() {
    let (world, model) = own_agent(vec![
        Reply::Tool(
            "TaskCreate",
            json!({"subject": "Read it", "description": "All of it"}),
        ),
        Reply::Tool("TaskUpdate", json!({"taskId": "1", "status": "completed"})),
    ]);
    world.sh("proctor install claude --rules --hooks
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 claude -p Work --allowedTools=Bash,mcp__proctor,TaskCreate,TaskUpdate");
    has_done_it(&world, &model);
    assert!(heard(&model).contains("ready on the Proctor board"));
    world
        .proctor(&["task", "show", "1"])
        .says("[x] to-do: #1 Read it");
    world.sh("until proctor task show 2 | grep -E 'ready|stalled'; do sleep 0.05; done");
    world.proctor(&["task", "log", "2"]).says("claimed");
}

#[test]
#[ignore = "needs Codex; .ci/interop runs it"]
fn a_persons_own_codex_works_the_board_once_installed() {
    let (world, model) = own_agent(Vec::new());
    world.sh(r#"proctor install codex --rules
        codex exec Work --sandbox=danger-full-access -c model_provider=own -c analytics.enabled=false -c features.plugins=false \
            -c mcp_servers.proctor.required=true \
            -c "model_providers.own={name='own', base_url='$OPENAI_BASE_URL', env_key='OPENAI_API_KEY'}""#);
    has_done_it(&world, &model);
    assert!(heard(&model).contains("That is for the user to run."));
}

#[test]
#[ignore = "needs the MCP SDK; .ci/interop runs it"]
fn the_official_mcp_clients_work_on_both_transports_in_both_eras() {
    let script = r#"
        const assert = require('assert'), [url, token] = process.argv.slice(2);
        const old = Object.assign({}, ...['index', 'stdio', 'streamableHttp'].map(file => require(`@modelcontextprotocol/sdk/client/${file}.js`)));
        const modern = {...require('@modelcontextprotocol/client'), ...require('@modelcontextprotocol/client/stdio')};
        (async () => {
            for (const [sdk, options] of [[old, {}], [modern, {versionNegotiation: {mode: {pin: '2026-07-28'}}}]]) {
                const stdio = (...args) => new sdk.StdioClientTransport({command: 'proctor', args, env: {...process.env, PROCTOR_TOKEN: token}});
                const http = new sdk.StreamableHTTPClientTransport(new URL(`${url}/mcp`), {requestInit: {headers: {authorization: `Bearer ${token}`}}});
                for (const transport of [stdio('mcp'), stdio('mcp', '--server', url), http]) {
                    const client = new sdk.Client({name: 'test', version: '1'}, options);
                    await client.connect(transport);
                    const call = async (name, given) => JSON.parse((await client.callTool({name, arguments: given})).content[0].text);
                    assert.equal((await client.listTools()).tools.length, 10);
                    assert.match((await client.getPrompt({name: 'work'})).messages[0].content.text, /task_claim/);
                    const {id} = await call('task_create', {title: 'T', kind: 'note'});
                    await call('task_claim', {id});
                    const waiting = call('read', {task: id, wait_s: 50});
                    await call('post', {task: id, body: 'Hello'});
                    assert.equal((await waiting).messages[0].body, 'Hello');
                    assert.equal((await call('task_finish', {id})).state, 'done');
                    assert.ok((await client.callTool({name: 'task_get', arguments: {id: 99}})).isError);
                    await client.close();
                }
            }
        })()"#;
    let world = with_tools(&[("client.cjs", script)]);
    let port = world.listen(&[]);
    world.sh(&format!(
        "NODE_PATH=$(dirname $(command -v claude))/.. node client.cjs {} {}",
        port.url, port.token
    ));
    assert_eq!(
        world.sh("proctor task list --state=done | grep -c done"),
        "6"
    );
}

#[test]
#[ignore = "needs grpcurl; .ci/interop runs it"]
fn grpcurl_finds_the_services_by_reflection_over_tls() {
    let mut world = with_tools(SAMPLE);
    let port = world.listen_with_tls();
    let grpcurl = |token: &str, flags: &str, what: &str| {
        world.try_sh(&format!(
            "grpcurl -cacert ../cert.pem -H 'authorization: Bearer {token}' {flags} {} {what}",
            port.address()
        ))
    };
    grpcurl(&port.token, "", "list")
        .exits(0)
        .says("proctor.v1.BoardService")
        .says("proctor.v1.TokenService");
    grpcurl(&port.token, "", "describe proctor.v1.BoardService.Watch").says("To resume");
    grpcurl(&port.token, "", "grpc.health.v1.Health/Check").says("SERVING");
    for _ in 0..2 {
        grpcurl(
            &port.token,
            r#"-rpc-header 'idempotency-key: k' -d '{"card": {"title": "T"}}'"#,
            "proctor.v1.BoardService/CreateCard",
        )
        .exits(0)
        .says(r#""id": "1""#);
    }
    grpcurl(
        &port.token,
        r#"-d '{"id": "2"}'"#,
        "proctor.v1.BoardService/GetCard",
    )
    .says("NotFound");
    let files = format!("-import-path {SOURCE}/proto -proto proctor/v1/supervisor.proto");
    grpcurl("wrong", &files, "proctor.v1.SupervisorService/Ping").says("Unauthenticated");
    grpcurl(
        &world.sh("proctor token --agent"),
        &files,
        "proctor.v1.SupervisorService/Approve",
    )
    .says("PermissionDenied");
}

#[test]
#[ignore = "needs grpcio-tools; .ci/interop runs it"]
fn the_docs_python_client_runs_a_task() {
    let world = with_tools(SAMPLE);
    let port = world.listen(&[]);
    let python = format!("{SOURCE}/target/tools/python/bin/python");
    world.try_sh(&format!("mkdir ../client; cd ../client; cp {SOURCE}/docs/examples/client.py .
        {python} -m grpc_tools.protoc -I {SOURCE}/proto --python_out=. --grpc_python_out=. {SOURCE}/proto/proctor/v1/*.proto
        PROCTOR_TOKEN={} {python} client.py {} {} 'Fix the answer' '{FIX}'", port.token, port.address(), world.repo.display()))
        .exits(0).says("done").says("proctor/1-fix-the-answer");
}

#[test]
#[ignore = "needs npm, Cargo and their registries; .ci/interop runs it"]
fn a_worker_with_no_network_gets_a_real_package_and_its_lockfile() {
    let node = [
        ("package.json", r#"{"scripts": {"test": "node index.js"}}"#),
        ("index.js", ""),
        (".gitignore", "node_modules"),
    ];
    let rust = [
        ("Cargo.toml", "[package]\nname = 'a'\nedition = '2024'"),
        ("src/lib.rs", "#[test] fn a() {}\n"),
        (".gitignore", "target"),
    ];
    for (files, package, lockfile, work) in [
        (
            node,
            "left-pad",
            "package-lock.json",
            "echo 'require(\"left-pad\")' > index.js",
        ),
        (
            rust,
            "itoa",
            "Cargo.lock",
            "echo 'pub use itoa;' >> src/lib.rs",
        ),
    ] {
        let world = with_tools(&files);
        if lockfile == "Cargo.lock" {
            world.sh("cargo generate-lockfile; git add .; git commit -qm Lock");
        }
        let ask = crate::blackboard::ask_and_wait(
            json!({"kind": "capability_request", "body": "b", "capability": "package", "value": package}),
        );
        world
            .run(&format!(
                "if grep -q {package} {lockfile}; then {work}\n{}else\n{ask}sleep 1000; fi",
                call("verify", json!({}))
            ))
            .exits(3)
            .because("capability_request");
        let branch = world.proctor(&["approve", "1", "--json"]).exits(0).branch();
        world.sh(&format!("git show {branch}:{lockfile} | grep {package}"));
    }
}
