//! Nodes on this machine, through a real NATS server, with workers that sleep.

use std::time::{Duration, Instant};

use proctor_testkit::{Nats, SAMPLE, World};

use crate::{EDIT_TEXT, PROCTOR};

const POOL: &str = "--pool=farm";

fn start() -> (World, Nats) {
    let world = World::new(PROCTOR, SAMPLE);
    let nats = Nats::start(&world, "");
    (world, nats)
}

/// Each task has a branch of its own.
fn submit(world: &World, tasks: usize, script: &str) -> Vec<String> {
    let submit = |_| {
        world.run_with(script, &[POOL, "--detach"]).exits(0).task()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    (0..tasks).map(submit).collect()
}

pub(crate) fn latency() {
    let (world, nats) = start();
    let _daemons = (nats.supervisor(&world), nats.node(&world, "one", 1));
    for (what, config, flags) in [
        ("here", "", &[][..]),
        ("on a node", "", &[POOL]),
        (
            "with the checks there too",
            "trusted_pools = ['farm']",
            &[POOL],
        ),
    ] {
        world.write("state/config.toml", config);
        let time = |_| {
            let started = Instant::now();
            world.run_with(EDIT_TEXT, flags).exits(0);
            started.elapsed()
        };
        let mut times = Vec::from_iter((0..21).map(time));
        times.sort();
        println!("  a warm run {what}: {:.0?}", times[times.len() / 2]);
    }
}

pub(crate) fn throughput() {
    for count in [1, 4] {
        let (world, nats) = start();
        let (_supervisor, _nodes) = (
            nats.supervisor(&world),
            Vec::from_iter((0..count).map(|node| nats.node(&world, &format!("n{node}"), 2))),
        );
        let (started, tasks) = (Instant::now(), count * 6);
        let ids = submit(&world, tasks, &format!("sleep 5; {EDIT_TEXT}"));
        world.sh(&format!("proctor wait {}", ids.join(" ")));
        println!(
            "  {count} nodes of 2 workers that take 5 s: {:.2} tasks a second",
            tasks as f64 / started.elapsed().as_secs_f64()
        );
    }
}

pub(crate) fn crowd() {
    const TASKS: usize = 1000;
    let (world, nats) = start();
    let (supervisor, _nodes) = (
        nats.supervisor(&world),
        [0, 1, 2, 3].map(|node| nats.node(&world, &format!("n{node}"), TASKS / 4)),
    );
    world.write(
        "home/tasks.toml",
        &String::from_iter((0..TASKS).map(|task| format!("[[task]]\ngoal = 'Task {task}'\n"))),
    );
    let started = Instant::now();
    world
        .proctor(&[
            "run",
            "--file=../tasks.toml",
            "--detach",
            POOL,
            &format!("--jobs={TASKS}"),
            "--command=echo asleep; exec sleep 1000",
        ])
        .exits(0);
    while world.sh("grep -l '\"asleep' \"$PROCTOR_HOME\"/transcripts/* | wc -l")
        != TASKS.to_string()
    {
        std::thread::sleep(Duration::from_secs(1));
    }
    let process = |what: &str| {
        world
            .sh(&format!("cd /proc/{}; {what}", supervisor.id()))
            .parse::<f64>()
            .unwrap()
    };
    let seconds = || process("awk '{print ($14 + $15) / 100}' stat");
    let (before, window) = (seconds(), Duration::from_secs(35));
    println!(
        "  {TASKS} attempts run after {:.1?}, and {before:.1} s of the supervisor's processor time",
        started.elapsed()
    );
    std::thread::sleep(window);
    world
        .proctor(&["status", "--json"])
        .exits(0)
        .never_says("node_lost");
    println!(
        "  it holds them with {:.0} MB and {:.1}% of a core",
        process("awk '/VmRSS/ {print $2 / 1000}' status"),
        (seconds() - before) / window.as_secs_f64() * 100.0
    );
}
