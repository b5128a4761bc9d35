//! For tests only. Git, SQLite, the sandbox and the binary are real; only the model and the forge are scripted.

#![allow(clippy::unwrap_used, reason = "a harness fails a test by panicking")]

mod agent;
mod collector;
mod fleet;
mod fuzz;
mod github;
mod loopback;
mod model;
mod outcome;
mod port;
mod protocols;
mod vendors;
mod world;

pub use agent::{Agent, call};
pub use collector::{Collector, Span};
pub use fleet::{Daemon, Nats};
pub use fuzz::mutations;
pub use github::{Fault, GitHub, Place, TOKEN};
pub use model::{KEY, Model, Reply, Seen};
pub use outcome::{Outcome, Running};
pub use port::Port;
pub use vendors::{FRESH_TOKEN, Vendors};
pub use world::{World, processes_marked};

/// A project whose check passes once `answer` holds 42.
pub const SAMPLE: &[(&str, &str)] = &[
    ("proctor.toml", "verify = 'sh check.sh'\n"),
    (
        "check.sh",
        "read -r answer < answer\necho \"the answer is $answer\"\n[ \"$answer\" = 42 ]\n",
    ),
    ("answer", "41\n"),
    ("docs/guide/intro.md", "Hello\n"),
    (".gitignore", "*.log\n/build/\n"),
];
/// A worker's script that mends [`SAMPLE`].
pub const FIX: &str = "echo 42 > answer";
