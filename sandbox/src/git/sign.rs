//! Signs a commit if the user's git would, without ever asking for a passphrase.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use fs_err as fs;

use super::{Error, Oid, Repo, Result};

/// A hardware key or a password manager may be waiting for a person who is not there.
const PATIENCE: Duration = Duration::from_secs(10);
/// Git passes no options to gpg, whose agent would open a window.
const QUIET_GPG: &str =
    "#!/bin/sh\nexec \"$PROCTOR_GPG\" --batch --no-tty --pinentry-mode error \"$@\"\n";

impl Repo {
    /// A commit that is meant for a branch. If signing fails, it is unsigned, and
    /// [`signing_failure`](Self::signing_failure) says why.
    pub fn signed_commit(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let is_off =
            |value: &str| ["false", "no", "off", "0", ""].contains(&&*value.to_lowercase());
        if self.unsigned.get().is_none() && !self.config("commit.gpgsign").is_none_or(is_off) {
            match self.sign(tree, parents, message) {
                Ok(commit) => return Ok(commit),
                Err(Error::Failed { message, .. }) => drop(self.unsigned.set(message)),
                Err(error) => drop(self.unsigned.set(error.to_string())),
            }
        }
        self.commit(tree, parents, message)
    }

    pub fn signing_failure(&self) -> Option<&str> {
        self.unsigned.get().map(String::as_str)
    }

    fn sign(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let dir = tempfile::tempdir()?;
        let quiet = dir.path().join("gpg");
        fs::write(&quiet, QUIET_GPG)?;
        fs::set_permissions(&quiet, PermissionsExt::from_mode(0o700))?;
        let gpg = self
            .config("gpg.openpgp.program")
            .or(self.config("gpg.program"));
        self.commit_tree(tree, parents, message)
            .args(["--gpg-sign"])
            .setting(&format!("gpg.openpgp.program={}", quiet.display()))
            .env(
                "PROCTOR_GPG",
                self.caller.expand(gpg.unwrap_or("gpg").as_ref()),
            )
            .unattended(PATIENCE)
            .oid()
    }
}
