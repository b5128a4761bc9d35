//! Another repository, reached with the user's own credentials or else with a token.
//!
//! It is addressed by URL, so that none of the user's remote-tracking branches changes.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::{Git, Oid, Repo, Result};

const PATIENCE: Duration = Duration::from_mins(10);
/// The token is in the helper's environment, and on no command line.
const HELPER: &str = r#"!f() { test "$1" = get && echo username=x-access-token && echo "password=$PROCTOR_GIT_TOKEN"; }; f"#;

pub struct Remote<'a> {
    repo: &'a Repo,
    url: &'a str,
    /// With the one origin that may have it.
    token: Option<(String, SecretString)>,
}

impl Repo {
    /// As the user's `insteadOf` rules rewrite it. There is none for a remote that does not exist.
    pub fn remote_url(&self, name: &str, to_push: bool) -> Option<String> {
        self.config(&format!("remote.{name}.url"))?;
        self.git(if to_push {
            "remote get-url --push --"
        } else {
            "remote get-url --"
        })
        .args([name])
        .text()
        .ok()
    }

    pub fn uses_lfs(&self, commit: &Oid) -> Result<bool> {
        Ok(self.config("filter.lfs.clean").is_some()
            && !self
                .grep(commit, "filter=lfs", "*.gitattributes")?
                .is_empty())
    }

    /// Where `git push` goes by default.
    pub fn push_remote(&self) -> &str {
        self.config("remote.pushdefault").unwrap_or("origin")
    }

    /// The branch of that remote which a local one follows.
    pub fn upstream(&self, branch: &str, remote: &str) -> Option<&str> {
        self.config(&format!("branch.{branch}.remote"))
            .filter(|own| *own == remote)?;
        self.config(&format!("branch.{branch}.merge"))?
            .strip_prefix("refs/heads/")
    }

    pub fn remote<'a>(&'a self, url: &'a str, token: Option<(String, SecretString)>) -> Remote<'a> {
        Remote {
            repo: self,
            url,
            token,
        }
    }

    /// A line about each commit in the history of `commit` that is not in that of `others`, which are
    /// arguments of `git rev-list`.
    pub fn commits_beyond(&self, commit: &Oid, others: &[String]) -> Result<Vec<String>> {
        let list = self
            .git("rev-list --no-commit-header --format=%h%x20%s")
            .args([commit.as_str(), "--not"]);
        Ok(list.args(others).text()?.lines().map(Into::into).collect())
    }
}

impl Remote<'_> {
    pub fn tip(&self, branch: &str) -> Result<Option<Oid>> {
        let name = format!("refs/heads/{branch}");
        let listed = self.run("ls-remote --", &[self.url, &name])?;
        Ok(listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .find(|(_, own)| *own == name)
            .map(|(oid, _)| Oid::new(oid)))
    }

    /// Makes sure that the commit and its history are here. It writes no ref.
    pub fn fetch(&self, commit: &Oid) -> Result<()> {
        if self.repo.objects()?.commit(commit.as_str())?.is_none() {
            self.run(
                "fetch --quiet --no-tags --no-write-fetch-head --no-recurse-submodules --",
                &[self.url, commit.as_str()],
            )?;
        }
        Ok(())
    }

    /// Creates or fast-forwards the branch, and nothing else.
    pub fn push(&self, commit: &Oid, branch: &str) -> Result<()> {
        // Git LFS uploads from a hook, and no hook runs.
        if self.repo.uses_lfs(commit)? {
            self.run("lfs push", &[self.url, commit.as_str()])?;
        }
        let line =
            "push --quiet --no-force --no-follow-tags --no-signed --recurse-submodules=no --";
        self.run(line, &[self.url, &format!("{commit}:refs/heads/{branch}")])
            .map(drop)
    }

    fn run(&self, line: &'static str, arguments: &[&str]) -> Result<String> {
        let git = || -> Git {
            // Proxies and credential helpers read variables of their own.
            let others =
                self.repo.caller.iter().filter(|(name, _)| {
                    !name.starts_with("GIT_") || name.starts_with("GIT_PROXY_")
                });
            let git = others.fold(self.repo.git(line), |git, (name, value)| {
                git.env(name, value)
            });
            let silent = git
                .env("GIT_ASKPASS", "")
                .env("SSH_ASKPASS_REQUIRE", "never")
                .env("GCM_INTERACTIVE", "never");
            silent.args(arguments).unattended(PATIENCE)
        };
        git().text().or_else(|error| {
            let (origin, token) = self.token.as_ref().ok_or(error)?;
            // The user's own helpers are off, or they would store it.
            let helped = git()
                .setting("credential.helper=")
                .setting(&format!("credential.{origin}.helper={HELPER}"));
            helped
                .env("PROCTOR_GIT_TOKEN", token.expose_secret())
                .text()
        })
    }
}

impl std::fmt::Debug for Remote<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}
