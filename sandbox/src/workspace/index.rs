//! A workspace's git index: the one thing in it whose size follows the repository's.

use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};
use fs_err as fs;
use fs_err::os::unix::fs::FileExt;
use sha1::{Digest, Sha1};

use super::Result;
use crate::git::{Change, Oid, Repo};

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

/// The paths in a worker's index, in order. It is read as data and never given to git. An index
/// that is not in the usual format has none.
pub(super) fn staged_paths(work: &Path, commit: &Oid) -> Vec<BString> {
    let (git_dir, index) = (work.join(".git"), work.join(".git/index"));
    let is_real = git_dir.symlink_metadata().is_ok_and(|dir| dir.is_dir())
        && index.symlink_metadata().is_ok_and(|file| file.is_file());
    let bytes = is_real
        .then(|| fs::read(index).ok())
        .flatten()
        .unwrap_or_default();
    let Some(([b'D', b'I', b'R', b'C', 0, 0, 0, 2 | 3, count @ ..], mut rest)) =
        bytes.split_first_chunk::<12>()
    else {
        return Vec::new();
    };
    // An entry is 40 bytes of stat data, an id, flags, perhaps more flags, and a padded path.
    let flags = 40 + commit.as_str().len() / 2;
    let entry = |_| {
        let start = flags + if rest.get(flags)? & 0x40 == 0 { 2 } else { 4 };
        let path = rest.get(start..)?.split_once_str("\0")?.0;
        rest = rest.get((start + path.len() + 1).next_multiple_of(8)..)?;
        Some(path.into())
    };
    (0..u32::from_be_bytes(*count)).map_while(entry).collect()
}
