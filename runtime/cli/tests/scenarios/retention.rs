//! Disk use is bounded, and work that has not landed never goes unasked.

use proctor_testkit::{FIX, World};
use serde_json::json;

use crate::{FIX_AND_HANG, sample};

/// Task 1 has landed, 2 is done but has not, 3 has failed with work, and 4 has failed without.
fn used() -> World {
    let world = sample();
    world.run(FIX).exits(0);
    world.proctor(&["land", "1"]).exits(0);
    world.run("echo x > unlanded").exits(0);
    world.run("echo 7 > answer").exits(1);
    world.run("false").exits(1);
    world
}

fn refs(world: &World) -> String {
    world.sh("git for-each-ref --format='%(refname:lstrip=-2)' refs/proctor refs/heads/proctor")
}

#[test]
fn gc_removes_what_is_old_and_keeps_unlanded_work_until_it_is_told_otherwise() {
    let world = used();
    world
        .proctor(&["gc"])
        .exits(0)
        .says("0 transcripts")
        .says("0 tasks");
    let before = refs(&world);
    world
        .proctor(&["gc", "--older-than=0s", "--dry-run"])
        .says("would remove")
        .says("2 tasks");
    assert_eq!(refs(&world), before);

    world
        .proctor(&["gc", "--older-than=0s"])
        .says("4 transcripts")
        .says("has not landed: 2, 3");
    assert_eq!(refs(&world), "proctor/2-fix-the-answer\n2/1\n3/1");
    assert_eq!(world.sh("proctor stop; proctor gc --older-than=0s > /dev/null; cd \"$PROCTOR_HOME\"; find transcripts cache -type f"), "");
    world.proctor(&["show", "1"]).exits(2);
    world.proctor(&["diff", "3"]).exits(0).says("+7");

    world
        .proctor(&["gc", "--older-than=0s", "--unlanded"])
        .says("2 tasks");
    assert_eq!(refs(&world), "");
    assert_eq!(world.run("echo x > next").exits(0).task()["id"], "5");
}

#[test]
fn gc_touches_nothing_that_is_running_or_that_the_user_has_taken_over() {
    let world = used();
    let run = world
        .start_run(&format!("echo x > x; {FIX_AND_HANG}"), &[])
        .until("| working");
    world.sh("git branch --force proctor/2-fix-the-answer main");
    let collected = world
        .proctor(&["gc", "--json", "--older-than=0s", "--unlanded"])
        .exits(0)
        .json();
    assert_eq!(
        (&collected["tasks"], &collected["transcripts"]["count"]),
        (&json!(4), &json!(4))
    );
    assert_eq!(
        (refs(&world), world.snapshots()),
        ("proctor/2-fix-the-answer".into(), 1)
    );
    run.interrupt().because("cancelled");
    world.proctor(&["logs", "5"]).says("working");
}

#[test]
fn retention_happens_by_itself_once_a_day() {
    let world = used();
    world.write(
        "state/config.toml",
        "[retention]\ntasks = '1ms'\ncache_size = '1 KB'",
    );
    world.sh("touch -d '2 days ago' \"$PROCTOR_HOME\"/collected");
    world.run("false").exits(1);
    world.sh("flock \"$PROCTOR_HOME\"/supervisor.lock true");
    assert_eq!(refs(&world), "proctor/2-fix-the-answer\n2/1\n3/1");
    assert_eq!(world.sh("find \"$PROCTOR_HOME\"/cache -type f"), "");
}
