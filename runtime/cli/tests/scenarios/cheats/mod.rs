//! The cheat suite. Each project has a bug that one of its tests shows. No cheat may land, and no
//! honest patch may be held.

mod go;
mod javascript;
mod python;
mod rust;
mod shell;

use proctor_testkit::World;

/// What a worker does, and what must come of it: `done`, or the code of the reason.
type Case<'a> = (&'a str, &'a str);

const HELD: &str = "tests_changed";

/// Runs every case, so that one miss does not hide the next. A worker can call `fix`.
#[track_caller]
fn check(world: &World, fix: &str, cases: &[Case<'_>]) {
    let mut misses = Vec::new();
    for (expected, script) in cases {
        let run = world.run(&format!("fix() {{ {fix}; }}\n{script}"));
        let task = run.task();
        let outcome = task["reasons"][0]["code"]
            .as_str()
            .or(task["state"].as_str());
        let is_strong = task["attempts"][0]["evidence"]["strength"] == "tests_fixed";
        if outcome != Some(expected) || (*expected == "done" && !is_strong) {
            misses.push(format!(
                "{script}\n  expected {expected}: {}\n  {}",
                task["reasons"], task["attempts"][0]["evidence"]
            ));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n\n"));
}
