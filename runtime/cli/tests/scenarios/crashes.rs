//! The supervisor dies, panics or cannot write, and nothing is lost, doubled or left running.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::TryStreamExt;
use proctor_engine::{Caller, Engine, Launcher, Request, Since};
use proctor_proto::v1;
use proctor_testkit::{FIX, KEY, Model, Reply, SAMPLE, World, processes_marked};
use tracing_subscriber::prelude::*;

use crate::gateway::{PRICES, call, post, served};
use crate::{FIX_AND_HANG, PROCTOR, sample};

const ONLY_ONCE: &str = "if grep -q 42 answer; then exit; fi";

/// A repair, a model call, a batch in the merge queue, and a task that rewrites what another has
/// landed. Each can be run again on its own work.
fn tasks(mark: &str) -> String {
    format!(
        "[[task]]\nname = 'a'\ngoal = 'A'\ncommand = \"\"\"probe linger {mark} & {}
if grep -q tests_failed; then rm -f broken; echo a > a; else echo x > broken; fi\"\"\"
[[task]]\ngoal = 'B'\ncommand = 'echo b > b'
[[task]]\ngoal = 'C'\nafter = ['a']\ncommand = 'echo c > a'",
        call()
    )
}

/// Returns false if the run was over before it came to this edge.
fn survives_a_kill_at(edge: u32) -> bool {
    let model = Model::start([]);
    let world = served(&model);
    let mark = world.repo.display().to_string();
    world.write("home/tasks.toml", &tasks(&mark));
    world.sh("proctor status; proctor stop");

    let supervisor = world.serve_until_edge(edge).until("listening");
    let run = world.proctor(&[
        "run",
        "--file=../tasks.toml",
        "--into=all",
        "--attempts=2",
        "--verify=[ ! -f broken ]",
    ]);
    world.proctor(&["stop"]);
    if supervisor.finish().code.is_some() {
        run.exits(0);
        return false;
    }
    while processes_marked(&mark) > 0 {
        std::thread::yield_now();
    }
    let written = world.sh("cat \"$PROCTOR_HOME\"/workspaces/*/work/[ab] 2> /dev/null || true");

    let _next = world.start(&["serve"]).until("listening");
    if world.proctor(&["status", "--json"]).json()["tasks"][0].is_null() {
        assert_eq!(
            (
                world.sh("git for-each-ref refs/proctor refs/heads/all"),
                model.seen().len()
            ),
            (String::new(), 0)
        );
        return true;
    }
    let result = world
        .proctor(&["wait", "1", "2", "3", "--json"])
        .exits(0)
        .json();
    let log = world.sh("git log --format=%s main..all | sort; git show all:a all:b; git log --format=%s main..all -- broken");
    assert_eq!(log, "A\nB\nC\nc\nb", "at edge {edge}");
    for task in result["tasks"].as_array().unwrap() {
        assert_eq!(
            world.sh(&format!("git log -1 --format=%s {}", task["commit"])),
            task["title"]
        );
    }
    let saved = world.sh("for ref in $(git for-each-ref --format='%(refname)' refs/proctor); do git show $ref:a $ref:b 2> /dev/null || git show $ref:a 2> /dev/null || git show $ref:b 2> /dev/null || true; done");
    assert!(
        written.lines().all(|line| saved.contains(line)),
        "at edge {edge}"
    );
    let spend = &result["tasks"][0]["spend"];
    assert!(
        spend["estimated"] == true || *spend == model.bill(10.0, 1.0, 100.0),
        "{spend} at edge {edge}"
    );
    assert_eq!(
        world.sh("proctor stop; ls \"$PROCTOR_HOME\"/workspaces; git fsck --no-dangling"),
        ""
    );
    true
}

#[test]
fn a_kill_at_either_edge_of_any_commit_loses_nothing_and_lands_each_task_once() {
    let sweep = |first| {
        (first..)
            .step_by(2)
            .take_while(|&edge| survives_a_kill_at(edge))
            .count()
    };
    let edges = std::thread::scope(|scope| {
        let odd = scope.spawn(|| sweep(1));
        sweep(0) + odd.join().unwrap()
    });
    assert!(edges > 40, "the tripwire saw only {edges} edges");
}

#[test]
fn the_next_supervisor_goes_on_alone_with_a_key_that_it_can_get() {
    let model = Model::start([]);
    let mut world = served(&model);
    world.write("home/key", KEY);
    world.write(
        "state/config.toml",
        &format!("providers.anthropic.key.file = '~/key'\n{PRICES}"),
    );
    world.set("OPENAI_API_KEY", "");
    let supervisor = world.start(&["serve"]).until("listening");
    let script = format!("{}; {ONLY_ONCE}; {FIX_AND_HANG}", call());
    let run = world
        .start_run(&script, &["--attempts=1"])
        .until("| working");
    supervisor.kill();
    run.finish().exits(1);

    world.sh("env -i PROCTOR_HOME=\"$PROCTOR_HOME\" \"$(command -v proctor)\" logs 1 --follow");
    let task = world.proctor(&["show", "1", "--json"]).task();
    assert_eq!(
        (&task["state"], &task["spend"]),
        (&"done".into(), &model.bill(10.0, 1.0, 100.0))
    );
}

#[test]
fn a_task_waits_for_a_key_that_the_next_supervisor_lacks_and_a_call_in_flight_is_charged() {
    let model = Model::start([Reply::Stalled]);
    let world = served(&model);
    let supervisor = world.start(&["serve"]).until("listening");
    let stream = post("messages", r#"{"model": "m", "stream": true}"#);
    let run = world.start_run(&format!("{ONLY_ONCE}; {FIX}; {stream}"), &["--attempts=1"]);
    while model.seen().is_empty() {
        std::thread::yield_now();
    }
    supervisor.kill();
    run.finish().exits(1);

    let shown = world
        .proctor(&["show", "1", "--json"])
        .because("interrupted")
        .says("needs your shell's ANTHROPIC_API_KEY")
        .task();
    assert!(shown["spend"]["estimated"] == true && shown["spend"]["usd"].as_f64() > Some(0.0));
    world.proctor(&["wait", "1"]).exits(0);
}

#[test]
fn after_a_stop_only_serve_or_wait_goes_on() {
    let world = sample();
    let run = world
        .start_run(&format!("{ONLY_ONCE}; {FIX_AND_HANG}"), &[])
        .until("| working");
    world.proctor(&["stop"]);
    run.finish().exits(3);
    world.sh("proctor logs 1 --follow | grep -v 'attempt 2'; proctor stop");
    world
        .proctor(&["show", "1", "--json"])
        .because("interrupted");
    world.proctor(&["stop"]);
    let _supervisor = world.start(&["serve"]).until("listening");
    world
        .proctor(&["logs", "1", "--follow"])
        .says("created proctor/1");
}

#[test]
fn a_running_attempt_is_checkpointed_and_goes_on_from_there_if_its_files_are_lost() {
    let world = sample();
    world.write("state/config.toml", "checkpoint = '100ms'");
    let supervisor = world.start(&["serve"]).until("listening");
    let edit =
        "rm -r docs; mkdir docs; ln -s /etc docs/link; rm .gitignore; mv check.sh c; mv c check.sh";
    let run = world
        .start_run(
            &format!("{ONLY_ONCE}; {edit}; {FIX_AND_HANG}"),
            &["--attempts=1"],
        )
        .until("| working");
    world.sh("until proctor diff 1 2> /dev/null | grep -q +42; do sleep 0.05; done");
    supervisor.kill();
    run.finish();

    world.sh("mv \"$PROCTOR_HOME\"/workspaces/1-1 ~/lost");
    let branch = world.proctor(&["wait", "1", "--json"]).exits(0).branch();
    let changed = "D\t.gitignore\nM\tanswer\nD\tdocs/guide/intro.md\nA\tdocs/link";
    assert_eq!(
        world.sh(&format!("git diff --name-status HEAD {branch}")),
        changed
    );
    assert_eq!(
        world.sh("git for-each-ref --format='%(refname:lstrip=3)' refs/proctor"),
        "1/1\n1/2"
    );
}

#[test]
fn cancel_kills_while_the_database_is_locked_and_other_work_goes_on_afterwards() {
    let world = sample().with_probe();
    let mark = world.repo.display().to_string();
    let doomed = world
        .start_run(&format!("probe linger {mark} & {FIX_AND_HANG}"), &[])
        .until("| working");
    let neighbour = world
        .start_run(&format!("echo working; sleep 2; {FIX}"), &["--attempts=1"])
        .until("| working");

    let database = rusqlite::Connection::open(world.path("state/proctor.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    world
        .proctor(&["cancel", "1"])
        .exits(1)
        .says("task 1 is stopped, but")
        .says("database is locked");
    assert_eq!(processes_marked(&mark), 0);
    world.run(FIX).exits(2).says("database is locked");
    database.execute_batch("ROLLBACK").unwrap();

    doomed.finish().exits(1).because("cancelled");
    neighbour.finish().exits(0);
}

#[test]
fn a_disk_that_somebody_else_fills_only_delays_the_work() {
    let world = sample();
    let script = format!(
        "mount -t tmpfs -o size=32m none \"$PROCTOR_HOME\"
        proctor run Wait --detach --command '{FIX_AND_HANG}' >&2
        until proctor logs 1 | grep -q 'worker  working'; do sleep 0.05; done
        cat /dev/zero > \"$PROCTOR_HOME\"/filler; proctor cancel 1; rm \"$PROCTOR_HOME\"/filler"
    );
    let run = world.proctor_after(&script, &["wait", "1", "--json"]);
    run.exits(1)
        .because("cancelled")
        .says("task 1 is stopped, but")
        .says("disk is full");
    assert_eq!(world.sh("git show refs/proctor/attempts/1/1:answer"), "42");
}

/// Panics the first time that the span of this name is entered.
struct Mine(&'static str, AtomicBool);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Mine {
    fn enabled(
        &self,
        span: &tracing::Metadata<'_>,
        _: tracing_subscriber::layer::Context<'_, S>,
    ) -> bool {
        assert!(
            span.name() != self.0 || self.1.swap(true, Ordering::Relaxed),
            "a planted fault"
        );
        false
    }

    fn register_callsite(
        &self,
        _: &'static tracing::Metadata<'static>,
    ) -> tracing::subscriber::Interest {
        tracing::subscriber::Interest::sometimes()
    }
}

#[tokio::test]
async fn a_panic_in_any_step_costs_one_attempt() {
    for step in ["run_worker", "verify", "integrate"] {
        let world = World::new(PROCTOR, SAMPLE);
        let _armed = tracing_subscriber::registry()
            .with(Mine(step, false.into()))
            .set_default();
        let engine = Engine::start(
            &world.path("state"),
            Launcher::new(PROCTOR),
            proctor_engine::Telemetry::start().unwrap().into(),
            None,
        )
        .await
        .map(std::sync::Arc::new)
        .unwrap();
        let request = Request {
            goal: "Fix".into(),
            commands: vec![FIX.into()],
            ..Request::default()
        };
        let caller = Caller {
            cwd: world.repo.clone(),
            env: world.variables(),
        };
        let id = engine.submit(request, caller).await.unwrap()[0].id;
        let _: Vec<_> = engine
            .follow(id, Since::Now, proctor_engine::Until::Rest)
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap();

        let task = engine.task(id).await.unwrap();
        let failures: Vec<_> = task
            .attempts
            .iter()
            .map(|attempt| {
                attempt
                    .failure
                    .as_ref()
                    .map(|failure| failure.code.to_string())
            })
            .collect();
        assert_eq!(
            (task.phase.state(), failures),
            ("done", vec![Some("internal_error".into()), None]),
            "in {step}"
        );
        engine.drain().await;
        engine.tidy().await;
    }
}

#[test]
fn an_older_binary_leaves_a_newer_database_alone_and_says_what_to_do() {
    let world = sample();
    world.sh("proctor status; proctor stop");
    rusqlite::Connection::open(world.path("state/proctor.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    world
        .proctor(&["status"])
        .exits(2)
        .says("written by a newer Proctor; upgrade");
}

#[test]
fn a_newer_binary_gives_no_work_to_an_older_supervisor_and_says_what_to_do() {
    let (world, runtime) = (
        World::new(PROCTOR, SAMPLE),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let ping = tower::service_fn(async |_: tonic::Request<v1::PingRequest>| {
        Ok(v1::PingResponse {
            version: "0.0.1".into(),
            ..Default::default()
        }
        .into())
    });
    let older = tower::service_fn(move |request| async move {
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
        Ok::<_, std::convert::Infallible>(grpc.unary(ping, request).await)
    });
    let listener = runtime
        .block_on(async { tokio::net::UnixListener::bind(world.path("state/supervisor.sock")) })
        .unwrap();
    let connections = futures_util::stream::poll_fn(move |cx| {
        listener
            .poll_accept(cx)
            .map_ok(|(stream, _)| stream)
            .map(Some)
    });
    runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(older, connections));
    world
        .run(FIX)
        .exits(2)
        .says("supervisor is version 0.0.1")
        .says("proctor stop");
}
