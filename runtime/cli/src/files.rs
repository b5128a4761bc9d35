//! Writing a file that is the user's.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// All at once or not at all. The file keeps its permissions, and a link to it stays a link.
pub(crate) fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let file = file.canonicalize().unwrap_or(file.to_owned());
    let dir = file.parent().unwrap_or(".".as_ref());
    fs_err::create_dir_all(dir)?;
    let mut draft = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(dir)?;
    if let Ok(old) = file.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
        draft.write_all(content)?;
        draft.as_file().sync_data()?;
    } else {
        draft.write_all(content)?;
    }
    Ok(draft.persist(file).map(drop)?)
}
