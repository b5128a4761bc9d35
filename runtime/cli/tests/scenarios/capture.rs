//! The saved tree is the one that `git add -A` makes of the same edits in a plain checkout.

use proctor_testkit::World;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::{PROCTOR, WITHOUT_OVERLAYS};

const FILES: &[(&str, &str)] = &[
    (".gitignore", "*.log\n!keep.log\n/out/\n"),
    (".gitattributes", "*.txt text=auto\n*.bat text eol=crlf\n"),
    ("a/one", "1\n"),
    ("a/b/two", "2\n"),
    ("a/b/.gitignore", "local\n"),
    ("a/b/c/three.txt", "3\n"),
    ("d/four", "4\n"),
    ("run.sh", "#!/bin/sh\n"),
    ("go.bat", "echo\r\n"),
];
const EDITS: &[&str] = &[
    "echo more >> a/one",
    "rm a/b/two",
    "rm -r a/b",
    "rm -r a; mkdir -p a/b; echo new > a/b/two",
    "rm -r d; echo file > d",
    "rm run.sh; mkdir run.sh; echo x > run.sh/x",
    "mv a/b d/b",
    "rm -r d; mv a d",
    "chmod +x a/one; [ -f run.sh ] && chmod -x run.sh",
    "ln -sf ../a/one d/four; ln -s nowhere dangling",
    "ln a/one hard",
    "git mv out moved.log",
    "mkdir out/deep; echo x > out/deep/x; echo x > out/deep/y; git add --force out/deep/x",
    "ln -s a/b linked; ln -s linked chained",
    "echo x > x.log; echo x > keep.log; echo x > a/b/c/local; echo x > local",
    "echo x >> out/forced; echo x > out/new",
    "rm .gitignore; echo x > now.log",
    "echo fresh > a/.gitignore; echo x > a/fresh; echo x > a/b/fresh",
    r"printf 'x\r\ny\r\n' > a/b/c/three.txt; printf 'x\r\n' >> go.bat",
    r"echo '*.txt -text' > a/.gitattributes; printf 'x\r\n' > a/raw.txt",
    r#"echo x > 'with space'; echo x > ./-dash; echo x > "$(printf 'new\nline')"; echo x > "$(printf 'bad\377')"; echo x > ':(top)*'"#,
    r"printf '\0\1\2' > d/binary",
    "mkdir -p empty/inside; mkfifo pipe",
    "echo 9 > a/one; touch -t 200001010000 a/one",
];

fn project() -> World {
    let world = World::of_plain_user(PROCTOR, FILES);
    world.sh("mkdir out; echo x > out/forced; git add --force out; git commit --quiet -m Forced");
    world
}

/// Each edit may fail, if an earlier one removed what it needs.
fn script(edits: &[&str]) -> String {
    format!("set +e; echo x > changed\n{}\ntrue", edits.join("\n"))
}

fn plain_tree(world: &World, script: &str) -> String {
    world.sh(&format!("rm -rf ~/plain; git clone --quiet . ~/plain; cd ~/plain; sh <<'END'\n{script}\nEND\ngit add --all; git write-tree"))
}

/// Lists every file, link and directory that git could hold, with its content.
const LISTING: &str =
    "find . -name .git -prune -o -printf '%p %y %l\\n' -type f -exec cksum {} + | sort";

fn check_random_edits(
    world: &World,
    cases: u32,
    run: impl Fn(&World, &[&str]) -> proctor_testkit::Outcome,
) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Default::default()
    };
    let check = |edits: Vec<&str>| {
        let script = script(&edits);
        let verify = format!("[ -z \"$(git status --porcelain)\" ] && {LISTING} | cksum");
        let task = run(
            world,
            &[
                "run",
                "Edit",
                "--json",
                "--attempts=1",
                "--command",
                &script,
                "--verify",
                &verify,
            ],
        )
        .exits(0)
        .task();
        let evidence = &task["attempts"][0]["evidence"];
        prop_assert_eq!(
            evidence["tree"].as_str().unwrap(),
            plain_tree(world, &script)
        );

        let commit = task["commit"].as_str().unwrap();
        let checked_out = world.sh(&format!("rm -rf ~/fresh; git worktree prune; git worktree add --quiet ~/fresh {commit}; cd ~/fresh; {LISTING} | cksum"));
        prop_assert_eq!(
            evidence["output"].as_str().unwrap(),
            checked_out,
            "the verifier saw other files"
        );
        Ok(())
    };
    TestRunner::new(config)
        .run(
            &prop::collection::vec(prop::sample::select(EDITS), 1..7),
            check,
        )
        .unwrap();
}

#[test]
fn on_an_overlay() {
    check_random_edits(&project(), 40, World::proctor);
}

#[test]
fn on_the_snapshot_of_another_commit() {
    let world = project();
    world.sh("git switch --quiet -c old; git rm -rq a/b d run.sh .gitignore; mkdir run.sh; echo x | tee -a a/one d run.sh/x a/gone");
    world.commit(&[]);
    world.run_with("echo x > x", &["--verify=true"]).exits(0);
    world.sh("git switch --quiet main");
    check_random_edits(&world, 40, World::proctor);
    assert_eq!(world.snapshots(), 1);
}

#[test]
fn in_a_copy() {
    project()
        .proctor_after(WITHOUT_OVERLAYS, &["doctor"])
        .says("workspaces are copies");
    check_random_edits(&project(), 15, |world, arguments| {
        world.proctor_after(WITHOUT_OVERLAYS, arguments)
    });
}

#[test]
fn files_that_the_worker_made_unreadable_are_still_saved() {
    let world = project();
    let branch = world
        .run_with("mkdir e; echo x > e/f; chmod 000 e/f e", &["--verify=true"])
        .exits(0)
        .branch();
    assert_eq!(world.sh(&format!("git show {branch}:e/f")), "x");
}

#[test]
fn work_that_cannot_be_saved_is_left_where_the_user_is_told() {
    let world = project();
    let run = world.run_with(
        "echo precious > a/one; mkdir -p $(printf 'x/%.0s' $(seq 300))",
        &["--verify=true"],
    );
    run.exits(1)
        .because("environment_error")
        .says("state/workspaces/1-1/work");
    world.sh("proctor stop; proctor status");
    assert_eq!(
        world.sh("cat \"$PROCTOR_HOME\"/workspaces/1-1/work/a/one"),
        "precious"
    );
}
