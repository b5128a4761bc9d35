//! Corrections to a tree that has just been captured.

use std::collections::HashSet;
use std::path::Path;

use crate::git::{Entry, Graft, Oid, Repo, Result, records};

/// Runs the user's clean filters, which may be what keeps a secret out of a commit. `known` are the
/// index records that the files' attributes come from.
///
/// No smudge filter runs for a sandbox. So content that `origin` already has, under any name, is
/// clean as it is.
pub(super) fn clean(
    repo: &Repo,
    (work, index, known): (&Path, &Path, &[Vec<u8>]),
    origin: &Oid,
    tree: &Oid,
) -> Result<Oid> {
    let changes = repo.changed_files(origin, tree)?;
    let stored: HashSet<_> = changes.iter().map(|change| &change.old.oid).collect();
    let fresh: HashSet<_> = changes
        .iter()
        .filter(|change| change.new.is_file() && !stored.contains(&change.new.oid))
        .map(|change| &change.path)
        .collect();
    let git = |line| repo.git_in(work, index, line);
    git("update-index -z --index-info").records(known).run()?;
    repo.with_clean_filters(git("update-index -z --add --replace --stdin"))
        .records(&fresh)
        .run()?;
    let mut cleaned = Graft::default();
    for record in records(&git("ls-files -z --stage").run()?) {
        let (path, entry) = Entry::from_index_record(record)?;
        if fresh.contains(&path) {
            cleaned.put(path, entry);
        }
    }
    cleaned.tree(repo, tree)
}

/// Puts back every file of `origin` that `tree` lacks.
pub(super) fn undelete(repo: &Repo, origin: &Oid, tree: &Oid) -> Result<Oid> {
    let mut restored = Graft::default();
    for change in repo
        .changed_files(origin, tree)?
        .into_iter()
        .filter(|change| !change.new.exists())
    {
        restored.put(change.path, change.old);
    }
    restored.tree(repo, tree)
}
