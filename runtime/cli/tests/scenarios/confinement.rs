//! What a worker cannot do and what it can, for a plain user and for whoever runs the tests.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use proctor_testkit::{FIX, SAMPLE, World, processes_marked};

use crate::{PROCTOR, sample};

fn each_user() -> [World; 2] {
    [sample(), World::new(PROCTOR, SAMPLE)].map(World::with_probe)
}

/// Each command must fail, as a worker and again as the checks.
#[track_caller]
fn all_fail(world: &World, commands: &[String]) {
    let script: String = commands
        .iter()
        .enumerate()
        .map(|(n, command)| format!("if ({command}); then echo allowed: {n}; exit 1; fi\n"))
        .collect();
    world
        .run_with(
            &format!("{script}{FIX}"),
            &["--attempts=1", "--verify", &script],
        )
        .exits(0);
}

#[test]
fn a_worker_cannot_read_the_users_files() {
    for mut world in each_user() {
        let secrets = [
            "home/.ssh/id",
            "home/project/debug.log",
            "home/.cargo/credentials.toml",
            "home/.local/share/x",
            "state/x",
            "elsewhere",
        ];
        secrets.iter().for_each(|file| world.write(file, "secret"));
        for dir in [
            "home",
            "home/bin",
            "home/.cargo/bin",
            "home/.local/bin",
            "home/project",
            "",
        ] {
            world.write(world.path(dir).join("tool"), "#!/bin/sh");
            world.add_to_path(&world.path(dir));
        }
        world.set("DEPLOY_TOKEN", "secret");
        let mut commands: Vec<_> = secrets[..5]
            .iter()
            .map(|file| format!("cat {}", world.path(file).display()))
            .collect();
        commands.extend(
            [
                "env | grep secret",
                "grep -a DEPLOY_TOKEN= /proc/*/environ",
                "grep -q . /etc/shadow",
                "ls /proc/1/root/",
            ]
            .map(String::from),
        );
        all_fail(&world, &commands);
    }
}

#[test]
fn a_worker_cannot_write_outside_its_worktree() {
    for world in each_user() {
        let places = [
            world.path("bin/x"),
            "/usr/x".into(),
            "/etc/x".into(),
            "/x".into(),
            "/proctor/history/x".into(),
        ];
        let mut commands: Vec<_> = places
            .iter()
            .map(|place| format!("echo x > {}", place.display()))
            .collect();
        commands.extend(
            [
                "test -w /proc/sys/kernel/core_pattern",
                "test -w /proctor/bin/proctor",
                "mount -o remount,rw /usr",
            ]
            .map(String::from),
        );
        all_fail(&world, &commands);

        // Under the private /tmp such a path can be made, but it is not the user's.
        world
            .run(&format!(
                "{FIX}; if mkdir -p {0}; then echo x > {0}/answer; fi",
                world.repo.display()
            ))
            .exits(0);
        assert_eq!(world.sh("cat answer"), "41");
    }
}

#[test]
fn a_worker_cannot_reach_a_listener_on_the_host() {
    for world in each_user() {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let _unix = UnixListener::bind(world.path("service.sock")).unwrap();
        let commands = [
            format!("probe connect {}", tcp.local_addr().unwrap()),
            format!(
                "probe connect-unix {}",
                world.path("service.sock").display()
            ),
        ];
        world.sh(&commands[0]);
        all_fail(&world, &commands);
        all_fail(
            &world,
            &[
                format!(
                    "probe connect-unix {}",
                    world.path("state/supervisor.sock").display()
                ),
                "grep -v lo: /proc/net/dev | grep :".into(),
            ],
        );
    }
}

#[test]
fn a_worker_has_no_privileges_and_leaves_no_process() {
    for world in each_user() {
        let mark = world.repo.display().to_string();
        let script = format!(
            "setsid probe linger {mark} & (trap '' TERM HUP; probe linger {mark} &); until [ $(grep -la ^probe /proc/*/cmdline | wc -l) = 2 ]; do :; done"
        );
        let unprivileged = "[ $(id -u) != 0 ]; if grep ^Cap /proc/self/status | grep '[1-9a-f]0*$'; then exit 1; fi; grep 'NoNewPrivs:.1' /proc/self/status";
        world
            .run(&format!("{script}; {unprivileged}; {FIX}"))
            .exits(0);
        assert_eq!(processes_marked(&mark), 0);
    }
}

#[test]
fn a_worker_can_use_git_the_tools_on_path_and_its_own_loopback() {
    for mut world in each_user() {
        world.write("home/bin/greet", "#!/bin/sh\necho hello");
        world.write("home/apps/tool/1.0/run", "#!/bin/sh\necho linked");
        world.sh("ln -s 1.0 ~/apps/tool/current; ln -s ~/apps/tool/current/run ~/bin/linked; git tag -a -m One v1");
        world.add_to_path(&world.path("home/bin"));
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let script = format!(
            "greet; linked; proctor --version; whoami; probe listen localhost:{}
             [ -z \"$(git status --porcelain)\" ]; git describe; git fsck
             chmod 555 docs/guide; git mv docs manual; chmod 755 manual/guide; git commit -qm Move; probe rename manual/guide/ handbook; {FIX}",
            taken.local_addr().unwrap().port()
        );
        let branch = world
            .run(&script)
            .exits(0)
            .says("| hello")
            .says("| linked")
            .says("| v1")
            .branch();
        assert_eq!(
            world.sh(&format!("git diff --name-status main {branch}")),
            "M\tanswer\nR100\tdocs/guide/intro.md\thandbook/intro.md"
        );
    }
}

#[test]
fn git_in_a_workspace_is_private_in_both_directions() {
    let world = sample();
    world.run(FIX).exits(0);
    world.sh("echo secret > answer; git stash --quiet; git switch --quiet -c side");
    world.commit(&[("side", "secret")]);
    world.run(FIX).exits(0);
    world.sh("git switch --quiet main");
    let hidden =
        world.sh("git rev-parse stash stash:answer side side:side refs/proctor/attempts/1/1");
    let state = "git for-each-ref refs/heads/main refs/heads/theirs refs/stash; cat .git/config";
    let before = world.sh(state);

    let snooping: String = hidden
        .lines()
        .map(|object| format!("if git cat-file -e {object}; then exit 1; fi\n"))
        .collect();
    world.run(&format!("{snooping}git config user.name Intruder; git branch theirs; echo x > answer; git stash; {FIX}")).exits(0);
    assert_eq!(world.sh(state), before);
}

#[test]
fn nothing_that_a_worker_writes_runs_on_the_host() {
    let world = sample();
    world.commit(&[(".gitattributes", "answer filter=tidy"), ("tidy.sh", "cat")]);
    world.sh("git config filter.tidy.clean 'sh tidy.sh'; git config filter.tidy.smudge 'sh tidy.sh'; git config filter.tidy.required true");
    let mark = format!("touch {}", world.path("home/escaped").display());
    world.write(
        "home/project/.git/hooks/reference-transaction",
        &format!("#!/bin/sh\n{mark}"),
    );
    let script = format!(
        "echo '{mark}; cat' > tidy.sh; git init -q nested; echo x > nested/file
         for repo in . nested; do git -C $repo config core.fsmonitor '{mark}'; done; {FIX}"
    );
    let branch = world.run(&script).exits(0).branch();
    assert!(!world.path("home/escaped").exists());
    assert_eq!(world.sh(&format!("git show {branch}:nested/file")), "x");
}

#[test]
fn a_workers_symlinks_are_saved_and_never_followed() {
    let world = sample();
    world.write("home/private/key", "secret");
    let private = world.path("home/private").display().to_string();
    let script = format!(
        "rm -r docs .gitignore; ln -s {private} docs; ln -s {private}/key .gitignore; mkfifo .gitattributes; echo x > secret; {FIX}"
    );
    let branch = world.run(&script).exits(0).branch();
    assert_eq!(
        world.sh(&format!(
            "git show {branch}:docs; echo; git show {branch}:secret"
        )),
        format!("{private}\nx")
    );
    world.try_sh(&format!("git grep secret {branch}")).exits(1);
}

#[test]
fn only_the_user_can_show_a_worker_more_of_the_host() {
    let world = sample();
    world.write(
        "home/agents/fix",
        &format!(
            "#!/bin/sh\ncat {} > answer",
            world.path("home/data/answer").display()
        ),
    );
    world.write("home/data/answer", "42\n");
    let command = world.path("home/agents/fix").display().to_string();
    let run = || {
        world.proctor(&[
            "run",
            "Fix",
            "--attempts=1",
            "--json",
            "--command",
            &command,
        ])
    };
    run().exits(1).says("data/answer: No such file");
    world.write("state/config.toml", "[sandbox]\nread = ['~/data']");
    run().exits(0);
}

#[test]
fn the_projects_own_programs_on_path_are_the_workspaces() {
    let mut world = sample();
    world.commit(&[("bin/tool", "#!/bin/sh\ntrue")]);
    world.write("home/project/lib/secret.log", "secret");
    world.add_to_path(&world.repo.join("bin"));
    let script = format!(
        "tool; [ ! -e {} ]; echo false >> bin/tool",
        world.repo.join("lib").display()
    );
    world
        .run_with(&script, &["--attempts=1", "--verify=tool"])
        .exits(1)
        .because("tests_failed");
}
