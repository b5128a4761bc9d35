//! Turns a view of one commit into a view of another, by writing only their difference.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use fs_err as fs;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};

use super::{Backend, Result};
use crate::git::{Change, Repo};

/// An upper layer, or a full copy, with the index that describes it.
pub(super) struct Layer<'a> {
    pub(super) repo: &'a Repo,
    pub(super) backend: Backend,
    pub(super) work: &'a Path,
    pub(super) index: &'a Path,
    /// No written file is dated earlier. One that looked older than the snapshot's build products
    /// would not be rebuilt, and the checks would pass on the old code.
    pub(super) not_before: SystemTime,
}

impl Layer<'_> {
    pub(super) fn apply(&self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let git = |line| self.repo.git_in(self.work, self.index, line);
        let (written, removed): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| change.new.exists());
        let files = || {
            removed
                .iter()
                .chain(&written)
                .filter(|change| !change.is_directory())
        };
        let entries = files().map(|change| change.new.record(&change.path));
        git("update-index -z --index-info").records(entries).run()?;

        let mut gone: Option<PathBuf> = None;
        for path in removed.iter().map(|change| self.path(change)) {
            if !gone.as_ref().is_some_and(|dir| path.starts_with(dir)) {
                self.remove(&path)?;
                gone = Some(path);
            }
        }
        let written = || files().filter(|change| change.new.exists());
        git("checkout-index --force -z --stdin")
            .records(written().map(|change| &change.path))
            .run()?;
        written().try_for_each(|change| self.freshen(&self.path(change)))?;
        Ok(())
    }

    fn path(&self, change: &Change) -> PathBuf {
        self.work.join(OsStr::from_bytes(&change.path))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.backend {
            // A whiteout: the device 0/0 hides its namesake in the layers below.
            Backend::Overlay => {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                Ok(rustix::fs::mknodat(
                    CWD,
                    path,
                    FileType::CharacterDevice,
                    Mode::empty(),
                    0,
                )?)
            }
            Backend::Copy if fs::symlink_metadata(path)?.is_dir() => fs::remove_dir_all(path),
            Backend::Copy => fs::remove_file(path),
        }
    }

    fn freshen(&self, path: &Path) -> io::Result<()> {
        let since_epoch = SystemTime::now()
            .max(self.not_before)
            .duration_since(UNIX_EPOCH);
        let time = Timespec::try_from(since_epoch.unwrap_or_default()).map_err(io::Error::other)?;
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        Ok(rustix::fs::utimensat(
            CWD,
            path,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}
