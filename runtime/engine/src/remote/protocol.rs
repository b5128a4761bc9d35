//! What a supervisor and a node say to each other about one job. None of it holds a key.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use proctor_kernel::{Reason, Worker};
use proctor_sandbox::confine::{Exit, Stream};
use proctor_sandbox::git::{Likeness, Oid};
use proctor_sandbox::workspace::Command;
use proctor_store::Kind;
use proctor_verifier::Run;
use proctor_workers::gateway::{Amount, Demand, Notice, Prices, Reservation};
use serde::{Deserialize, Serialize};

use crate::builder::Ground;

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Always the first, with the commit to be worked on.
    Prepare(Box<Groundwork>, Oid),
    Check {
        script: String,
        time_limit: Duration,
    },
    Work(Box<Duty>),
    Allow(String),
    Bridge(Flow),
    /// Answered with a number.
    Fingerprint,
    /// Answered with a [`Captured`], or why there is none.
    Capture {
        allowance: u64,
        is_final: bool,
    },
    Stop,
    /// The work is saved, and the node need not keep it.
    Release,
}

/// From the node.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    /// With the commits that it has. Answered with a parcel's name, or why there is none.
    NeedsCode(Vec<Oid>),
    Says(Kind, String),
    Prepared(Result<(), Reason>),
    Checked(Result<Box<Run>, String>),
    Printed(Stream, String),
    /// A sign of life that is no output.
    Stirred,
    Bridge(Flow),
    /// Answered as a ledger does.
    Reserves(Demand),
    Settles(Option<Reservation>, Amount),
    Notices(Notice),
    Exited(Result<Exit, Reason>),
}

/// All that decides which snapshot a node uses.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Groundwork {
    /// On the supervisor's machine. It only tells repositories apart.
    pub(crate) repository: PathBuf,
    pub(crate) likeness: Likeness,
    pub(crate) ground: Ground,
    pub(crate) workers: Vec<Worker>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Duty {
    pub(crate) attempt: String,
    pub(crate) worker: Worker,
    pub(crate) prices: Prices,
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    stdin: String,
    hosts: Vec<String>,
}

/// Bytes of one connection to the MCP bridge. None at all close it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Flow {
    pub(crate) connection: u64,
    pub(crate) bytes: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Captured {
    pub(crate) commit: Oid,
    pub(crate) parcel: String,
    pub(crate) left_out: Vec<String>,
}

impl Duty {
    pub(crate) fn new(
        attempt: String,
        worker: &Worker,
        Command {
            argv,
            env,
            stdin,
            reach,
            ..
        }: Command,
        prices: &Prices,
    ) -> Self {
        let hosts = reach.hosts.iter().map(ToString::to_string).collect();
        Self {
            attempt,
            worker: worker.clone(),
            prices: prices.clone(),
            argv,
            env,
            stdin,
            hosts,
        }
    }

    /// It mounts nothing: what a sandbox sees of a node is for that node to say.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command {
            argv: self.argv.clone(),
            env: self.env.clone(),
            stdin: self.stdin.clone(),
            ..Command::default()
        };
        command.reach.hosts = self
            .hosts
            .iter()
            .filter_map(|host| host.clone().try_into().ok())
            .collect();
        command
    }
}
