//! Bounds the cache of snapshots and histories, over all repositories.

use std::io;
use std::time::Duration;

use fs_err as fs;

use super::Depot;
use super::shelf::last_use;
use crate::confine::disk;

/// Remembers an entry's size, which never changes much and is slow to count.
const SIZE: &str = "size";

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// How long a thing is kept unused.
    pub age: Duration,
    /// In bytes. Past this, the least recently used go first.
    pub size: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Freed {
    pub count: u64,
    pub bytes: u64,
}

impl Retention {
    /// Of things with an age and a size, those that are not to be kept.
    pub fn surplus<T>(self, mut things: Vec<(Duration, u64, T)>) -> impl Iterator<Item = (u64, T)> {
        things.sort_by_key(|(age, ..)| *age);
        let mut total = 0_u64;
        things.into_iter().filter_map(move |(age, size, thing)| {
            total = total.saturating_add(size);
            (age >= self.age || total > self.size).then_some((size, thing))
        })
    }
}

impl Freed {
    pub fn add(&mut self, bytes: u64) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
    }
}

impl Depot {
    /// Removes what `retention` does not keep, unless it is in use.
    pub fn collect(&self, retention: Retention, is_dry: bool) -> io::Result<Freed> {
        let (shelves, mut entries) = (self.shelves()?, Vec::new());
        for shelf in &shelves {
            for dir in shelf.by_last_use() {
                let remembered = fs::read_to_string(dir.join(SIZE))
                    .ok()
                    .and_then(|size| size.parse().ok());
                let size = remembered.unwrap_or_else(|| {
                    let size = disk::usage(&dir);
                    let _ = fs::write(dir.join(SIZE), size.to_string());
                    size
                });
                let age =
                    last_use(&dir).map_or(Duration::MAX, |used| used.elapsed().unwrap_or_default());
                entries.push((age, size, (shelf, dir)));
            }
        }
        let mut freed = Freed::default();
        for (size, (shelf, dir)) in retention.surplus(entries) {
            if shelf.evict(&dir, is_dry)? {
                freed.add(size);
            }
        }
        self.scratch.flush();
        Ok(freed)
    }
}
