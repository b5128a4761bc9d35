//! Starts a command in a project's sandbox: capped, with its output redacted, and offline unless
//! it may reach something.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{Depot, Project, Result};
use crate::Redactor;
use crate::confine::disk::Disk;
use crate::confine::{Caps, Mount, Plan, Process};
use crate::host::{self, Egress, Reach};

/// Tools that would otherwise spend a minute finding out that there is no network.
const OFFLINE: [(&str, &str); 5] = [
    ("CARGO_NET_OFFLINE", "true"),
    ("GOPROXY", "off"),
    ("PIP_RETRIES", "0"),
    ("UV_OFFLINE", "1"),
    ("npm_config_offline", "true"),
];

/// Something to run in a workspace.
#[derive(Debug, Clone, Default)]
pub struct Command {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub stdin: String,
    /// See [`Plan::ports`].
    pub ports: Vec<u16>,
    pub mounts: Vec<Mount>,
    pub reach: Reach,
}

/// Where a command runs.
pub(super) struct Place<'a> {
    pub(super) project: &'a Project,
    /// The directory that its writes go to, and how much is in there already.
    pub(super) dir: &'a Path,
    pub(super) given: u64,
    pub(super) mounts: Vec<Mount>,
    pub(super) redactor: Redactor,
}

impl Depot {
    pub(super) async fn launch(&self, command: Command, place: Place<'_>) -> Result<Process> {
        let Command {
            argv,
            env: own,
            stdin,
            mut ports,
            mounts,
            reach,
        } = command;
        let Project { host, caps, .. } = place.project;
        let (mut env, own_ports) = (host.env.clone(), ports.len());
        if !reach.has_packages() {
            env.extend(OFFLINE.map(|(name, value)| (name.into(), value.into())));
        }
        if !reach.is_nowhere() {
            env.extend(Egress::variables());
        }
        let egress = (!reach.is_nowhere() || reach.granted.is_some())
            .then(|| Egress::new(&host.registries, reach));
        if let Some(egress) = &egress {
            ports.extend(egress.ports());
        }
        env.extend(own);
        let disk = Disk::new(place.dir, place.given, caps.disk);
        let plan = Plan {
            mounts: [place.mounts, host.mounts.clone(), mounts].concat(),
            argv,
            env,
            cwd: host::WORK.into(),
            stdin,
            ports,
            caps: Caps {
                disk: disk.room(),
                ..*caps
            },
        };
        let mut process = self.launcher.spawn(&plan).await?;
        (process.disk, process.redactor) = (Some(disk), Arc::new(place.redactor));
        if let Some(egress) = egress {
            process.traffic = egress.traffic();
            process.proxy = egress.serve(process.listeners.split_off(own_ports));
        }
        Ok(process)
    }
}
