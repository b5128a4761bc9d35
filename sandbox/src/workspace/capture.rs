//! Builds the tree that `git add -A` would make of a workspace, from its upper layer alone.
//!
//! The layer is walked beside the trees of the commit it started from. No symlink is followed, and
//! git never sees a `.git` in it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::FileType;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{io, mem};

use bstr::{BStr, BString, ByteSlice};
use fs_err as fs;
use gix_ignore::glob::pattern::Case;
use serde::{Deserialize, Serialize};

use super::scratch::Scratch;
use super::{Error, Result, amend, volume};
use crate::git::{Entry, Objects, Oid, Repo, TreeWriter, records};

pub(super) const DEPTH_LIMIT: usize = 256;
pub(super) const OPAQUE: &str = "user.overlay.opaque";
const ORIGIN: &str = "origin.json";
const IGNORE_FILE: &str = ".gitignore";
const ATTRIBUTES_FILE: &str = ".gitattributes";

/// What a workspace started as. It is kept beside the volumes, out of the worker's reach.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Origin {
    pub(super) commit: Oid,
    /// Whether the layer holds every file, and not only those that were written.
    pub(super) is_complete: bool,
    /// Ignore rules from outside the tree.
    pub(super) excludes: BString,
    /// Files of the user's that were copied in, and are never saved.
    pub(super) included: HashSet<BString>,
    /// What was written into the layer to make it that commit. Deleting one of these leaves no
    /// whiteout, since there may be nothing below it to hide.
    pub(super) placed: HashSet<BString>,
}

/// A workspace on disk, which may hold work that exists nowhere else.
#[derive(Debug, Clone)]
pub struct Unsaved {
    pub(super) dir: PathBuf,
    pub(super) scratch: Scratch,
}

#[derive(Debug)]
pub struct Capture {
    pub tree: Oid,
    /// New files that were over the allowance. If there are any, no deletion is taken either, since one
    /// of them may be a file that was only moved.
    pub left_out: BTreeSet<BString>,
    /// Edits inside submodules, which `tree` cannot hold: the user's copy of each, the commit that it is
    /// pinned to, and the edited tree, which is written to that copy.
    pub submodules: Vec<(Repo, Oid, Oid)>,
}

impl Origin {
    pub(super) fn write(&self, dir: &Path) -> io::Result<()> {
        fs::write(dir.join(ORIGIN), serde_json::to_vec(self)?)
    }
}

impl Unsaved {
    /// Where the files are, for a person who has to rescue them by hand.
    pub fn files(&self) -> PathBuf {
        self.dir.join(volume::WORK)
    }

    /// A path at which to keep something for as long as the work is unsaved.
    pub fn note(&self, name: &str) -> PathBuf {
        self.dir.join(format!("note-{name}"))
    }

    /// Writes the workspace's tree to the repository. Nothing may be running in it. New files
    /// are taken up to `allowance` bytes in all, the smallest first.
    #[tracing::instrument(skip_all)]
    pub fn capture(&self, repo: &Repo, allowance: u64) -> Result<Capture> {
        self.capture_from(repo, &self.files(), &self.origin()?, allowance)
    }

    pub(super) fn origin(&self) -> io::Result<Origin> {
        Ok(serde_json::from_slice(&fs::read(self.dir.join(ORIGIN))?)?)
    }

    pub(super) fn capture_from(
        &self,
        repo: &Repo,
        work: &Path,
        origin: &Origin,
        allowance: u64,
    ) -> Result<Capture> {
        let mut writer = repo.tree_writer()?;
        let staged = LazyCell::new(|| {
            let mut staged = super::index::staged_paths(work, &origin.commit);
            staged.retain(|path| !origin.included.contains(path));
            staged
        });
        let is_staged = |path: &BStr| {
            let from = |start: &[u8]| {
                staged.get(staged.partition_point(|staged| staged.as_slice() < start))
            };
            let inside = [path, b"/".as_bstr()].map(AsRef::<[u8]>::as_ref).concat();
            from(path).is_some_and(|next| next == path)
                || from(&inside).is_some_and(|next| next.starts_with(&inside))
        };
        let mut scan = Scan {
            is_staged: &is_staged,
            origin,
            objects: repo.objects()?,
            ignores: Default::default(),
            known: Vec::new(),
            written: Vec::new(),
            submodules: Vec::new(),
            new: Vec::new(),
        };
        scan.push_ignores(&origin.excludes, Path::new(""), Path::new(""))?;
        let top = Dir {
            path: work.to_owned(),
            prefix: BString::default(),
            base: Some(scan.objects.tree_of(&origin.commit)?),
            complete: origin.is_complete,
            ignored: false,
            depth: 0,
        };
        let listing = scan.directory(work, top)?;

        let left_out = over_allowance(work, mem::take(&mut scan.new), allowance);
        scan.written.retain(|path| !left_out.contains(path));

        // An index of just these paths lets git apply attributes, modes and line endings as usual.
        let mut hashed = HashMap::new();
        if !scan.written.is_empty() {
            let scratch = self.scratch.dir()?;
            let git = |line| repo.git_in(work, &scratch.path().join("index"), line);
            git("update-index -z --index-info")
                .records(&scan.known)
                .run()?;
            git("update-index -z --add --replace --stdin")
                .records(&scan.written)
                .run()?;
            let index = git("ls-files -z --stage").run()?;
            hashed = records(&index)
                .map(Entry::from_index_record)
                .collect::<std::result::Result<_, _>>()?;
        }
        let entries = resolve(listing, &mut hashed, &mut writer)?;
        let mut tree = writer.write(&entries)?;
        if repo.has_filters() {
            tree = amend::clean(
                repo,
                (work, &self.scratch.dir()?.path().join("index"), &scan.known),
                &origin.commit,
                &tree,
            )?;
        }
        if !left_out.is_empty() {
            tree = amend::undelete(repo, &origin.commit, &tree)?;
        }
        let mut submodules = Vec::new();
        for (path, pinned, is_complete) in scan.submodules {
            let Some(module) = repo.submodule(&origin.commit, path.as_bstr(), &pinned) else {
                continue;
            };
            let origin = Origin {
                commit: pinned,
                is_complete,
                excludes: module.excludes().into(),
                included: HashSet::new(),
                placed: HashSet::new(),
            };
            let inner = self.capture_from(
                &module,
                &work.join(OsStr::from_bytes(&path)),
                &origin,
                allowance,
            )?;
            submodules.extend(inner.submodules);
            if inner.tree != module.objects()?.tree_of(&origin.commit)? {
                submodules.push((module, origin.commit, inner.tree));
            }
        }
        Ok(Capture {
            tree,
            submodules,
            left_out,
        })
    }

    pub fn discard(self) -> io::Result<()> {
        self.scratch.discard(&self.dir)
    }
}

type Listing = BTreeMap<BString, Node>;

enum Node {
    Kept(Entry),
    /// A file still to be hashed, by its path from the top.
    Written(BString),
    Directory(Listing),
}

struct Dir {
    path: PathBuf,
    /// Its path from the top, with a final `/` unless it is the top.
    prefix: BString,
    base: Option<Oid>,
    /// Whether the layer holds all of it, so that whatever is missing was deleted.
    complete: bool,
    ignored: bool,
    depth: usize,
}

struct Scan<'a> {
    /// Whether the worker has added a path, or anything under it, in spite of the ignore rules.
    is_staged: &'a dyn Fn(&BStr) -> bool,
    origin: &'a Origin,
    objects: Objects,
    ignores: gix_ignore::Search,
    /// Index records of the starting commit, for the written files and the attributes above them.
    known: Vec<Vec<u8>>,
    written: Vec<BString>,
    /// Those of them that the commit does not have.
    new: Vec<BString>,
    /// Those that were written in, each with its commit and whether the layer holds all of it.
    submodules: Vec<(BString, Oid, bool)>,
}

impl Scan<'_> {
    fn directory(&mut self, top: &Path, dir: Dir) -> Result<Listing> {
        if dir.depth > DEPTH_LIMIT {
            return Err(Error::TooDeep(dir.path));
        }
        let present = read_layer(&dir.path)?;
        let base = dir
            .base
            .as_ref()
            .map(|tree| self.objects.entries(tree))
            .transpose()?
            .unwrap_or_default();
        let complete = dir.complete || is_opaque(&dir.path);
        let path_of = |name: &[u8]| BString::from([&dir.prefix, name].concat());
        let placed = &self.origin.placed;
        let is_untouched = |name: &BStr| {
            !complete && !present.contains_key(name) && !placed.contains(&path_of(name))
        };
        let untouched = |name: &str| {
            base.get(BStr::new(name))
                .filter(|entry| entry.is_file() && is_untouched(name.into()))
        };

        let rules = match untouched(IGNORE_FILE) {
            Some(entry) => self.objects.blob(&entry.oid)?,
            None if present
                .get(BStr::new(IGNORE_FILE))
                .is_some_and(FileType::is_file) =>
            {
                fs::read(dir.path.join(IGNORE_FILE))?
            }
            None => Vec::new(),
        };
        self.push_ignores(&rules, &dir.path, top)?;
        let attributes = untouched(ATTRIBUTES_FILE)
            .map(|entry| entry.record(&path_of(ATTRIBUTES_FILE.as_bytes())));
        self.known.extend(attributes);

        let mut listing = Listing::new();
        for (name, kind) in &present {
            let (path, old) = (path_of(name), base.get(name));
            let ignored = dir.ignored || self.is_ignored(path.as_bstr(), kind.is_dir());
            let node = match old {
                Some(old) if kind.is_dir() && old.is_submodule() => {
                    self.submodules.push((path, old.oid.clone(), complete));
                    Node::Kept(old.clone())
                }
                _ if kind.is_dir() => {
                    let base = old.filter(|old| old.is_tree()).map(|old| old.oid.clone());
                    if ignored && base.is_none() && !(self.is_staged)(path.as_bstr()) {
                        continue;
                    }
                    let prefix = [&path[..], b"/"].concat().into();
                    let path = dir.path.join(OsStr::from_bytes(name));
                    Node::Directory(self.directory(
                        top,
                        Dir {
                            path,
                            prefix,
                            base,
                            complete,
                            ignored,
                            depth: dir.depth + 1,
                        },
                    )?)
                }
                _ if kind.is_file() || kind.is_symlink() => {
                    let tracked = old.filter(|old| !old.is_tree());
                    let is_left_out = || {
                        self.origin.included.contains(&path)
                            || (ignored && !(self.is_staged)(path.as_bstr()))
                    };
                    if tracked.is_none() && is_left_out() {
                        continue;
                    }
                    self.known.extend(tracked.map(|old| old.record(&path)));
                    self.written.push(path.clone());
                    self.new.extend(tracked.is_none().then(|| path.clone()));
                    Node::Written(path)
                }
                // A whiteout, or something that git cannot hold.
                _ => continue,
            };
            listing.insert(name.clone(), node);
        }
        self.ignores.patterns.pop();
        let kept = base
            .into_iter()
            .filter(|(name, _)| is_untouched(name.as_bstr()));
        listing.extend(kept.map(|(name, entry)| (name, Node::Kept(entry))));
        Ok(listing)
    }

    fn push_ignores(&mut self, rules: &[u8], dir: &Path, top: &Path) -> io::Result<()> {
        self.ignores.add_patterns_buffer(
            rules,
            dir.join(IGNORE_FILE),
            Some(top),
            Default::default(),
        )
    }

    fn is_ignored(&self, path: &BStr, is_dir: bool) -> bool {
        let rule = self
            .ignores
            .pattern_matching_relative_path(path, Some(is_dir), Case::Sensitive);
        rule.is_some_and(|rule| !rule.pattern.is_negative())
    }
}

fn over_allowance(work: &Path, paths: Vec<BString>, allowance: u64) -> BTreeSet<BString> {
    let size = |path: &BString| {
        work.join(OsStr::from_bytes(path))
            .symlink_metadata()
            .map_or(0, |file| file.len())
    };
    let mut files: Vec<_> = paths.into_iter().map(|path| (size(&path), path)).collect();
    files.sort();
    let mut total = 0_u64;
    files
        .into_iter()
        .filter_map(|(size, path)| {
            total = total.saturating_add(size);
            (total > allowance).then_some(path)
        })
        .collect()
}

/// The entries of one directory of the layer, made safe for git to open.
fn read_layer(dir: &Path) -> io::Result<BTreeMap<BString, FileType>> {
    grant(dir, 0o700)?;
    let mut present = BTreeMap::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (name, kind) = (
            BString::from(entry.file_name().into_vec()),
            entry.file_type()?,
        );
        if kind.is_file() {
            grant(&entry.path(), 0o400)?;
        } else if kind.is_fifo() && name == ATTRIBUTES_FILE {
            // Git would wait on it for ever.
            fs::remove_file(entry.path())?;
        }
        if !name.eq_ignore_ascii_case(b".git") {
            present.insert(name, kind);
        }
    }
    Ok(present)
}

/// A worker can take away its own permissions, which are also the supervisor's.
fn grant(path: &Path, bits: u32) -> io::Result<()> {
    match fs::symlink_metadata(path)?.permissions().mode() {
        mode if mode & bits == bits => Ok(()),
        mode => fs::set_permissions(path, PermissionsExt::from_mode(mode | bits)),
    }
}

/// Whether the directory was removed and made again, which hides all of the one below.
pub(super) fn is_opaque(dir: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(dir, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

/// Writes the trees under `listing`, and returns its own entries. Git holds no empty directory.
fn resolve(
    listing: Listing,
    hashed: &mut HashMap<BString, Entry>,
    writer: &mut TreeWriter,
) -> Result<Vec<(BString, Entry)>> {
    let mut entries = Vec::new();
    for (name, node) in listing {
        let entry = match node {
            Node::Kept(entry) => Some(entry),
            Node::Written(path) => hashed.remove(&path),
            Node::Directory(listing) => match &resolve(listing, hashed, writer)?[..] {
                [] => None,
                entries => Some(Entry {
                    mode: Entry::TREE,
                    oid: writer.write(entries)?,
                }),
            },
        };
        entries.extend(entry.map(|entry| (name, entry)));
    }
    Ok(entries)
}
