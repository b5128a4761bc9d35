//! Saves a workspace while its worker is still running.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::capture::{DEPTH_LIMIT, OPAQUE};
use super::{Result, Unsaved};
use crate::confine::disk;
use crate::git::{Oid, Repo};

impl Unsaved {
    /// Changes whenever a file does.
    pub fn fingerprint(&self) -> u64 {
        use std::hash::{DefaultHasher, Hash, Hasher};
        let mut hasher = DefaultHasher::new();
        for (path, file) in disk::contents(&self.files()) {
            (
                path,
                file.len(),
                file.mode(),
                file.mtime(),
                file.mtime_nsec(),
            )
                .hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The tree as it is now, with no file larger than `allowance`, and new files up to that in all.
    ///
    /// A running worker could swap a directory for a link to the host's files while git reads it. So
    /// git reads a mirror of hard links, which the worker cannot rearrange.
    #[tracing::instrument(skip_all)]
    pub fn checkpoint(&self, repo: &Repo, allowance: u64) -> Result<Oid> {
        let mirror = self.scratch.dir()?;
        let open = |path: &std::path::Path| open_dir(CWD, path).map_err(io::Error::from);
        link_all(
            open(&self.files())?,
            open(mirror.path())?.as_fd(),
            allowance,
            0,
        )
        .map_err(io::Error::from)?;
        Ok(self
            .capture_from(repo, mirror.path(), &self.origin()?, allowance)?
            .tree)
    }
}

fn open_dir(parent: BorrowedFd<'_>, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}

fn link_all(
    from: OwnedFd,
    to: BorrowedFd<'_>,
    largest: u64,
    depth: usize,
) -> rustix::io::Result<()> {
    if depth > DEPTH_LIMIT {
        return Err(Errno::LOOP);
    }
    let mut mark = [0];
    if rustix::fs::fgetxattr(&from, OPAQUE, &mut mark[..]).is_ok() {
        rustix::fs::fsetxattr(to, OPAQUE, &mark, XattrFlags::empty())?;
    }
    let link = |name: &CStr| {
        let file = rustix::fs::statat(&from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(file.st_mode) {
            FileType::Directory => {
                rustix::fs::mkdirat(to, name, Mode::RWXU)?;
                link_all(
                    open_dir(from.as_fd(), name)?,
                    open_dir(to, name)?.as_fd(),
                    largest,
                    depth + 1,
                )
            }
            // A whiteout.
            FileType::CharacterDevice => {
                rustix::fs::mknodat(to, name, FileType::CharacterDevice, Mode::empty(), 0)
            }
            FileType::Symlink => {
                rustix::fs::symlinkat(rustix::fs::readlinkat(&from, name, [])?, to, name)
            }
            FileType::RegularFile if file.st_size as u64 <= largest => {
                rustix::fs::linkat(&from, name, to, name, AtFlags::empty())
            }
            _ => Ok(()),
        }
    };
    for entry in Dir::read_from(&from)? {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            match link(entry.file_name()) {
                // The worker has removed it meanwhile.
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}
