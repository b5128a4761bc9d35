//! Finds a commit's submodules, and the user's copies of them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};

use super::{Oid, Repo, Result, records};

impl Repo {
    /// The path and the pinned commit of each.
    pub(crate) fn submodules(&self, commit: &Oid) -> Result<Vec<(BString, Oid)>> {
        let paths: Vec<_> = self
            .declared_submodules(commit)
            .into_iter()
            .map(|(_, path)| path)
            .collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let entries = self
            .files(commit, &paths)?
            .into_iter()
            .filter(|(_, entry)| entry.is_submodule());
        Ok(entries.map(|(path, entry)| (path, entry.oid)).collect())
    }

    /// A copy of the submodule at `path` that has the commit `pinned`: the one in the work tree, or
    /// one that git keeps for it.
    pub(crate) fn submodule(&self, commit: &Oid, path: &BStr, pinned: &Oid) -> Option<Self> {
        let path = Path::new(OsStr::from_bytes(path));
        let (root, has_it) = (self.root().join(path), |module: &Self| {
            module
                .objects()
                .and_then(|mut objects| objects.commit(pinned.as_str()))
                .is_ok_and(|found| found.is_some())
        });
        let checked_out = Self::open(&root, &self.caller)
            .ok()
            .filter(|module| module.root() == root);
        checked_out.filter(has_it).or_else(|| {
            let (name, _) = self
                .declared_submodules(commit)
                .into_iter()
                .find(|(_, own)| own == path)?;
            let kept =
                [self.git_dir(), self.common_dir()].map(|dir| dir.join("modules").join(&name));
            kept.into_iter()
                .filter(|dir| dir.is_dir())
                .filter_map(|dir| Self::without_work_tree(&root, &dir, &self.caller).ok())
                .find(has_it)
        })
    }

    /// The names and paths in `.gitmodules`, less any that lead out of their directory.
    fn declared_submodules(&self, commit: &Oid) -> Vec<(PathBuf, PathBuf)> {
        let query = self.git("config -z --blob").args([
            &format!("{commit}:.gitmodules"),
            "--get-regexp",
            r"^submodule\..*\.path$",
        ]);
        let declared = |record: &BStr| {
            let (name, path) = record
                .strip_prefix(b"submodule.")?
                .split_once_str(".path\n")?;
            let inside = |path| {
                let path = Path::new(OsStr::from_bytes(path));
                path.components()
                    .all(|part| matches!(part, Component::Normal(_)))
                    .then(|| path.to_owned())
            };
            inside(name).zip(inside(path))
        };
        // This fails where there is no such file.
        records(&query.run().unwrap_or_default())
            .filter_map(declared)
            .collect()
    }
}
