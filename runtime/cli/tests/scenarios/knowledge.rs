//! What agents propose, the human approves, and later briefs hold.

use proctor_testkit::{FIX, World, call};
use serde_json::{Value, json};

use crate::sample;
use crate::team::{cast, finish};

fn standings(world: &World) -> Value {
    world.proctor(&["knowledge", "list", "--json"]).json()["knowledge"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["standing"].clone())
        .collect()
}

#[test]
fn only_what_is_approved_and_current_enters_the_briefs_of_related_tasks() {
    let world = sample();
    let propose = |body, file| {
        call(
            "post",
            json!({"kind": "finding", "body": body, "cites": [file]}),
        )
    };
    let proposals = [
        propose("The answer must be even", "./check.sh:3"),
        propose("Guides are short", "docs"),
        propose("The answer is odd", "answer"),
        propose("Nope", "../x"),
    ];
    world.run(&(proposals.concat() + FIX)).exits(0);
    let brief = || world.run(&format!("cat > brief; {FIX}")).exits(0).branch();
    let knows = |words: &str| {
        world
            .sh(&format!("git show {}:brief", brief()))
            .contains(words)
    };
    assert_eq!(
        (standings(&world), knows("must be even")),
        (json!(vec!["proposed"; 3]), false)
    );
    let mut ann = world.agent("ann");
    assert_eq!(
        ann.call("task_list", json!({"knowledge": true}))["knowledge"],
        json!([])
    );

    world
        .sh("proctor knowledge approve 1; proctor knowledge approve 2; proctor knowledge reject 3");
    assert_eq!(
        [knows("must be even"), knows("Guides"), knows("is odd")],
        [true, false, false]
    );
    assert_eq!(
        ann.call("task_list", json!({"knowledge": true, "query": "guide"}))["knowledge"],
        json!([{"text": "Guides are short", "cites": ["docs"]}])
    );

    world.sh("echo >> check.sh; seq 9 >> docs/guide/intro.md; git commit -qam Change");
    assert_eq!(
        (standings(&world), knows("must be even")),
        (json!(["due", "due"]), false)
    );
    world
        .proctor(&["knowledge", "review", "--command=echo Surely"])
        .exits(3);
    assert_eq!(standings(&world), json!(["due", "due"]));
    let analyst = format!(
        "if knows Guides; then\n{}else\n{}fi",
        finish("blocked", "They are long now"),
        finish("done", "Still so")
    );
    world
        .proctor(&[
            "knowledge",
            "review",
            "--command",
            &cast(&[("repo_analyst", &analyst)]),
        ])
        .exits(3)
        .says("They are long now");
    assert_eq!(
        (standings(&world), knows("must be even")),
        (json!(["approved", "disputed"]), true)
    );
}
