//! Cards, as agents and the user make, find and change them.

use proctor_testkit::{FIX, SAMPLE, World};
use serde_json::json;

use crate::{PROCTOR, sample};

#[test]
fn all_work_trees_share_a_board_and_other_repositories_have_their_own() {
    let world = sample();
    world.sh("git worktree add -q ../twin; git clone -q . ../other; proctor task create Mine");
    let [mut twin, mut other] =
        ["--dir=../twin", "--dir=../other"].map(|dir| world.agent_with(&[dir]));
    assert_eq!(twin.list(json!({}), "title"), json!(["Mine"]));
    assert_eq!(other.list(json!({}), "title"), json!([]));
    for tool in ["task_get", "task_claim", "task_finish", "verify"] {
        other.is_refused(tool, json!({"id": 1}), "there is no task 1");
    }
    other.is_refused(
        "task_create",
        json!({"title": "T", "depends_on": [1]}),
        "there is no task 1",
    );
    other.call("task_create", json!({"title": "Theirs"}));
    world
        .proctor(&["task", "list"])
        .says("Mine")
        .never_says("Theirs");
    world
        .proctor(&["task", "list", "--all"])
        .says("Mine")
        .says("Theirs");
    world.proctor(&["status"]).says("open").says("Mine");
}

#[test]
fn ready_tasks_come_by_priority_and_wait_for_prerequisites_and_subtasks() {
    let world = sample();
    let mut ann = world.agent("ann");
    for task in [
        json!({}),
        json!({"priority": "high"}),
        json!({"priority": 9, "depends_on": ["#1"]}),
        json!({"priority": 5}),
        json!({"parent": "4", "priority": -1}),
    ] {
        let mut task = task;
        (task["title"], task["kind"]) = ("T".into(), "note".into());
        ann.call("task_create", task);
    }
    assert_eq!(
        ann.list(json!({"ready": true}), "id"),
        json!(["2", "1", "5"])
    );
    let first = ann.call("task_list", json!({"ready": true, "limit": 2}));
    assert_eq!(
        ann.list(json!({"ready": true, "page": first["next_page"]}), "id"),
        json!(["5"])
    );
    ann.is_refused("task_claim", json!({"id": 3}), "depends on task 1");
    ann.is_refused(
        "task_update",
        json!({"id": 1, "version": 1, "depends_on": [3]}),
        "cycle",
    );
    ann.is_refused(
        "task_update",
        json!({"id": 5, "version": 1, "depends_on": [4]}),
        "cycle",
    );
    assert_eq!(
        ann.call("task_create", json!({"title": " t ", "parent": 4}))["id"],
        "5"
    );

    let mut order = Vec::new();
    while let Ok(task) = ann.try_call("task_claim", json!({})) {
        assert_eq!(ann.call("task_finish", json!({}))["state"], "done");
        order.push(task["id"].clone());
    }
    assert_eq!(order, ["2", "1", "3", "5"]);
    assert_eq!(ann.call("task_get", json!({"id": 4}))["state"], "done");
}

#[test]
fn an_update_needs_the_current_version_and_the_right_part() {
    let world = sample();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| world.agent(name));
    ann.call(
        "task_create",
        json!({"title": "T", "source": "https://example.com/1", "owns": ["answer"]}),
    );
    ann.is_refused(
        "task_update",
        json!({"id": 1, "title": "U"}),
        "needs the `version`",
    );
    assert_eq!(
        ann.call(
            "task_update",
            json!({"id": 1, "version": 1, "checklist": ["a", "[x] b"]})
        ),
        json!({"id": "1", "version": 2})
    );
    bob.is_refused(
        "task_update",
        json!({"id": 1, "version": 1, "title": "U"}),
        "is at version 2",
    );
    bob.is_refused(
        "task_update",
        json!({"id": 1, "version": 2, "source": "elsewhere"}),
        "never changes",
    );
    bob.is_refused(
        "task_update",
        json!({"id": 1, "version": 2, "kind": "note"}),
        "has no `kind`",
    );

    assert_eq!(
        ann.call("task_claim", json!({}))["checklist"],
        json!(["[ ] a", "[x] b"])
    );
    for wider in [json!([]), json!(["**"])] {
        ann.is_refused(
            "task_update",
            json!({"version": 3, "owns": wider}),
            "no agent can loosen",
        );
    }
    bob.is_refused(
        "task_update",
        json!({"id": 1, "version": 3, "stage": "test"}),
        "for its owner, ann",
    );
    bob.is_refused(
        "task_update",
        json!({"id": 1, "delete": true}),
        "claimed by ann",
    );
    ann.call(
        "task_update",
        json!({"version": 3, "collaborators": {"bob": "reviewer"}}),
    );
    bob.call(
        "task_update",
        json!({"id": 1, "version": 4, "stage": "test"}),
    );
    world
        .proctor(&["task", "edit", "1", "--if-version=4", "--title=V"])
        .exits(1)
        .says("version 5");
    assert_eq!(
        world
            .proctor(&["task", "edit", "1", "--clear=owns", "--json"])
            .json()["owns"],
        json!([])
    );
}

#[test]
fn no_read_tells_an_agent_that_a_deleted_task_ever_was() {
    let world = sample();
    let mut ann = world.agent("ann");
    ann.call("task_create", json!({"title": "Kept"}));
    ann.call("task_create", json!({"title": "Zebra", "parent": 1}));
    ann.call("task_create", json!({"title": "Zebra foal", "parent": 2}));
    ann.call("post", json!({"task": 2, "body": "Zebra"}));
    ann.call(
        "artifact",
        json!({"task": 2, "name": "a", "content": "Zebra"}),
    );
    ann.call(
        "task_update",
        json!({"id": 2, "version": 1, "delete": true}),
    );

    let about = |id: u32| {
        [
            ("task_get", json!({"id": id})),
            ("task_claim", json!({"id": id})),
            ("task_finish", json!({"id": id})),
            ("verify", json!({"id": id})),
            ("task_update", json!({"id": id, "version": 99})),
            ("task_list", json!({"parent": id})),
            ("read", json!({"task": id})),
            ("post", json!({"task": id, "body": "b"})),
            ("artifact", json!({"task": id, "name": "a"})),
            ("task_create", json!({"title": "Zebra foal", "parent": id})),
            ("task_create", json!({"title": "T", "depends_on": [id]})),
        ]
    };
    for ((tool, deleted), (_, absent)) in about(2).into_iter().zip(about(77)) {
        assert_eq!(
            ann.try_call(tool, deleted),
            ann.try_call(tool, absent)
                .map_err(|why| why.replace("77", "2")),
            "{tool}"
        );
    }
    for (tool, arguments) in [
        ("task_get", json!({"id": 1})),
        ("task_list", json!({})),
        ("task_list", json!({"query": "zebra"})),
        ("read", json!({})),
    ] {
        let reply = ann.call(tool, arguments).to_string();
        assert!(
            !reply.contains("Zebra") && !reply.contains("subtasks"),
            "{reply}"
        );
    }

    world
        .proctor(&["task", "list", "--deleted"])
        .says("Zebra foal");
    world.proctor(&["task", "restore", "2"]).exits(0);
    assert_eq!(ann.list(json!({"query": "zebra"}), "id"), json!(["3", "2"]));
    world
        .proctor(&["task", "purge", "2"])
        .exits(1)
        .says("delete it first");
    world.sh("proctor task delete 2; proctor task purge 2");
    world.proctor(&["task", "show", "3"]).exits(2);
}

#[test]
fn links_outlast_a_deletion_and_a_parent_waits_for_its_own_prerequisites() {
    let world = sample();
    world.sh("note() { proctor task create --kind=note \"$@\"; }
        note first; note parent --depends-on=1; note a --parent=2; note b --parent=2 --depends-on=3
        proctor task delete 2; proctor task restore 2");
    let show = |id| world.proctor(&["task", "show", id, "--json"]).json();
    assert_eq!(show("4")["depends_on"], json!(["3"]));
    world.sh("proctor task finish 3; proctor task finish 4");
    assert_eq!(show("2")["state"], "open");
    world.sh("proctor task finish 1");
    assert_eq!(show("2")["state"], "done");

    world.sh("for title in x y; do proctor task create $title; done; proctor task create z --parent=6 --depends-on=5; proctor task delete 7");
    world.agent("ann").call(
        "task_update",
        json!({"id": 5, "version": 1, "depends_on": [6]}),
    );
    world
        .proctor(&["task", "restore", "7"])
        .exits(2)
        .says("cycle");
    world
        .proctor(&["diff", "5"])
        .exits(1)
        .says("has had no attempt");
}

#[test]
fn collecting_keeps_what_people_have_put_on_the_board() {
    let world = sample();
    for number in 1..=3 {
        world.run(&format!("{FIX}; touch {number}")).exits(0);
        world.sh(&format!("proctor land {number}"));
    }
    world.sh("proctor task comment 1 Mine; proctor task attach 2 answer; proctor task export; proctor gc --older-than=0s; proctor task sync");
    assert_eq!(world.agent("ann").list(json!({}), "id"), json!(["2", "1"]));
}

#[test]
fn search_takes_any_text() {
    let world = sample();
    let mut ann = world.agent("ann");
    ann.call("task_create", json!({"title": "Fix parse_args() in C++", "description": "Le café \"AND\" NEAR 修复登录问题", "labels": ["good-first"]}));
    ann.call("task_create", json!({"title": "Another"}));
    for query in [
        "parse_args()",
        "c++",
        "CAFE",
        "\"AND",
        "NEAR(",
        "登录",
        "fixing",
        "good-first",
        "-fix*",
    ] {
        assert_eq!(
            ann.list(json!({"query": query}), "id"),
            json!(["1"]),
            "{query}"
        );
    }
    for query in [
        "*",
        "'; DROP TABLE tasks; --",
        "title:",
        "\0",
        "fix another",
    ] {
        assert_eq!(
            ann.list(json!({"query": query}), "id"),
            json!([]),
            "{query}"
        );
    }
    assert_eq!(ann.list(json!({"label": "good-first"}), "id"), json!(["1"]));
}

#[test]
fn artifacts_keep_their_versions_and_images_come_as_images() {
    let world = sample();
    let mut ann = world.agent("ann");
    ann.call("task_create", json!({"title": "T"}));
    for (content, version) in [("one", 1), ("two", 2)] {
        assert_eq!(
            ann.call(
                "artifact",
                json!({"task": 1, "name": "spec.md", "content": content})
            )["version"],
            version
        );
    }
    assert_eq!(
        ann.call(
            "artifact",
            json!({"task": 1, "name": "spec.md", "version": 1})
        )["content"],
        "one"
    );
    assert_eq!(world.sh("proctor task artifact 1 spec.md"), "two");
    ann.is_refused(
        "artifact",
        json!({"task": 1, "name": "../x", "content": "x"}),
        "plain file name",
    );
    world.sh("printf '\\211PNG\\r\\n' > ../shot; proctor task attach 1 ../shot");
    let shot = ann.ask(
        "tools/call",
        json!({"name": "artifact", "arguments": {"task": 1, "name": "shot"}}),
    );
    assert_eq!(
        shot["content"][1],
        json!({"type": "image", "data": "iVBORw0K", "mimeType": "image/png"})
    );
    assert_eq!(
        ann.call("task_get", json!({"id": 1}))["artifacts"],
        json!({"shot": 1, "spec.md": 2})
    );
    world
        .proctor(&["task", "log", "1"])
        .says("ann: attached")
        .says("spec.md, version 2");
}

#[test]
fn stages_add_gates_that_neither_an_agent_nor_a_worker_gets_around() {
    let stages = "verify = 'sh check.sh'
        [[stages]]\nname = 'todo'\nnext = ['design']
        [[stages]]\nname = 'design'
        [[stages]]\nname = 'build'\nartifact = 'spec.md'\napproval = true";
    let world = World::of_plain_user(PROCTOR, &[SAMPLE, &[("proctor.toml", stages)]].concat());
    let mut ann = world.agent("ann");
    ann.is_refused(
        "task_create",
        json!({"title": "T", "stage": "build"}),
        "has no `stage`",
    );
    ann.call("task_create", json!({"title": "T"}));
    world
        .proctor(&["run", "--task=1", "--command", FIX])
        .exits(2)
        .says("needs an artifact");
    ann.call("task_claim", json!({}));
    world.sh(FIX);
    ann.is_refused("task_finish", json!({}), "can go to design");
    ann.call("task_update", json!({"version": 2, "stage": "design"}));
    ann.is_refused(
        "task_finish",
        json!({}),
        "needs an artifact named `spec.md`",
    );
    ann.call("artifact", json!({"name": "spec.md", "content": "Spec"}));
    ann.is_refused("task_finish", json!({}), "needs the user's approval");
    world.proctor(&["approve", "1", "--stage=build"]).exits(0);
    ann.call("task_update", json!({"version": 4, "stage": "build"}));
    ann.is_refused(
        "task_update",
        json!({"version": 5, "stage": "done"}),
        "only by being finished",
    );
    ann.is_refused(
        "task_update",
        json!({"version": 5, "stage": "design"}),
        "needs a `reason`",
    );
    ann.call(
        "task_update",
        json!({"version": 5, "stage": "design", "reason": "The spec is wrong"}),
    );
    ann.is_refused("task_finish", json!({}), "needs the user's approval");
    world.proctor(&["approve", "1", "--stage=build"]).exits(0);
    assert_eq!(ann.call("task_finish", json!({}))["stage"], "done");
}

#[test]
fn workers_take_what_is_ready_and_each_starts_from_its_prerequisites_work() {
    let world = sample();
    world.sh("proctor task create first; proctor task create second --depends-on=1; proctor task create Think --kind=note
        proctor task create later --depends-on=3; proctor task create claimed; proctor task claim 5");
    let script = format!("{FIX}; [ $PROCTOR_GOAL = first ] || test -e first; touch $PROCTOR_GOAL");
    let run = world
        .proctor(&[
            "run",
            "--ready",
            "--json",
            "--command",
            &format!("set -e; {script}"),
        ])
        .exits(0)
        .json();
    assert_eq!(run["tasks"].as_array().unwrap().len(), 2);
    world
        .proctor(&["run", "--ready", "--command", FIX])
        .exits(0)
        .says("no task is ready");
    for (id, why) in [
        ("3", "is a note"),
        ("4", "depends on task 3"),
        ("5", "claimed by user"),
        ("1", "is done"),
    ] {
        world
            .proctor(&["run", "--task", id, "--command", FIX])
            .exits(2)
            .says(why);
    }
    world.proctor(&["wait", "4"]).exits(3);
    world.proctor(&["cancel", "4"]).exits(0).says("cancelled");
    world.sh("proctor land 2; test -e first -a -e second");
}

#[test]
fn text_from_an_agent_stays_text_in_the_terminal() {
    let world = sample();
    let (mut ann, text) = (world.agent("ann"), "a\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}b");
    ann.call("task_create", json!({"title": text, "description": text, "labels": [text], "checklist": [text], "source": text}));
    ann.call(
        "post",
        json!({"task": 1, "kind": "question", "to": "supervisor", "body": text}),
    );
    for command in [
        "task list",
        "task show 1",
        "task log",
        "task export",
        "status",
        "show 1",
        "task show 1 --json",
    ] {
        let output = world.sh(&format!("proctor {command}"));
        assert!(
            !output.contains(|c: char| c.is_control() && c != '\n'),
            "{command}: {output:?}"
        );
    }
}

#[test]
fn a_gate_holds_from_the_moment_that_it_is_committed() {
    let world = World::new(PROCTOR, SAMPLE);
    world.proctor(&["task", "add", "Fix the answer"]).exits(0);
    world.commit(&[("proctor.toml", "verify = 'true'\n[[stages]]\nname = 'todo'\n[[stages]]\nname = 'build'\nartifact = 'spec.md'")]);
    world
        .proctor(&["run", "--task=1", "--command=touch new"])
        .exits(2)
        .says("spec.md");
}
