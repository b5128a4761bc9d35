//! The user's own work tree: what is uncommitted in it, and bringing a commit into it.

use std::collections::HashSet;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::{Graft, Oid, Repo, Result, records};

#[derive(Debug, Clone, Copy)]
pub struct Checkout<'a>(&'a Repo);

#[derive(Debug)]
pub enum Merge {
    Clean {
        tree: Oid,
    },
    /// In `tree`, the paths hold conflict markers.
    Conflict {
        tree: Oid,
        paths: Vec<BString>,
    },
}

impl Repo {
    pub fn checkout(&self) -> Checkout<'_> {
        Checkout(self)
    }

    /// The tree of `base` with a patch applied, in an index that is kept in `scratch`.
    pub fn apply(&self, base: &Oid, patch: Vec<u8>, scratch: &Path) -> Result<Oid> {
        let git = |line| self.git_in(scratch, &scratch.join("index"), line);
        git("read-tree").args([base.as_str()]).run()?;
        git("apply --cached --allow-empty --whitespace=nowarn")
            .input(patch)
            .run()?;
        git("write-tree").oid()
    }

    pub fn merge_base(&self, one: &Oid, other: &Oid) -> Result<Oid> {
        self.git("merge-base")
            .args([one.as_str(), other.as_str()])
            .oid()
    }

    /// The place among some commits of the first that `tree` differs least from.
    pub fn closest<'a>(&self, commits: impl Iterator<Item = &'a Oid>, tree: &Oid) -> Result<usize> {
        let distance = |commit| {
            Ok(self
                .stat(commit, tree)?
                .iter()
                .map(|file| 1 + file.added + file.removed)
                .sum())
        };
        let distances = commits.map(distance).collect::<Result<Vec<u64>>>()?;
        Ok((0..distances.len())
            .min_by_key(|&place| distances[place])
            .unwrap_or_default())
    }

    /// The change from `start` to `tree`, made on `onto`.
    pub fn transplant(&self, start: &Oid, tree: &Oid, onto: &Oid) -> Result<Merge> {
        let on_start = |tree| self.commit(tree, &[start], "Work in progress");
        self.merge(
            &on_start(&self.objects()?.tree_of(onto)?)?,
            &on_start(tree)?,
        )
    }

    /// `tree`, with all that is under `dir` as it is in `other`.
    pub fn with_dir_of(&self, tree: &Oid, dir: &str, other: &Oid) -> Result<Oid> {
        let mut graft = Graft::default();
        for change in self
            .changed_files(other, tree)?
            .into_iter()
            .filter(|change| change.path.starts_with(format!("{dir}/").as_bytes()))
        {
            graft.put(change.path, change.old);
        }
        if graft.is_empty() {
            Ok(tree.clone())
        } else {
            graft.tree(self, tree)
        }
    }

    /// Merges in memory, touching no file.
    pub fn merge(&self, ours: &Oid, theirs: &Oid) -> Result<Merge> {
        let merge = self.git("merge-tree --write-tree -z --name-only --no-messages");
        let (clean, output) = merge.args([ours.as_str(), theirs.as_str()]).ask()?;
        let mut records = records(&output);
        let tree = Oid::new(records.next().unwrap_or_default().to_string());
        Ok(if clean {
            Merge::Clean { tree }
        } else {
            Merge::Conflict {
                tree,
                paths: records.map(Into::into).collect(),
            }
        })
    }
}

impl Checkout<'_> {
    /// The current branch, unless HEAD is detached.
    pub fn branch(self) -> Result<Option<String>> {
        let (attached, name) = self.0.git("symbolic-ref --quiet --short HEAD").ask()?;
        Ok(attached.then(|| name.trim_ascii_end().to_str_lossy().into_owned()))
    }

    /// The paths that are changed, staged or untracked. This reads the whole work tree.
    pub fn uncommitted(self) -> Result<Vec<String>> {
        let status = self
            .0
            .git("status --porcelain -z --no-renames --untracked-files=normal")
            .at_low_priority()
            .run()?;
        Ok(records(&status)
            .filter_map(|record| Some(record.get(3..)?.as_bstr().to_string()))
            .collect())
    }

    /// The tree that `git add -A` would stage. It works on a copy of the index, kept in `scratch`.
    pub fn tree_with_uncommitted(self, scratch: &Path) -> Result<Oid> {
        let (index, copy) = (self.0.git_dir().join("index"), scratch.join("index"));
        if let Ok(original) = index.metadata() {
            fs_err::copy(&index, &copy)?;
            // Git rereads any file that is as new as the index, so the copy must be no newer.
            fs_err::File::open(&copy)?.set_modified(original.modified()?)?;
        }
        self.0.git("add --all").env("GIT_INDEX_FILE", &copy).run()?;
        self.0.git("write-tree").env("GIT_INDEX_FILE", &copy).oid()
    }

    /// Whether the work tree already has every file that differs between two commits as `to` has it.
    pub fn has_changes(self, from: &Oid, to: &Oid, scratch: &Path) -> Result<bool> {
        let (repo, tree) = (self.0, self.tree_with_uncommitted(scratch)?);
        let others: HashSet<_> = repo
            .changed_files(to, &tree)?
            .into_iter()
            .map(|change| change.path)
            .collect();
        Ok(repo
            .changed_files(from, to)?
            .iter()
            .all(|change| !others.contains(&change.path)))
    }

    /// Commits what has changed under `dir`, and leaves whatever else is staged. Returns whether anything had.
    pub fn commit_only(self, dir: &Path, message: &str) -> Result<bool> {
        let git = |line| self.0.git(line).env("GIT_LITERAL_PATHSPECS", "1");
        git("add --all --").args([dir]).run()?;
        let (is_same, _) = git("diff --cached --quiet --").args([dir]).ask()?;
        if !is_same {
            git("commit --quiet --only --file=- --")
                .args([dir])
                .input(message)
                .run()?;
        }
        Ok(!is_same)
    }

    /// Moves HEAD, the index and the files forward to `target`. If that would overwrite anything
    /// uncommitted, ignored files included, it fails and changes nothing.
    pub fn fast_forward(self, target: &Oid) -> Result<()> {
        // Git removes a file before it finds out that its filter fails.
        if self.0.has_filters() {
            let written = self
                .0
                .changed_files(&Oid::new("HEAD"), target)?
                .into_iter()
                .filter(|change| change.new.is_file());
            let objects = written
                .map(|change| [change.new.oid.as_str().as_bytes(), b" ", &change.path].concat());
            self.0
                .git("cat-file --batch --filters -z")
                .records(objects)
                .run()?;
        }
        let merge = "merge --quiet --ff-only --no-squash --no-autostash --no-overwrite-ignore \
                     --no-verify-signatures";
        self.0
            .git(merge)
            .args([target.as_str()])
            .env("GIT_REFLOG_ACTION", "proctor land")
            .run()?;
        Ok(())
    }

    /// Like [`fast_forward`](Self::fast_forward), when `target` includes the commit `saved`, which
    /// was made of changes that are still uncommitted. Git would refuse to overwrite those, so they
    /// are first recognised as committed. Any edit made since is protected as usual.
    pub fn fast_forward_past(self, head: &Oid, saved: &Oid, target: &Oid) -> Result<()> {
        let repo = self.0;
        let Merge::Clean { tree: with_saved } = repo.merge(head, saved)? else {
            return self.fast_forward(target);
        };
        // Two steps that git accepts stand in for the real history until the files are in place.
        let first = repo.commit(&with_saved, &[head], "Uncommitted changes")?;
        let second = repo.commit(
            &repo.objects()?.tree_of(target)?,
            &[&first],
            "Verified work",
        )?;
        let move_head = |from: &Oid, to: &Oid| {
            repo.git("update-ref -m proctor-land HEAD")
                .args([to.as_str(), from.as_str()])
                .run()
        };

        let staged = repo.git("write-tree").oid()?;
        repo.git("read-tree -m -i")
            .args([head.as_str(), first.as_str()])
            .run()?;
        let moved = move_head(head, &first).and_then(|_| {
            self.fast_forward(&second)
                .or_else(|error| move_head(&first, head).and(Err(error)))
        });
        match moved {
            Ok(()) => move_head(&second, target).map(drop),
            Err(error) => repo
                .git("read-tree -m -i")
                .args([staged.as_str()])
                .run()
                .and(Err(error)),
        }
    }
}
