//! Submodules, checked out from the user's own copies of them. Nothing is fetched, so a commit that
//! exists only on this machine serves as well as any.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{Result, history, metadata};
use crate::git::{Oid, Repo};

/// Fills the submodules of `commit`, which is checked out in `work`, and theirs in turn. Returns the
/// paths of those that stay empty.
pub(super) fn check_out_all(repo: &Repo, commit: &Oid, work: &Path) -> Result<Vec<PathBuf>> {
    walk(repo, commit, Path::new(""), &|module, pinned, path| {
        check_out(module, pinned, &work.join(path))
    })
}

/// The paths of the submodules whose commits this machine lacks.
pub(super) fn absent(repo: &Repo, commit: &Oid) -> Result<Vec<PathBuf>> {
    walk(repo, commit, Path::new(""), &|_, _, _| Ok(()))
}

fn walk(
    repo: &Repo,
    commit: &Oid,
    above: &Path,
    visit: &dyn Fn(&Repo, &Oid, &Path) -> Result<()>,
) -> Result<Vec<PathBuf>> {
    let mut absent = Vec::new();
    for (path, pinned) in repo.submodules(commit)? {
        let from_top = above.join(OsStr::from_bytes(&path));
        match repo.submodule(commit, path.as_ref(), &pinned) {
            Some(module) => {
                visit(&module, &pinned, &from_top)?;
                absent.extend(walk(&module, &pinned, &from_top, visit)?);
            }
            None => absent.push(from_top),
        }
    }
    Ok(absent)
}

/// It gets a `.git` with that one commit, since builds look for one.
fn check_out(module: &Repo, pinned: &Oid, dir: &Path) -> Result<()> {
    let git_dir = dir.join(".git");
    metadata::write_skeleton(&git_dir, module, pinned, &module.excludes())?;
    fs::write(git_dir.join("shallow"), format!("{pinned}\n"))?;
    module
        .git_in(dir, &git_dir.join("index"), "read-tree --reset -u")
        .args([pinned.as_str()])
        .run()?;
    history::pack(
        module,
        format!("--shallow {pinned}\n{pinned}\n").into(),
        &git_dir.join("objects"),
    )
}
