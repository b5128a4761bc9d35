//! Makes two kinds of rename work that the kernel would refuse in a sandbox.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::seccomp::Rename;
use crate::workspace::remove_tree;

/// Returns true if nothing is left for the kernel to do. `mounted` are the writable mounts of files.
pub(super) fn assist(rename: &Rename, mounted: &[PathBuf]) -> io::Result<bool> {
    let identity = |path: &Path| {
        path.symlink_metadata()
            .ok()
            .map(|file| (file.dev(), file.ino()))
    };
    for file in mounted {
        if identity(&rename.target()?) == identity(file) {
            return overwrite(&rename.source()?, file).map(|()| true);
        }
    }
    prepare(&rename.source()?).map(|()| false)
}

/// Nothing can be renamed onto a mount point, yet that is how an agent saves its renewed login. If
/// that failed, the user would be logged out.
fn overwrite(source: &Path, target: &Path) -> io::Result<()> {
    // It is never empty, since other sandboxes may be reading it.
    let mut target = fs::OpenOptions::new().write(true).open(target)?;
    let length = io::copy(&mut fs::File::open(source)?, &mut target)?;
    target.set_len(length)?;
    target.sync_all()?;
    fs::remove_file(source)
}

/// An unprivileged overlay refuses, with `EXDEV`, to rename a directory that exists in a lower layer,
/// which breaks `git mv`. Replacing it with a twin that lives in the upper layer cures that.
fn prepare(source: &Path) -> io::Result<()> {
    // Without its trailing slash, so that a symlink is not followed.
    let source: PathBuf = source.components().collect();
    if !source.symlink_metadata()?.is_dir() || on_other_filesystem(&source)? {
        return Ok(());
    }
    let twin = source.with_file_name(format!(".proctor-{}", uuid::Uuid::new_v4().simple()));
    match fs::rename(&source, &twin) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            // The original goes only once its twin is whole.
            if let Err(error) = link_tree(&source, &twin) {
                return remove_tree(&twin).and(Err(error));
            }
            remove_tree(&source)?;
        }
        probe => probe?,
    }
    fs::rename(&twin, &source)
}

fn on_other_filesystem(dir: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statfs(dir)?.f_type != libc::OVERLAYFS_SUPER_MAGIC)
}

/// Hard links keep each file's identity and times, as a rename would.
fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            link_tree(&entry.path(), &target)?;
        } else {
            fs::hard_link(entry.path(), target)?;
        }
    }
    fs::set_permissions(to, from.metadata()?.permissions())
}
