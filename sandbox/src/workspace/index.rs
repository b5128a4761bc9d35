//! A workspace's git index: the one thing in it whose size follows the repository's.

use std::io;
use std::path::Path;

use fs_err as fs;
use fs_err::os::unix::fs::FileExt;
use sha1::{Digest, Sha1};

use super::Result;
use crate::git::{Change, Repo};

const SHA1_SIZE: usize = 20;

/// Writes the snapshot's index, with `changes` made to it, into a work tree's `.git`.
pub(super) fn write(repo: &Repo, snapshots: &Path, work: &Path, changes: &[Change]) -> Result<()> {
    let index = work.join(".git/index");
    fs::copy(snapshots, &index)?;
    if changes.is_empty() {
        return Ok(());
    }
    let is_sha1 = repo.object_format() == "sha1";
    let update = repo.git_in(work, &index, "update-index -z --index-info");
    let update = update.setting(&format!("index.skipHash={is_sha1}"));
    update.records(Change::index_records(changes)).run()?;
    if is_sha1 {
        add_checksum(&index)?;
    }
    Ok(())
}

/// Git spends half its time on this checksum, since its SHA-1 also looks for collisions. It cannot
/// be left out: older versions of libgit2, which build scripts use, insist on it.
fn add_checksum(index: &Path) -> io::Result<()> {
    let bytes = fs::read(index)?;
    let end = bytes.len().saturating_sub(SHA1_SIZE);
    let file = fs::OpenOptions::new().write(true).open(index)?;
    file.write_all_at(&Sha1::digest(&bytes[..end]), end as u64)
}
