//! What a new user meets first.

use proctor_testkit::{FIX, SAMPLE, World};

use crate::PROCTOR;

#[test]
fn init_writes_what_is_detected_and_each_of_its_lines_can_be_switched_on() {
    let world = World::new(
        PROCTOR,
        &[&SAMPLE[1..], &[("Makefile", "test:\n\tsh check.sh\n")]].concat(),
    );
    world.write("bin/make", "#!/bin/sh\nsh check.sh");
    world.sh("cd docs; proctor init");
    world.proctor(&["init"]).exits(2).says("exists");
    world.sh(r"grep -x 'verify = .make test.' proctor.toml; sed -i -E 's/^# (\w+ = )/\1/' proctor.toml; grep ^budget_usd proctor.toml");
    world.commit(&[]);
    world.run(FIX).exits(0).says("make test");

    let unknown = World::new(PROCTOR, &SAMPLE[2..]);
    unknown.proctor(&["init"]).exits(0).says("set `verify`");
}

#[test]
fn bash_completes_commands_and_flags() {
    let world = World::new(PROCTOR, &[]);
    let completed = |words: &str, last: &str| {
        let count = words.split(' ').count();
        world.sh(&format!("bash -c '. <(proctor completions bash); COMP_WORDS=({words} {last}) COMP_CWORD={count}; _proctor proctor {last}; echo ${{COMPREPLY[*]}}'"))
    };
    assert_eq!(
        [
            completed("proctor", "lan"),
            completed("proctor run", "--po")
        ],
        ["land", "--pool"]
    );
}
