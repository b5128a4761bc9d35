//! An agent's own login to a subscription. The agent reads and renews it; Proctor only mounts the
//! file, and lets the agent reach its vendor.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proctor_sandbox::Environment;
use proctor_sandbox::confine::{Mount, Source};
use proctor_sandbox::host::{HOME, Turnstile};
use proctor_sandbox::workspace::Command;
use tokio::sync::Mutex;

use crate::gateway::AccountId;

/// Where an agent keeps its login, and whom that is for.
#[derive(Debug)]
pub(crate) struct Vendor {
    /// The variable that names the agent's directory, and its default under the home directory.
    pub(crate) dir: (&'static str, &'static str),
    pub(crate) file: &'static str,
    pub(crate) model_host: &'static str,
    pub(crate) login_host: &'static str,
    pub(crate) sign_in: &'static str,
}

#[derive(Debug, Clone)]
pub struct Login {
    vendor: &'static Vendor,
    pub file: PathBuf,
}

impl Login {
    pub(crate) fn of(vendor: &'static Vendor, caller: &Environment) -> Self {
        let dir = caller.dir(vendor.dir.0, vendor.dir.1).unwrap_or_default();
        Self {
            vendor,
            file: dir.join(vendor.file),
        }
    }

    /// How the user makes one.
    pub fn sign_in(&self) -> &'static str {
        self.vendor.sign_in
    }

    pub fn id(&self) -> AccountId {
        AccountId::of(&self.file)
    }

    /// Every command with this login must get the same `renewals`.
    pub fn lend(&self, command: &mut Command, renewals: Arc<Mutex<()>>) -> io::Result<Turnstile> {
        let Vendor {
            dir: (_, dir),
            file,
            model_host,
            login_host,
            ..
        } = self.vendor;
        let turnstile = Turnstile::new(login_host, &[model_host], self.file.clone(), renewals)?;
        // The file alone: beside it are settings that the user's own agent would obey.
        command.mounts.push(Mount::new(
            Path::new(HOME).join(dir).join(file),
            Source::Writable(self.file.clone()),
        ));
        command.reach.turnstile = Some(turnstile.clone());
        Ok(turnstile)
    }
}
