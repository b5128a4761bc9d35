//! Copies a tree, by reflink where the file system can, for machines without overlays.

use std::io;
use std::path::Path;

use fs_err as fs;

/// Keeps modification times, on which every build cache depends.
pub(super) fn tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_dir() {
            tree(&source, &target)?;
        } else if kind.is_symlink() {
            fs::os::unix::fs::symlink(fs::read_link(source)?, target)?;
        } else if kind.is_file() {
            reflink_copy::reflink_or_copy(&source, &target)?;
            fs::File::open(target)?.set_modified(entry.metadata()?.modified()?)?;
        }
    }
    Ok(())
}
