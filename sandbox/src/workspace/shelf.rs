//! A cache of immutable directories, each with a label. Snapshots and histories live on shelves.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use fs_err as fs;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scratch::{Scratch, ScratchDir, unique_name};

/// How many entries a shelf keeps, beside any that are in use.
const CAPACITY: usize = 3;
const LABEL: &str = "label.json";
/// Holds the boot's id until the entry has been synced. Nobody waits for that sync, so an entry
/// that still has this file after a reboot may be incomplete.
const UNSYNCED: &str = "unsynced";

static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

#[derive(Debug, Clone)]
pub(super) struct Shelf {
    pub(super) dir: PathBuf,
    pub(super) scratch: Scratch,
}

/// An entry, which stays on its shelf at least as long as this value lives.
#[derive(Debug)]
pub(super) struct Lease<L> {
    pub(super) dir: PathBuf,
    pub(super) label: L,
    lock: File,
}

impl Shelf {
    /// The entries that can be trusted, the most recently used first.
    pub(super) fn entries<L: DeserializeOwned>(&self) -> impl Iterator<Item = Lease<L>> {
        let is_whole = |dir: &PathBuf| {
            fs::read_to_string(dir.join(UNSYNCED)).map_or(true, |boot| boot == *BOOT)
        };
        self.by_last_use()
            .into_iter()
            .filter(is_whole)
            .filter_map(|dir| Lease::take(dir).ok())
    }

    pub(super) fn publish<L: Serialize + DeserializeOwned>(
        &self,
        draft: ScratchDir,
        label: &L,
    ) -> io::Result<Lease<L>> {
        fs::write(draft.path().join(UNSYNCED), &*BOOT)?;
        fs::write(draft.path().join(LABEL), serde_json::to_vec(label)?)?;
        let mut lease = Lease::take(draft.path().to_owned())?;
        lease.dir = self.dir.join(unique_name());
        fs::create_dir_all(&self.dir)?;
        draft.move_to(&lease.dir)?;

        for old in self.by_last_use().iter().skip(CAPACITY) {
            self.evict(old, false)?;
        }
        Ok(lease)
    }

    /// Returns false, and keeps the entry, if it is in use.
    pub(super) fn evict(&self, dir: &Path, is_dry: bool) -> io::Result<bool> {
        let lock = File::open(dir.join(LABEL));
        let is_free = lock.as_ref().map_or(true, |lock| lock.try_lock().is_ok());
        if is_free && !is_dry {
            self.scratch.discard(dir)?;
        }
        Ok(is_free)
    }

    /// Makes the entries of this boot trustworthy in the next.
    pub(super) fn sync(&self) -> io::Result<()> {
        for marker in self.by_last_use().into_iter().map(|dir| dir.join(UNSYNCED)) {
            if fs::read_to_string(&marker).is_ok_and(|boot| boot == *BOOT) {
                rustix::fs::syncfs(File::open(&marker)?)?;
                fs::remove_file(marker)?;
            }
        }
        Ok(())
    }

    pub(super) fn by_last_use(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut dirs: Vec<_> = entries.map(|entry| entry.path()).collect();
        dirs.sort_by_cached_key(|dir| std::cmp::Reverse(last_use(dir).ok()));
        dirs
    }
}

impl<L: DeserializeOwned> Lease<L> {
    fn take(dir: PathBuf) -> io::Result<Self> {
        let lock = File::open(dir.join(LABEL))?;
        lock.try_lock_shared()?;
        // Read by name, which fails if the entry was discarded just before it was locked.
        let label = serde_json::from_slice(&fs::read(dir.join(LABEL))?)?;
        Ok(Self { dir, label, lock })
    }

    /// Moves the entry to the front of its shelf.
    pub(super) fn mark_used(&self) -> io::Result<()> {
        self.lock.set_modified(SystemTime::now())
    }
}

pub(super) fn last_use(dir: &Path) -> io::Result<SystemTime> {
    fs::metadata(dir.join(LABEL))?.modified()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shelf(root: &Path) -> Shelf {
        Shelf {
            dir: root.join("shelf"),
            scratch: Scratch::open(root.join("scratch")).unwrap(),
        }
    }

    fn publish(shelf: &Shelf, label: u64) -> Lease<u64> {
        let lease = shelf.publish(shelf.scratch.dir().unwrap(), &label).unwrap();
        lease
            .lock
            .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(label))
            .unwrap();
        lease
    }

    fn labels(shelf: &Shelf) -> Vec<u64> {
        shelf.entries().map(|lease| lease.label).collect()
    }

    #[test]
    fn the_oldest_entries_go_unless_they_are_in_use() {
        let root = tempfile::tempdir().unwrap();
        let shelf = shelf(root.path());
        let _in_use = publish(&shelf, 1);
        for label in 2..=6 {
            publish(&shelf, label);
        }
        assert_eq!(labels(&shelf), [6, 5, 4, 1]);
    }

    #[test]
    fn only_synced_entries_survive_a_reboot() {
        let root = tempfile::tempdir().unwrap();
        let shelf = shelf(root.path());
        publish(&shelf, 1);
        shelf.sync().unwrap();
        publish(&shelf, 2);
        for marker in shelf
            .by_last_use()
            .iter()
            .map(|dir| dir.join(UNSYNCED))
            .filter(|marker| marker.exists())
        {
            fs::write(marker, "an earlier boot").unwrap();
        }
        shelf.sync().unwrap();
        assert_eq!(labels(&shelf), [1]);
    }
}
