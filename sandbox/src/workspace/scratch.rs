//! Directories that may be deleted at any time, and the thread that deletes them.
//!
//! Deleting a large tree can take a minute, so nobody waits for it: a directory is renamed in here
//! and goes in the background. What a crash leaves behind goes on the next start.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use fs_err as fs;

#[derive(Debug, Clone)]
pub(super) struct Scratch {
    root: PathBuf,
    chores: mpsc::Sender<Chore>,
}

enum Chore {
    Delete(PathBuf),
    Report(mpsc::Sender<()>),
}

/// A new directory, deleted when dropped unless it has been [moved out](Self::move_to).
#[derive(Debug)]
pub struct ScratchDir {
    path: PathBuf,
    scratch: Scratch,
}

impl Scratch {
    pub(super) fn open(root: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&root)?;
        // A setgid parent would give new files its group. An overlay cannot copy up a file whose
        // group is not mapped into the sandbox, and only the user's own is.
        fs::set_permissions(&root, PermissionsExt::from_mode(0o700))?;
        let (chores, queue) = mpsc::channel();
        std::thread::spawn(move || queue.into_iter().for_each(Chore::perform));
        let this = Self { root, chores };
        for leftover in fs::read_dir(&this.root)? {
            // The user chooses where the depot is, and may have a `scratch` of their own there.
            let leftover = leftover?;
            if uuid::Uuid::try_parse_ascii(leftover.file_name().as_encoded_bytes()).is_ok() {
                this.delete(leftover.path());
            }
        }
        Ok(this)
    }

    pub(super) fn dir(&self) -> io::Result<ScratchDir> {
        let path = self.root.join(unique_name());
        fs::create_dir(&path)?;
        Ok(ScratchDir {
            path,
            scratch: self.clone(),
        })
    }

    /// Takes a directory from elsewhere in the depot out of sight at once.
    pub(super) fn discard(&self, dir: &Path) -> io::Result<()> {
        fs::rename(dir, self.dir()?.path())
    }

    /// Returns once everything dropped so far is deleted.
    pub(super) fn flush(&self) {
        let (done, wait) = mpsc::channel();
        let _ = self.chores.send(Chore::Report(done));
        let _ = wait.recv();
    }

    fn delete(&self, dir: PathBuf) {
        let _ = self.chores.send(Chore::Delete(dir));
    }
}

impl ScratchDir {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn move_to(&self, destination: &Path) -> io::Result<()> {
        fs::rename(&self.path, destination)
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        self.scratch.delete(std::mem::take(&mut self.path));
    }
}

impl Chore {
    fn perform(self) {
        match self {
            Self::Delete(dir) if dir.exists() => {
                if let Err(error) = remove_tree(&dir) {
                    tracing::warn!("{error}");
                }
            }
            Self::Delete(_) => {}
            Self::Report(done) => drop(done),
        }
    }
}

/// Removes a directory whatever its modes: an overlay's work directory has 000, and Go's module
/// cache is read-only.
pub fn remove_tree(dir: &Path) -> io::Result<()> {
    fs::remove_dir_all(dir).or_else(|_| unlock(dir).and(fs::remove_dir_all(dir)))
}

fn unlock(dir: &Path) -> io::Result<()> {
    let mut pending = vec![dir.to_owned()];
    while let Some(dir) = pending.pop() {
        fs::set_permissions(&dir, PermissionsExt::from_mode(0o700))?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            pending.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}

pub(super) fn unique_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
