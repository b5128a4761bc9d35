//! Holds a sandbox to its cap on disk space, from outside. Quotas need root.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use walkdir::WalkDir;

use super::Overrun;
use crate::blocking;

/// A sandbox is stopped before it takes the last of this, or of a fifth of what it found free.
const RESERVE: u64 = 1 << 30;
/// Others may free space as fast as a sandbox takes it, so it is also counted this often.
const RECOUNT: Duration = Duration::from_secs(20);
/// A sandbox needs this much to start.
const LEAST_ROOM: u64 = 1 << 20;

/// The directory that a sandbox's writes end up in.
#[derive(Debug)]
pub(crate) struct Disk {
    dir: PathBuf,
    cap: u64,
    reserve: u64,
    /// What was there before the sandbox.
    given: u64,
    /// At the last count: what the sandbox had written, and what was free.
    used: u64,
    free: u64,
    counted: Instant,
}

impl Disk {
    pub(crate) fn new(dir: &Path, given: u64, cap: u64) -> Self {
        let free = free_space(dir);
        Self {
            dir: dir.to_owned(),
            cap,
            reserve: RESERVE.min(free / 5),
            given,
            used: 0,
            free,
            counted: Instant::now(),
        }
    }

    /// The most that the sandbox can write from now on.
    pub(crate) fn room(&self) -> u64 {
        self.cap
            .min(self.free.saturating_sub(self.reserve))
            .max(LEAST_ROOM)
    }

    /// Walks the directory only if the free space says that a cap may have been passed.
    pub(super) async fn sample(&mut self) -> Option<Overrun> {
        let free = free_space(&self.dir);
        let at_most = self.used.saturating_add(self.free.saturating_sub(free));
        if self.judge(at_most, free).is_some() || self.counted.elapsed() > RECOUNT {
            return self.count().await;
        }
        None
    }

    pub(super) async fn count(&mut self) -> Option<Overrun> {
        let dir = self.dir.clone();
        (self.free, self.counted) = (free_space(&dir), Instant::now());
        self.used = blocking(move || usage(&dir))
            .await
            .saturating_sub(self.given);
        self.judge(self.used, self.free)
    }

    /// On a disk that is nearly full, those that have written little may go on.
    fn judge(&self, used: u64, free: u64) -> Option<Overrun> {
        if used > self.cap {
            return Some(Overrun::Disk(self.cap));
        }
        (free <= self.reserve + self.reserve / 4 && used > self.reserve / 4)
            .then_some(Overrun::FullDisk(used))
    }
}

pub fn is_disk_full(dir: &Path) -> bool {
    free_space(dir) < LEAST_ROOM
}

fn free_space(dir: &Path) -> u64 {
    // A file system without a size says that it has no blocks.
    let sized = rustix::fs::statvfs(dir)
        .ok()
        .filter(|disk| disk.f_blocks > 0);
    sized.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Everything under `dir` that can be read. No link is followed.
pub(crate) fn contents(dir: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    WalkDir::new(dir).into_iter().flatten().filter_map(|entry| {
        let file = entry.metadata().ok()?;
        Some((entry.into_path(), file))
    })
}

/// A sparse file counts in full, as it would once it is saved. Hard links share their file.
pub(crate) fn usage(dir: &Path) -> u64 {
    let mut linked = std::collections::HashSet::new();
    contents(dir)
        .filter(|(_, file)| file.is_dir() || file.nlink() == 1 || linked.insert(file.ino()))
        .map(|(_, file)| file.len().max(file.blocks() * 512))
        .fold(0, u64::saturating_add)
}
