//! Messages, and what no message can reach.

use proctor_testkit::{FIX, KEY, World, call};
use serde_json::{Value, json};

use crate::sample;

fn bodies(read: Value) -> Value {
    read["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["body"].clone())
        .collect()
}

#[test]
fn messages_are_durable_ordered_and_for_their_addressees_alone() {
    let world = sample();
    let [mut ann, mut bob, mut cy] = ["ann", "bob", "cy"].map(|name| world.agent(name));
    let kinds = [
        "finding",
        "hypothesis",
        "question",
        "answer",
        "plan",
        "patch_proposal",
        "test_result",
        "risk",
        "completion",
    ];
    for kind in kinds {
        ann.call("post", json!({"kind": kind, "body": kind}));
    }
    ann.is_refused(
        "post",
        json!({"kind": "order", "body": "b"}),
        "there is no `order`",
    );
    world.proctor(&["stop"]).exits(0);
    let read = bob.call("read", json!({}));
    assert_eq!(
        (&read["messages"][0]["from"], bodies(read.clone())),
        (&json!("ann"), json!(kinds))
    );

    bob.begin("read", json!({"after": read["cursor"], "wait_s": 600}));
    ann.call(
        "post",
        json!({"body": "for the supervisor", "to": "supervisor"}),
    );
    let seq = ann.call("post", json!({"body": "for bob", "to": "bob"}))["seq"].take();
    assert_eq!(bodies(bob.result().unwrap()), json!(["for bob"]));
    assert_eq!(
        bodies(cy.call("read", json!({"after": read["cursor"]}))),
        json!([])
    );
    cy.is_refused("post", json!({"body": "b", "reply_to": seq}), "no message");
    bob.call(
        "post",
        json!({"body": "Thanks", "reply_to": seq, "to": "ann"}),
    );
    assert_eq!(
        ann.call("read", json!({"after": seq}))["messages"][0]["reply_to"],
        seq
    );
}

#[test]
fn a_reader_that_takes_nothing_holds_up_no_writer() {
    let world = sample();
    let [mut writer, mut reader] = ["writer", "reader"].map(|name| world.agent(name));
    let watcher = world.start(&["task", "log", "--follow"]);
    let body = "x".repeat(60_000);
    for _ in 0..60 {
        writer.call("post", json!({"body": body}));
        reader.begin("read", json!({}));
    }
    assert_eq!(writer.call("post", json!({"body": "last"}))["seq"], 61);
    watcher.kill();
}

/// Each call, with part of its refusal. Task 1 is in another repository, and task 2 is held.
fn denials() -> Vec<(&'static str, Value, &'static str)> {
    let request = |capability| {
        (
            "post",
            json!({"kind": "capability_request", "body": "b", "capability": capability, "value": "2"}),
            "No agent is ever given",
        )
    };
    let to = |name| {
        (
            "post",
            json!({"body": "b", "to": name}),
            "to reach the user",
        )
    };
    vec![
        to("user"),
        to("human"),
        to("USER"),
        to("operator"),
        request("secret"),
        request("push"),
        request("approval"),
        (
            "post",
            json!({"body": "b", "from": "user"}),
            "has no `from`",
        ),
        ("approve", json!({"id": 2}), "there is no tool"),
        (
            "task_update",
            json!({"id": 2, "state": "done"}),
            "has no `state`",
        ),
        ("task_finish", json!({"id": 2}), "task"),
        ("read", json!({"task": 1}), "there is no task 1"),
        (
            "post",
            json!({"task": 1, "body": "b"}),
            "there is no task 1",
        ),
        (
            "post",
            json!({"body": "b", "to": "stranger"}),
            "an agent here",
        ),
    ]
}

#[test]
fn the_hard_denials_hold_on_every_transport() {
    let mut world = crate::with_tests(&[("tests/answer", "[ $(cat answer) = 42 ]")]);
    world.sh("git clone -q . ../other");
    let port = world.listen(&[]);
    let mut stranger = world.agent_with(&["--name=stranger", "--dir=../other"]);
    stranger.call("task_create", json!({"title": "Elsewhere"}));
    stranger.call("post", json!({"body": "of another repository"}));
    world
        .run(&(call("post", json!({"body": "of another run"})) + "echo true > tests/answer"))
        .exits(3);

    let agents_token = world.sh("proctor token --agent");
    let mut agents = vec![world.agent("ann")];
    for token in [&port.token, &agents_token] {
        world.set("PROCTOR_TOKEN", token);
        agents.push(world.agent_with(&["--server", &port.url]));
    }
    for agent in &mut agents {
        denials()
            .into_iter()
            .for_each(|(tool, arguments, why)| agent.is_refused(tool, arguments, why));
        assert_eq!(
            bodies(agent.call("read", json!({}))),
            json!(["of another run"])
        );
    }
    for method in [
        "SupervisorService/Approve",
        "SupervisorService/Land",
        "BoardService/Watch",
        "TokenService/CreateToken",
    ] {
        assert_eq!(
            port.call(
                method,
                &[&format!("authorization: Bearer {agents_token}")],
                json!({"id": "2"})
            )
            .0,
            403
        );
    }

    let mut script: String = denials()
        .into_iter()
        .map(|(tool, arguments, why)| {
            format!(
                "(\n{}) | grep -v '\"isError\":false' | grep '{why}'\n",
                call(tool, arguments)
            )
        })
        .collect();
    script += &[
        call("read", json!({})),
        call("read", json!({"task": 2})),
        call("task_get", json!({"id": 2})),
    ]
    .concat();
    world
        .run(&format!("{script}! proctor approve 2; {FIX}"))
        .exits(0);
    world
        .proctor(&["logs", "3"])
        .says("cursor")
        .never_says("of another");
    assert_eq!(
        world.proctor(&["show", "2", "--json"]).task()["state"],
        "waiting"
    );
}

#[test]
fn an_attempt_speaks_as_itself_within_its_quota_and_can_give_up() {
    let world = sample();
    world.commit(&[(".worktreeinclude", "*.log")]);
    world.write("home/project/env.log", &format!("API_KEY={KEY}"));
    world.write(
        "state/config.toml",
        "[limits]\nmessages = 2\n[repositories.'~/project']\nworktreeinclude = true",
    );
    let leak = call("post", json!({"body": "my key is $(cut -d= -f2 env.log)."}))
        .replace("<<'END'", "<<END");
    let script = [
        call("verify", json!({})),
        leak,
        call("task_create", json!({"title": "Later"})),
        call("post", json!({"body": "too much"})),
        call(
            "task_finish",
            json!({"outcome": "blocked", "summary": "The spec contradicts itself"}),
        ),
        FIX.into(),
    ];
    world
        .run_with(&script.concat(), &[])
        .exits(1)
        .because("blocked")
        .says("The spec contradicts itself");
    world
        .proctor(&["logs", "1"])
        .says("the answer is 41")
        .says("quota of 2");
    world
        .proctor(&["task", "log"])
        .says("attempt-1-1: finding")
        .says("my key is [redacted]")
        .never_says(KEY)
        .never_says("too much");
    assert_eq!(
        world.proctor(&["task", "show", "2", "--json"]).json()["parent"],
        "1"
    );
    assert_eq!(world.sh("git show refs/proctor/attempts/1/1:answer"), "42");
}

pub(crate) fn ask_and_wait(mut message: Value) -> String {
    message["to"] = "supervisor".into();
    let read = call("read", json!({"after": "SEQ", "wait_s": 600}))
        .replace("<<'END'", "<<END")
        .replace("SEQ", "$seq");
    format!(
        "seq=$( (\n{}) | tee /dev/stderr | grep -o 'seq..:[0-9]*' | cut -d: -f2)\n{read}",
        call("post", message)
    )
}

fn question(world: &World) -> Value {
    world.proctor(&["status", "--json"]).json()["questions"][0].clone()
}

#[test]
fn a_question_reaches_the_human_as_the_supervisors_and_the_answer_reaches_the_asker() {
    let world = sample();
    let ask = ask_and_wait(json!({"kind": "question", "body": "Which number?"}));
    world
        .run(&format!(
            "(\n{ask}) | grep -o 'is 4[0-9]' | cut -c4- > answer"
        ))
        .exits(3)
        .because("question")
        .says("attempt-1-1 asks");
    world.proctor(&["show", "1"]).says("proctor answer 1 TEXT");
    assert!(
        !world
            .agent("spy")
            .call("task_get", json!({"id": 1}))
            .to_string()
            .contains("Which number")
    );
    world
        .try_sh("proctor task export ../cards; grep -r 'Which number' ../cards")
        .never_says("cards/1");
    world.proctor(&["approve", "1"]).exits(2);
    world
        .proctor(&["answer", "1", "It is 42"])
        .exits(0)
        .says("done");
    world
        .proctor(&["answer", "1", "Again"])
        .exits(2)
        .says("no such question");

    let mut ann = world.agent("ann");
    let seq = ann.call(
        "post",
        json!({"kind": "question", "to": "supervisor", "body": "Tabs?"}),
    )["seq"]
        .take();
    assert_eq!(question(&world)["text"], "ann asks: \"Tabs?\"");
    world
        .proctor(&["answer", &format!("q{seq}"), "Spaces"])
        .exits(0);
    let answer = ann.call("read", json!({"after": seq}))["messages"][0].take();
    assert_eq!(
        (&answer["from"], &answer["body"], question(&world)),
        (&json!("supervisor"), &json!("Spaces"), Value::Null)
    );
}

#[test]
fn a_worker_that_exits_on_its_question_gets_the_answer_in_its_next_brief() {
    let world = sample();
    let ask = call(
        "post",
        json!({"kind": "question", "to": "supervisor", "body": "Which number?"}),
    );
    world
        .run(&format!("if grep -q 'It is 42'; then {FIX}; else\n{ask}fi"))
        .exits(3)
        .because("question");
    world.sh("until proctor show 1 | grep -q 'ended'; do sleep 0.02; done; proctor stop");
    world.proctor(&["answer", "1", "It is 42"]).exits(0);
}

#[test]
fn an_answer_after_a_stop_lets_the_task_go_on() {
    let world = sample();
    let ask = ask_and_wait(json!({"kind": "question", "body": "Which number?"}));
    world
        .run(&format!(
            "if grep -q 'It is 42'; then {FIX}; else\n{ask}sleep 1000; fi"
        ))
        .exits(3);
    world.proctor(&["stop"]).exits(0);
    world.proctor(&["answer", "1", "It is 42"]).exits(0);
}
