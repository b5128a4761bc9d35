//! The variables of the shell that asked for a run.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::redact::{is_secret_name, passwords};

/// How the names begin, in upper case, of the variables that choose a run's tools, mirrors and identity.
const SETTINGS: &[&str] = &[
    "ALL_PROXY",
    "ANTHROPIC_BASE_URL",
    "ASDF_",
    "CARGO_",
    "CC",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "CONDA_PREFIX",
    "COREPACK_",
    "CURL_",
    "CXX",
    "DBUS_SESSION",
    "EMAIL",
    "GH_CONFIG_DIR",
    "GITHUB_API_URL",
    "GITHUB_REPOSITORY",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_CONFIG_GLOBAL",
    "GIT_EXEC_PATH",
    "GIT_SS",
    "GNUPGHOME",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "JAVA_HOME",
    "LANG",
    "LC_",
    "MISE_DATA",
    "NODE_EXTRA_",
    "NO_PROXY",
    "NPM_CONFIG_",
    "OPENAI_BASE_URL",
    "PATH",
    "PIP_",
    "PROCTOR_HOME",
    "PYENV_",
    "PYTHONUSERBASE",
    "RBENV_",
    "REQUESTS_",
    "RUST",
    "SSH_AUTH_SOCK",
    "SSL_",
    "TZ",
    "UV_",
    "VOLTA_",
    "XDG_",
    "YARN_",
];

/// A caller's environment. It holds keys, so it is never printed, and only its [settings](Self::settings) are stored.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// This process's variables, less any that are not UTF-8.
    pub fn current() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// A variable's value. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// A variable that may be spelled in either case, as the proxy variables are.
    pub fn get_either_case(&self, name: &str) -> Option<&str> {
        self.get(&name.to_lowercase())
            .or_else(|| self.get(&name.to_uppercase()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The variables that shape a run and are safe to store, and the names of those that would be but
    /// for a login in a URL.
    pub fn settings(&self) -> (BTreeMap<String, String>, Vec<String>) {
        let is_setting = |name: &str| {
            let is_go = name.starts_with("GO") && !name.contains('_');
            (is_go
                || SETTINGS
                    .iter()
                    .any(|start| name.to_uppercase().starts_with(start)))
                && !is_secret_name(name)
        };
        let (plain, with_login): (BTreeMap<_, _>, _) = self
            .0
            .clone()
            .into_iter()
            .filter(|(name, _)| is_setting(name))
            .partition(|(_, value)| passwords(value).next().is_none());
        (plain, with_login.into_keys().collect())
    }

    pub fn home(&self) -> Option<&Path> {
        self.get("HOME").map(Path::new)
    }

    /// The directory that `variable` names, else `default` under the home directory.
    pub fn dir(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let named = self.get(variable).map(PathBuf::from);
        named.or_else(|| Some(self.home()?.join(default)))
    }

    /// A path as a user writes it in a file, where `~` is the home directory.
    pub fn expand(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }

    /// The caller's PATH, or the system's usual one.
    pub fn path(&self) -> &str {
        self.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin")
    }

    /// The directories of PATH that do not depend on the current one.
    pub fn path_dirs(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.path()).filter(|dir| dir.is_absolute())
    }

    /// Where the caller's shell would find `program`.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        let dirs = std::env::join_paths(self.path_dirs()).ok()?;
        which::which_in(program, Some(dirs), "/").ok()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self(
            variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
