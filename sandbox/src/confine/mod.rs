//! Runs one command in its own user, mount, pid, network, IPC and UTS namespaces.
//!
//! Namespaces need a single-threaded process, so the supervisor executes its own binary again as a
//! [`Launcher`], whose child becomes the sandbox's init. The two sides share one socket:
//!
//! ```text
//! supervisor                         init
//!     plan, one line of JSON  ->
//!                             <-     STARTED and the listeners, or FAILED and why
//!     TERMINATE               ->     SIGTERM to everything, SIGKILL after the grace period
//!     KILL                    ->     SIGKILL at once
//!     end of file             ->     exit, which ends every process in the sandbox
//!                             <-     how it ended, as JSON, once no other process is left
//! ```

mod caps;
pub(crate) mod disk;
mod init;
mod plan;
mod process;
mod rename;
mod rootfs;
mod seccomp;
mod watchdog;

use std::io;
use std::time::Duration;

pub use caps::{Caps, Overrun};
pub use disk::is_disk_full;
pub use init::{serve_if_launcher, withhold_inherited_descriptors};
pub use plan::{Mount, Plan, Source, shell};
pub use process::{Exit, Launcher, Process, Stream};

/// The time between SIGTERM and SIGKILL for a sandbox that is stopped.
pub const GRACE: Duration = Duration::from_secs(2);

/// The user and group that a sandboxed process runs as, whoever started it.
pub(crate) const WORKER_ID: u32 = 1000;

/// How often a sandbox is measured against its caps.
const SAMPLE_PERIOD: Duration = Duration::from_millis(200);
const LAUNCHER_ARGUMENT: &str = "__sandbox";
const STARTED: u8 = b'+';
const FAILED: u8 = b'-';
const TERMINATE: u8 = b't';
const KILL: u8 = b'k';

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start the sandbox: {0}")]
    Start(String),
    #[error("lost contact with the sandbox: {0}")]
    Control(#[from] io::Error),
}

/// Names the step of a sandbox's start that a system call failed in.
trait Step<T> {
    fn step(self, what: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, what: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{what}: {}", error.into())))
    }
}

/// The result of a libc call that reports failure as -1.
fn checked(returned: impl Into<i64>) -> io::Result<i64> {
    match returned.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
