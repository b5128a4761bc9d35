//! The directory that holds all of a user's state, and the lock that its one supervisor holds.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use proctor_api::Socket;
use proctor_engine::Environment;

use crate::failure::{Failure, Result};

#[derive(Debug, Clone)]
pub(crate) struct StateDir(PathBuf);

impl StateDir {
    pub(crate) fn of(env: &Environment) -> Result<Self> {
        let usual = || Some(env.dir("XDG_STATE_HOME", ".local/state")?.join("proctor"));
        let dir = env.get("PROCTOR_HOME").map(PathBuf::from).or_else(usual);
        let dir = dir.ok_or_else(|| io::Error::other("neither HOME nor PROCTOR_HOME is set"));
        let opened = dir.and_then(|dir| {
            fs_err::create_dir_all(&dir)?;
            fs_err::set_permissions(&dir, PermissionsExt::from_mode(0o700))?;
            fs_err::canonicalize(dir)
        });
        opened.map(Self).map_err(|error| {
            Failure::new(error)
                .hint("set PROCTOR_HOME to a directory of your own")
                .not_started()
        })
    }

    /// A node's is inside, so that one machine can have both.
    pub(crate) fn of_node(&self) -> io::Result<Self> {
        let dir = self.0.join("node");
        fs_err::create_dir_all(&dir).map(|()| Self(dir))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn socket(&self) -> io::Result<Socket> {
        Socket::in_dir(&self.0)
    }

    pub(crate) fn log_file(&self) -> PathBuf {
        self.0.join("supervisor.log")
    }

    /// Returns `None` if a supervisor is alive. The kernel frees the lock however its holder ends.
    pub(crate) fn try_lock(&self) -> io::Result<Option<File>> {
        let file = File::from(fs_err::File::create(self.0.join("supervisor.lock"))?);
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
