//! Traces, metrics and logs, and what the terminal shows of time.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use proctor_testkit::{Collector, FIX, KEY, Model, Reply, SAMPLE, World, call};
use serde_json::{Value, json};

use crate::{FIX_AND_HANG, sample, with_tools};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";
const AGENT: &str = "task > attempt > invoke_agent implementer";
const GOAL: &str = "Fix the confidential answer";

/// The first attempt fails its checks, and the second passes.
fn repair(world: &mut World, flags: &[&str]) {
    let is_native = flags.contains(&"--worker=native");
    let shell = |command: &str| {
        if is_native {
            Reply::Tool("shell", json!({"command": command}))
        } else {
            Reply::Shell(command.into())
        }
    };
    let model = Model::start([
        shell("echo 7 > answer # hush"),
        Reply::Text("Done."),
        shell(FIX),
    ]);
    model.serve(world);
    world.proctor(&[&["run", GOAL], flags].concat()).exits(0);
}

#[track_caller]
fn has_paths(collector: &Collector, wanted: &[&str]) {
    let paths = collector.paths();
    for path in wanted {
        assert!(
            paths.iter().any(|own| own == path),
            "no {path} in {paths:#?}"
        );
    }
    assert!(
        paths.iter().all(|path| path.starts_with("task")),
        "some have lost their parents: {paths:#?}"
    );
    let spans = collector.spans();
    assert_eq!(
        BTreeSet::from_iter(spans.iter().map(|span| &span.id)).len(),
        spans.len(),
        "an id comes twice"
    );
}

#[test]
fn a_task_is_one_trace_under_its_callers_over_both_protocols_and_holds_no_content() {
    for protocol in ["grpc", "http/protobuf"] {
        let mut world = sample();
        let collector = Collector::serve(&mut world, protocol);
        world.set("TRACEPARENT", format!("00-{TRACE}-{CALLER}-01"));
        world.set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue");
        repair(
            &mut world,
            &[
                "--worker=native",
                "--model=claude-sonnet-5-5",
                "--into=next",
            ],
        );
        world.sh("proctor land 1; proctor stop");

        has_paths(
            &collector,
            &[
                "task > queued",
                &format!("{AGENT} > chat claude-sonnet-5-5"),
                &format!("{AGENT} > execute_tool shell"),
                "task > attempt > verify > judge > run_checks",
                "task > attempt > integrate > merge_batch",
                "task > land",
            ],
        );
        let spans = collector.spans();
        let named =
            |name: &'static str| spans.iter().filter(move |span| span.name.starts_with(name));
        assert!(spans.iter().all(|span| span.trace == TRACE));
        assert_eq!(
            Vec::from_iter(named("task").map(|span| &*span.parent)),
            [CALLER]
        );
        assert_eq!(
            Vec::from_iter(
                named("attempt").map(|span| span.attributes.get("error.type").map(String::as_str))
            ),
            [Some("tests_failed"), None]
        );
        assert_eq!(named("chat").count(), 4);
        let chat = &named("chat").next().unwrap().attributes;
        for (name, value) in [
            ("operation.name", "chat"),
            ("provider.name", "anthropic"),
            ("usage.input_tokens", "21000"),
            ("usage.cache_read.input_tokens", "20000"),
            ("usage.output_tokens", "300"),
        ] {
            assert_eq!(chat[&format!("gen_ai.{name}")], value);
        }
        for signal in [
            "gen_ai.client.token.usage",
            "proctor.spend.usd",
            "proctor.tasks",
            &format!("{TRACE} task 1 is done"),
        ] {
            assert!(
                collector.signals().iter().any(|own| own == signal),
                "no {signal} in {:#?}",
                collector.signals()
            );
        }
        let everything = collector.everything();
        assert!(everything.contains("blue"));
        assert!(
            ["confidential", "hush", KEY]
                .iter()
                .all(|text| !everything.contains(text))
        );
    }
}

#[test]
fn content_comes_when_it_is_asked_for_and_the_collectors_secret_stays_outside() {
    let mut world = sample();
    let collector = Collector::serve(&mut world, "http/protobuf");
    world.set("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    world.set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue");
    repair(&mut world, &["--worker=native"]);
    world
        .run("env; cat /proc/*/environ | tr '\\0' '\\n'; false")
        .says("TRACEPARENT=00-")
        .never_says("blue");
    world.sh("proctor stop");
    assert!(
        ["confidential", "hush"]
            .iter()
            .all(|text| collector.everything().contains(text))
    );
}

#[test]
fn a_trace_survives_the_supervisors_death() {
    let mut world = sample();
    let collector = Collector::serve(&mut world, "grpc");
    let supervisor = world.start(&["serve"]).until("listening");
    let run = world
        .start_run(
            &format!("[ $PROCTOR_ATTEMPT = 1 ] || {{ {FIX}; exit; }}; {FIX_AND_HANG}"),
            &[],
        )
        .until("| working");
    supervisor.kill();
    run.finish();
    world.sh("proctor wait 1; proctor stop");

    has_paths(&collector, &[AGENT, "task > attempt > integrate"]);
    let spans = collector.spans();
    assert_eq!(
        BTreeSet::from_iter(spans.iter().map(|span| &span.trace)).len(),
        1
    );
    let attempts = spans.iter().filter(|span| span.name == "attempt");
    assert_eq!(
        Vec::from_iter(
            attempts.map(|span| span.attributes.get("proctor.reason").map(String::as_str))
        ),
        [Some("crashed"), None]
    );
}

#[test]
fn each_task_has_its_own_trace_which_its_subtasks_join() {
    let mut world = sample();
    // It is idle, and makes room for one that exports.
    world.sh("proctor status");
    let collector = Collector::serve(&mut world, "grpc");
    let (plan, approve) = (
        call("task_create", json!({"title": "Part", "owns": ["answer"]})),
        call("task_finish", json!({})),
    );
    world.run(FIX).exits(0);
    world.run_with(&format!("case $PROCTOR_ROLE in planner)\n{plan};;\nimplementer) {FIX};;\n*)\n{approve};;\nesac"), &["--team", "--autonomy=full"]).exits(0);
    world.set("TRACEPARENT", format!("00-{TRACE}-{CALLER}-00"));
    world.run(FIX).exits(0);
    world.sh("proctor stop");

    has_paths(
        &collector,
        &[
            "task > attempt > invoke_agent planner",
            "task > subtasks",
            "task > task > attempt > invoke_agent reviewer",
        ],
    );
    let traces = BTreeSet::from_iter(collector.spans().into_iter().map(|span| span.trace));
    assert!(traces.len() == 2 && !traces.contains(TRACE), "{traces:?}");
}

#[test]
fn a_grpc_callers_traceparent_is_continued() {
    let mut world = sample();
    let collector = Collector::serve(&mut world, "grpc");
    let request = json!({"goal": GOAL, "commands": [FIX]});
    assert_eq!(
        world
            .listen(&[])
            .call(
                "SupervisorService/Submit",
                &[&format!("traceparent: 00-{TRACE}-{CALLER}-01")],
                request
            )
            .0,
        200
    );
    world.sh("proctor wait 1; proctor stop");
    assert_eq!(
        BTreeSet::from_iter(collector.spans().into_iter().map(|span| span.trace)),
        [TRACE.to_owned()].into()
    );
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_a_task_nor_a_stop() {
    let (mut world, deaf) = (sample(), TcpListener::bind("127.0.0.1:0").unwrap());
    world.set(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        format!("http://{}", deaf.local_addr().unwrap()),
    );
    // Whatever waited for an export would now wait for a day.
    world.set("OTEL_EXPORTER_OTLP_TIMEOUT", 86_400_000);
    world.set("OTEL_BSP_SCHEDULE_DELAY", 1);
    for protocol in ["grpc", "http/protobuf"] {
        world.set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        world.run(FIX).exits(0);
        world.sh("proctor stop");
    }
}

#[test]
fn metrics_need_a_token_and_no_worker_can_multiply_their_series() {
    let mut world = sample();
    let model = Model::start([]);
    model.serve(&mut world);
    let port = world.listen(&[]);
    for number in 0..40 {
        world
            .proctor(&[
                "run",
                "Look",
                "--detach",
                "--attempts=1",
                "--worker=native",
                &format!("--model=made-up-{number}"),
            ])
            .exits(0);
    }
    world.try_sh("proctor wait $(seq 40)").exits(1);

    let scraper = format!(
        "authorization: Bearer {}",
        world.sh("proctor token --metrics")
    );
    for (request, header, status) in [
        ("GET /readyz", "authorization: none", 200),
        ("GET /metrics", "authorization: none", 401),
        ("GET /", &scraper, 403),
    ] {
        assert_eq!(port.send(request, &[header], "").0, status, "{request}");
    }
    let (_, text) = port.send("GET /metrics", &[&scraper], "");
    assert!(
        text.contains("proctor_tasks{state=\"failed\"} 40\n") && text.contains("model=\"other\""),
        "{text}"
    );
    assert_eq!(
        text.lines()
            .filter(|line| line.starts_with("proctor_spend_usd_total"))
            .count(),
        33
    );
}

#[test]
fn show_has_a_waterfall_and_status_can_be_watched() {
    let mut world = sample();
    repair(&mut world, &["--worker=native"]);
    let shown = world.sh("proctor show 1");
    let row = |label| {
        shown
            .lines()
            .find(|line| line.contains(label))
            .unwrap_or_else(|| panic!("{shown}"))
    };
    assert!(
        row("attempt 1 implement").contains('$')
            && row("attempt 1 verify").ends_with("tests_failed")
            && row("attempt 2 integrate").contains('█')
    );
    let timeline = world.proctor(&["show", "1", "--json"]).task()["timeline"].take();
    let stages = Vec::from_iter(
        timeline
            .as_array()
            .unwrap()
            .iter()
            .map(|period| period["stage"].as_str().unwrap()),
    );
    assert_eq!(
        stages,
        [
            "queued",
            "implement",
            "verify",
            "queued",
            "implement",
            "verify",
            "integrate"
        ]
    );
    world.sh("proctor status --watch | { grep -qm1 confidential; proctor task create Later; grep -qm1 Later; }");
}

#[test]
#[ignore = "needs Claude Code and Codex; .ci/interop runs it"]
fn the_agents_own_spans_join_the_trace() {
    for worker in ["claude", "codex"] {
        let mut world = with_tools(SAMPLE);
        let collector = Collector::serve(&mut world, "grpc");
        world.set("OTEL_BSP_MAX_QUEUE_SIZE", 50_000);
        repair(&mut world, &["--worker", worker]);
        world.sh("proctor stop");

        let (spans, paths) = (collector.spans(), collector.paths());
        let is_joined = |(span, path): &(&proctor_testkit::Span, &String)| {
            span.scope.starts_with("worker:") && path.starts_with(AGENT)
        };
        assert!(
            spans.iter().zip(&paths).filter(is_joined).count() >= 4,
            "{worker}: {paths:#?}"
        );
        assert!(
            paths
                .iter()
                .any(|path| path.starts_with(&format!("{AGENT} > execute_tool"))),
            "{worker}: {paths:#?}"
        );
        assert_eq!(
            BTreeSet::from_iter(spans.iter().map(|span| &span.trace)).len(),
            1
        );
        assert!(
            ["confidential", "hush", KEY]
                .iter()
                .all(|text| !collector.everything().contains(text))
        );
    }
}

#[test]
#[ignore = "needs Prometheus; .ci/interop runs it"]
fn prometheus_scrapes_and_has_data_for_every_query_of_the_grafana_dashboard() {
    let mut world = with_tools(SAMPLE);
    let (port, address) = (
        world.listen(&[]),
        TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap(),
    );
    repair(&mut world, &["--worker=native"]);
    let config = include_str!("../../../../deploy/telemetry/prometheus.yaml")
        .replace("127.0.0.1:7411", port.address())
        .replace("15s", "200ms");
    world.write("prometheus/prometheus.yaml", &config);
    world.sh(&format!("proctor token --metrics > ../../prometheus/proctor.token; curl -sf -H 'authorization: Bearer {}' {}/metrics > ../scraped", port.token, port.url));
    world.sh("promtool check metrics < ../scraped");
    let prometheus = world.start_sh(&format!("cd ../../prometheus; exec prometheus --config.file=prometheus.yaml --storage.tsdb.path=data --log.level=error --web.listen-address={address}"));

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../../deploy/telemetry/grafana.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut open: Vec<_> = targets
        .map(|target| {
            target["expr"]
                .as_str()
                .unwrap()
                .replace("$__rate_interval", "1m")
                .replace("$__range", "1h")
        })
        .collect();
    assert!(open.len() > 10);
    for _ in 0..300 {
        open.retain(|query| {
            let ask =
                format!("curl -s http://{address}/api/v1/query --data-urlencode 'query={query}'");
            let reply: Option<Value> = TcpStream::connect(address)
                .ok()
                .and_then(|_| serde_json::from_str(&world.sh(&ask)).ok());
            reply.is_none_or(|reply| {
                assert_eq!(reply["status"], "success", "{query}: {reply}");
                reply["data"]["result"] == json!([])
            })
        });
        std::thread::sleep(Duration::from_millis(if open.is_empty() { 0 } else { 200 }));
    }
    let log = prometheus.kill();
    assert!(open.is_empty(), "no data for {open:#?}\n{log}");
}
