//! The user's `config.toml` and a repository's `proctor.toml`. Both have the same form, but a
//! repository is not trusted with some of the keys.

pub(crate) mod limits;
mod policy;
mod secret;
mod values;

use std::collections::BTreeMap;
use std::io;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use policy::{OutsideServer, Policy, Ruling};
use proctor_kernel::Money;
use proctor_kernel::board::Stage;
use proctor_sandbox::Environment;
use proctor_sandbox::git::Tree;
use proctor_sandbox::host::HostPattern;
use proctor_workers::gateway::{Price, Provider};
pub(crate) use secret::Handle;
use serde::{Deserialize, de};
pub(crate) use values::duration;
pub use values::parse_duration;
use values::{money, size};

use crate::Problem;

pub(crate) const REPOSITORY_FILE: &str = "proctor.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) setup: Option<String>,
    pub(crate) build: Option<String>,
    pub(crate) verify: Option<String>,
    pub(crate) contract: Vec<String>,
    pub(crate) worker: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) attempts: Option<NonZeroU32>,
    #[serde(deserialize_with = "duration")]
    pub(crate) timeout: Option<Duration>,
    #[serde(deserialize_with = "money")]
    pub(crate) budget_usd: Option<Money>,
    pub(crate) budget_tokens: Option<NonZeroU64>,

    limits: limits::Table,
    #[serde(deserialize_with = "money")]
    daily_budget_usd: Option<Money>,
    #[serde(deserialize_with = "duration")]
    checkpoint: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    github_poll: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub(crate) node_lease: Option<Duration>,
    /// The pools whose word on the checks is believed.
    pub(crate) trusted_pools: Vec<String>,
    pub(crate) providers: BTreeMap<Provider, ProviderAccount>,
    pub(crate) retention: Retention,
    pub(crate) stages: Vec<Stage>,
    #[serde(deserialize_with = "duration")]
    pub(crate) lease: Option<Duration>,
    pub(crate) policy: Policy,
    pub(crate) mcp: BTreeMap<String, OutsideServer>,
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) jobs: Option<NonZeroU16>,
    pub(crate) verify_jobs: Option<NonZeroU16>,
    pub(crate) workers: BTreeMap<String, NamedWorker>,
    pub(crate) prices: BTreeMap<String, Price>,
    pub(crate) sandbox: Sandbox,
    repositories: BTreeMap<PathBuf, Consent>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamedWorker {
    pub(crate) command: Option<String>,
    /// The command that starts an agent which speaks the Agent Client Protocol.
    pub(crate) acp: Option<String>,
    /// For the native agent: the tokens beyond which it compacts its conversation.
    pub(crate) context: Option<NonZeroU64>,
    /// `claude`, `codex` or `native`.
    pub(crate) agent: Option<String>,
    pub(crate) model: Option<String>,
    #[serde(default)]
    pub(crate) subscription: bool,
    /// What it may reach, beside `sandbox.hosts`.
    #[serde(default)]
    pub(crate) hosts: Vec<HostPattern>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Webhook {
    pub(crate) url: String,
    pub(crate) secret: Handle,
    /// By default, all.
    #[serde(default)]
    pub(crate) events: Vec<String>,
}

/// It stands in for the provider's variables.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProviderAccount {
    pub(crate) key: Option<Handle>,
    pub(crate) base_url: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    #[serde(deserialize_with = "duration")]
    pub(crate) cache: Option<Duration>,
    #[serde(deserialize_with = "size")]
    pub(crate) cache_size: Option<u64>,
    #[serde(deserialize_with = "duration")]
    pub(crate) transcripts: Option<Duration>,
    #[serde(deserialize_with = "size")]
    pub(crate) transcripts_size: Option<u64>,
    #[serde(deserialize_with = "duration")]
    pub(crate) tasks: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sandbox {
    pub(crate) read: Vec<PathBuf>,
    /// What every worker may reach.
    pub(crate) hosts: Vec<HostPattern>,
}

/// What the user lets into one repository's sandboxes.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Consent {
    pub(crate) registry_credentials: bool,
    pub(crate) worktreeinclude: bool,
}

impl Config {
    pub(crate) fn user_file(caller: &Environment) -> Option<PathBuf> {
        let dir = caller.get("PROCTOR_HOME").map(PathBuf::from);
        let dir = dir.or_else(|| Some(caller.dir("XDG_CONFIG_HOME", ".config")?.join("proctor")));
        Some(dir?.join("config.toml"))
    }

    pub(crate) fn of_user(caller: &Environment) -> Result<Self, Problem> {
        let Some(file) = Self::user_file(caller) else {
            return Ok(Self::default());
        };
        match fs_err::read(&file) {
            Ok(bytes) => parse(&file.display().to_string(), &bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(Problem::invalid(error).hint("make the file readable, or remove it")),
        }
    }

    pub(crate) fn of_repository(base: &mut Tree<'_>) -> Result<Self, Problem> {
        let config: Self = parse(
            REPOSITORY_FILE,
            &base.file(REPOSITORY_FILE)?.unwrap_or_default(),
        )?;
        let users_own = [
            ("jobs", config.jobs.is_none()),
            ("verify_jobs", config.verify_jobs.is_none()),
            ("workers", config.workers.is_empty()),
            ("prices", config.prices.is_empty()),
            (
                "sandbox",
                config.sandbox.read.is_empty() && config.sandbox.hosts.is_empty(),
            ),
            ("daily_budget_usd", config.daily_budget_usd.is_none()),
            ("checkpoint", config.checkpoint.is_none()),
            ("github_poll", config.github_poll.is_none()),
            ("node_lease", config.node_lease.is_none()),
            ("trusted_pools", config.trusted_pools.is_empty()),
            ("providers", config.providers.is_empty()),
            ("lease", config.lease.is_none()),
            ("policy", config.policy.is_empty()),
            ("mcp", config.mcp.is_empty()),
            ("webhooks", config.webhooks.is_empty()),
            ("retention", config.retention == Retention::default()),
            ("repositories", config.repositories.is_empty()),
        ];
        match users_own.into_iter().find(|(_, is_empty)| !is_empty) {
            Some((table, _)) => Err(Problem::invalid(format!(
                "{REPOSITORY_FILE}: a repository may not set `{table}`"
            ))
            .hint("move it to your own config.toml")),
            None => Ok(config),
        }
    }

    pub(crate) fn consent(&self, checkout: &Path, caller: &Environment) -> Consent {
        let is_this = |path: &Path| {
            caller
                .expand(path)
                .canonicalize()
                .is_ok_and(|path| path == checkout)
        };
        self.repositories
            .iter()
            .find(|(path, _)| is_this(path))
            .map(|(_, consent)| *consent)
            .unwrap_or_default()
    }
}

/// Reads a TOML file that a person wrote.
pub(crate) fn parse<T: de::DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<T, Problem> {
    let text = str::from_utf8(bytes).map_err(|_| {
        Problem::invalid(format!("{file} is not UTF-8 text")).hint("save it as UTF-8")
    })?;
    toml::from_str(text).map_err(|error| {
        let before = &bytes[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        let problem = |what: &str| Problem::invalid(format!("{file}, line {line}: {what}"));
        // Serde names the key and then the valid ones, each in backquotes.
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        match quoted
            .next()
            .filter(|_| error.message().starts_with("unknown field"))
        {
            Some(key) => {
                problem(&format!("unknown key `{key}`")).hint(key_hint(key, quoted.collect()))
            }
            None if ["f64", "u64", "u32", "u16"]
                .iter()
                .any(|number| error.message().ends_with(number)) =>
            {
                let found = error
                    .message()
                    .split(", expected")
                    .next()
                    .unwrap_or_default();
                problem(found).hint("write a plain number above zero, such as 5 or 5_000_000")
            }
            None => {
                let typed = text.lines().nth(line - 1).unwrap_or_default().trim();
                // What follows may be a secret.
                let shown = typed
                    .split_once("key")
                    .map_or(typed.to_owned(), |(before, _)| format!("{before}key …"));
                let cause = stray_in(typed).map_or(error.message().into(), |stray| {
                    format!("{}; it has {stray}", error.message())
                });
                problem(&cause).hint(format!("correct this line: {shown}"))
            }
        }
    })
}

/// Names a character that looks like a space or a line break, and is none to TOML or a shell.
pub(crate) fn stray_in(text: &str) -> Option<String> {
    let stray = text
        .chars()
        .find(|c| c.is_whitespace() && !" \t\n".contains(*c))?;
    let kind = if stray == '\r' {
        "a carriage return with no line feed"
    } else {
        "a special space"
    };
    Some(format!("{kind}, U+{:04X}", u32::from(stray)))
}

/// A key that is like none of the valid ones is more likely in the wrong table than mistyped.
fn key_hint(typed: &str, valid: Vec<&str>) -> String {
    let is_like = |name: &&str| {
        strsim::jaro_winkler(&typed.to_lowercase(), name) > 0.8
            || typed.ends_with(&format!("_{name}"))
    };
    if valid.iter().any(is_like) {
        return did_you_mean(typed, valid.into_iter().filter(is_like));
    }
    format!(
        "here it can be {}; a key belongs to the [table] above it, and a name with a dot needs quotes",
        valid.join(", ")
    )
}

pub(crate) fn did_you_mean<'a>(typed: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), name);
    let nearest = valid.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    format!("did you mean `{}`?", nearest.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, message, hint) in [
            (
                "setup = 'a'\nverfy = 'b'",
                "f, line 2: unknown key `verfy`",
                "did you mean `verify`?",
            ),
            (
                "\n[workers.a]\ncomand = 'b'",
                "f, line 3: unknown key `comand`",
                "did you mean `command`?",
            ),
            (
                "[prices.m]\ninput = 1\nOutput = 2",
                "f, line 3: unknown key `Output`",
                "did you mean `output`?",
            ),
            (
                "timeout = 30",
                "f, line 1: `30` is not a time limit",
                "timeout = 30",
            ),
            (
                "budget_usd = -1",
                "f, line 1: a budget must be more than zero",
                "budget_usd = -1",
            ),
            ("é = 1\r\nverify = make", "f, line 1: ", "é = 1"),
        ] {
            let problem = parse::<Config>("f", text.as_bytes()).unwrap_err();
            assert!(
                problem.message.starts_with(message)
                    && problem.hint.as_ref().unwrap().ends_with(hint),
                "{problem:?}"
            );
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let config = parse::<Config>(
            "f",
            "\u{feff}verify = 'make'  \r\nbudget_usd = 2\r\n".as_bytes(),
        )
        .unwrap();
        assert_eq!(
            (config.verify.as_deref(), config.budget_usd),
            (Some("make"), Some(Money::dollars(2)))
        );
    }
}
