//! A secret as configuration names it: by variable, file or command, and never by value.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use proctor_sandbox::{Environment, Redactor, unattended};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, de};

/// A password manager may be waiting to be unlocked.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Handle {
    source: Source,
    /// Asked for once, however many tasks need it.
    value: OnceLock<Result<SecretString, String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Env(String),
    File(PathBuf),
    Command(String),
}

impl<'de> Deserialize<'de> for Handle {
    /// Serde's own error would quote what it found, which may be the secret.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let forms = r#"a secret is named, not written: { env = "NAME" }, { file = "PATH" } or { command = "SHELL" }"#;
        let source = toml::Value::deserialize(deserializer)?
            .try_into()
            .map_err(|_| de::Error::custom(forms))?;
        Ok(Self {
            source,
            value: OnceLock::new(),
        })
    }
}

impl Handle {
    pub(crate) fn variable(&self) -> Option<&str> {
        match &self.source {
            Source::Env(name) => Some(name),
            Source::File(_) | Source::Command(_) => None,
        }
    }

    /// The first line, as password managers put notes after it. This can block.
    pub(crate) fn resolve(&self, caller: &Environment) -> Result<&SecretString, &String> {
        let resolve = || {
            let text = self
                .read(caller)
                .map_err(|why| format!("cannot get {self}: {why}"))?;
            let line = text
                .trim_start_matches('\u{feff}')
                .lines()
                .map(str::trim)
                .find(|line| !line.is_empty());
            line.map(Into::into)
                .ok_or_else(|| format!("{self} is empty"))
        };
        self.value.get_or_init(resolve).as_ref()
    }

    fn read(&self, caller: &Environment) -> Result<String, Box<dyn std::error::Error>> {
        let home = caller.home().unwrap_or("/".as_ref());
        match &self.source {
            Source::Env(name) => Ok(caller.get(name).ok_or("it is not set")?.to_owned()),
            Source::File(path) => Ok(std::fs::read_to_string(home.join(caller.expand(path)))?),
            Source::Command(script) => {
                let mut shell = Command::new("/bin/sh");
                shell
                    .args(["-c", script])
                    .env_clear()
                    .envs(caller.iter())
                    .current_dir(home);
                shell
                    .stdin(Stdio::null())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped());
                let output =
                    unattended::output_within(unattended::detach(&mut shell).spawn()?, PATIENCE)?;
                if !output.status.success() {
                    let complaint = String::from_utf8_lossy(&output.stderr);
                    let complaint = Redactor::default()
                        .redact(complaint.trim().lines().last().unwrap_or_default())
                        .into_owned();
                    return Err(format!("{} {complaint}", output.status).trim_end().into());
                }
                Ok(String::from_utf8(output.stdout)?)
            }
        }
    }
}

impl std::fmt::Display for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.source {
            Source::Env(name) => f.write_str(name),
            Source::File(path) => write!(f, "the key in {}", path.display()),
            // Its arguments might hold a secret.
            Source::Command(script) => write!(
                f,
                "the key from `{}`",
                script.split_whitespace().next().unwrap_or_default()
            ),
        }
    }
}
