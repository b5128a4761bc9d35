//! Turns a request into a task's spec, or says what is wrong with it before anything starts.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use proctor_kernel::{Budget, Checks, Limits, Money, Program, Spec, Worker};
use proctor_sandbox::Environment;
use proctor_sandbox::git::{Objects, Oid, Repo, Tree};
use proctor_verifier::{LOOKED_FOR, detect};

use crate::config::{Config, REPOSITORY_FILE};
use crate::session::{Session, Site};
use crate::{Caller, Problem, object_id, worker};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_BUDGET: Money = Money::dollars(10);
/// Goals and commands reach the worker as variables and arguments, which the kernel caps at 128 KiB.
const TEXT_LIMIT: usize = 100 << 10;
const ATTEMPT_LIMIT: u32 = 100;

/// What is left out comes from configuration, detection or a default.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub goal: String,
    pub worker: Option<String>,
    pub command: Option<String>,
    pub model: Option<String>,
    pub verify: Option<String>,
    pub base: Option<String>,
    pub dirty: bool,
    pub cold: bool,
    pub attempts: Option<u32>,
    pub timeout: Option<Duration>,
    pub budget: BudgetRequest,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct BudgetRequest {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

impl BudgetRequest {
    pub(crate) fn over(self, otherwise: Budget) -> Result<Budget, Problem> {
        let zero = || {
            Problem::invalid("a budget must be more than zero")
                .hint("for example, --budget-usd 2.50")
        };
        let usd = self
            .usd
            .map(|usd| Money::from_usd(usd).ok_or_else(zero))
            .transpose()?;
        if self.tokens == Some(0) {
            return Err(zero());
        }
        Ok(Budget {
            usd: usd.unwrap_or(otherwise.usd),
            tokens: self.tokens.or(otherwise.tokens),
        })
    }
}

#[tracing::instrument(name = "intake", skip_all)]
pub(crate) fn admit(
    site: &Site,
    request: Request,
    caller: &Caller,
) -> Result<(Spec, Session), Problem> {
    request.check()?;
    let env = &caller.env;
    let user = Config::of_user(env)?;
    let repo = Repo::open(&caller.cwd, env)?;
    let mut objects = repo.objects()?;
    let start = starting_commit(&repo, &mut objects, request.base.as_deref())?;
    let saved = if request.dirty {
        save_uncommitted(site, &repo, &mut objects, &start)?
    } else {
        None
    };
    let base = saved.clone().unwrap_or_else(|| start.clone());

    let mut files = objects.at(&repo, base.clone());
    let project = Config::of_repository(&mut files)?;
    let spec = Spec {
        repository: repo.common_dir().to_owned(),
        checkout: repo.root().to_owned(),
        base: object_id(&base),
        uncommitted_on: saved.map(|_| object_id(&start)),
        checks: checks(
            request.verify.as_ref(),
            [&project, &user],
            &repo,
            &mut files,
            env,
        )?,
        worker: request.worker([&project, &user], env)?,
        limits: request.limits([&project, &user])?,
        cold: request.cold,
        goal: request.goal.trim().to_owned(),
    };
    drop(files);
    let session = Session::new(site, &spec, repo, user, env)?;
    Ok((spec, session))
}

impl Request {
    fn check(&self) -> Result<(), Problem> {
        for (what, text) in [
            ("the goal", Some(&self.goal)),
            ("--command", self.command.as_ref()),
            ("--verify", self.verify.as_ref()),
        ] {
            let (fault, hint) = match text {
                Some(text) if text.trim().is_empty() => (
                    "is empty".into(),
                    "proctor run \"Fix the off-by-one in total()\"",
                ),
                Some(text) if text.contains('\0') => ("holds a NUL byte".into(), "remove it"),
                Some(text) if text.len() > TEXT_LIMIT => (
                    format!("is longer than {} KiB", TEXT_LIMIT >> 10),
                    "commit the details as a file, and name that",
                ),
                _ => continue,
            };
            return Err(Problem::invalid(format!("{what} {fault}")).hint(hint));
        }
        let exclusive = [
            (
                self.worker.is_some() && self.command.is_some(),
                "--worker and --command",
            ),
            (self.base.is_some() && self.dirty, "--base and --dirty"),
        ];
        match exclusive.into_iter().find(|(both, _)| *both) {
            Some((_, flags)) => Err(Problem::invalid(format!("{flags} cannot be used together"))
                .hint("keep one of them")),
            None => Ok(()),
        }
    }

    fn worker(&self, configs: [&Config; 2], caller: &Environment) -> Result<Worker, Problem> {
        let configured = configs.iter().find_map(|config| config.worker.as_deref());
        let mut worker = match &self.command {
            Some(script) => Worker {
                name: "command".into(),
                program: Program::Command(script.clone()),
                model: None,
            },
            None => worker::choose(self.worker.as_deref().or(configured), configs[1], caller)?,
        };
        // A file's model is meant for that file's worker.
        let is_for_it = |config: &&&Config| {
            config
                .worker
                .as_ref()
                .is_none_or(|name| *name == worker.name)
        };
        let configured = configs
            .iter()
            .filter(is_for_it)
            .find_map(|config| config.model.clone());
        worker.model = self.model.clone().or(worker.model).or(configured);
        Ok(worker)
    }

    /// A flag is the user's word. A repository can only narrow what the user has configured.
    fn limits(&self, [project, user]: [&Config; 2]) -> Result<Limits, Problem> {
        fn narrowed<T: Ord + Copy>(project: Option<T>, user: Option<T>, default: T) -> T {
            let allowed = user.unwrap_or(default);
            project.map_or(allowed, |asked| asked.min(allowed))
        }
        let attempts = narrowed(
            project.attempts.map(NonZeroU32::get),
            user.attempts.map(NonZeroU32::get),
            DEFAULT_ATTEMPTS,
        );
        let attempts = self.attempts.unwrap_or(attempts);
        if !(1..=ATTEMPT_LIMIT).contains(&attempts) {
            return Err(
                Problem::invalid(format!("a task cannot have {attempts} attempts"))
                    .hint(format!("choose from 1 to {ATTEMPT_LIMIT}")),
            );
        }
        let budget = Budget {
            usd: narrowed(project.budget_usd, user.budget_usd, DEFAULT_BUDGET),
            tokens: project
                .budget_tokens
                .into_iter()
                .chain(user.budget_tokens)
                .min()
                .map(NonZeroU64::get),
        };
        let timeout =
            self.timeout
                .unwrap_or(narrowed(project.timeout, user.timeout, DEFAULT_TIMEOUT));
        Ok(Limits {
            attempts,
            timeout,
            budget: self.budget.over(budget)?,
        })
    }
}

pub(crate) fn starting_commit(
    repo: &Repo,
    objects: &mut Objects,
    revision: Option<&str>,
) -> Result<Oid, Problem> {
    objects
        .commit(revision.unwrap_or("HEAD"))?
        .ok_or_else(|| match revision {
            Some(revision) => Problem::invalid(format!("`{revision}` does not name a commit"))
                .hint("--base takes a branch, a tag or a commit"),
            None => Problem::invalid(format!("{} has no commits yet", repo.root().display()))
                .hint("commit the project first: git add -A && git commit"),
        })
}

/// A commit of the uncommitted changes, if there are any. The user's index and files stay as they are.
fn save_uncommitted(
    site: &Site,
    repo: &Repo,
    objects: &mut Objects,
    head: &Oid,
) -> Result<Option<Oid>, Problem> {
    let tree = repo
        .checkout()
        .tree_with_uncommitted(site.depot.scratch_dir()?.path())?;
    let is_clean = tree == objects.tree_of(head)?;
    Ok((!is_clean)
        .then(|| repo.commit(&tree, &[head], "Uncommitted changes\n"))
        .transpose()?)
}

pub(crate) fn checks(
    flag: Option<&String>,
    configs: [&Config; 2],
    repo: &Repo,
    base: &mut Tree<'_>,
    caller: &Environment,
) -> Result<Checks, Problem> {
    let configured = |key: fn(&Config) -> &Option<String>| {
        configs.into_iter().find_map(|config| key(config).clone())
    };
    let chosen = flag.cloned().or(configured(|config| &config.verify));
    let detected = detect(base, caller, chosen.as_deref())?;
    // An empty string switches a step off.
    let step = |chosen: Option<String>, detected| {
        chosen.or(detected).filter(|step| !step.trim().is_empty())
    };
    let verify = step(chosen, detected.verify).ok_or_else(|| {
        let message = format!(
            "no way to verify changes in {}\n  looked in the base commit for {LOOKED_FOR}",
            repo.root().display()
        );
        Problem::invalid(message).hint(format!(
            "pass --verify '<command>', or set `verify` in {REPOSITORY_FILE} and commit it"
        ))
    })?;
    let (own_setup, own_build) = (
        configured(|config| &config.setup),
        configured(|config| &config.build),
    );
    let checks = Checks {
        verify,
        rebuild: step(
            own_build.clone(),
            detected.rebuild.filter(|_| own_setup.is_none()),
        ),
        setup: step(own_setup, detected.setup),
        build: step(own_build, detected.build),
        is_pinned: flag.is_some(),
    };
    // Later commands may run what the first one installs.
    require_program(
        checks
            .setup
            .as_ref()
            .or(checks.build.as_ref())
            .unwrap_or(&checks.verify),
        caller,
    )?;
    Ok(checks)
}

/// A command that cannot start would fail every attempt, each of them paid for.
fn require_program(command: &str, caller: &Environment) -> Result<(), Problem> {
    let program = command.split_whitespace().next().unwrap_or_default();
    let is_plain = program
        .chars()
        .all(|c| c.is_alphanumeric() || "-_".contains(c));
    let is_the_shells = || {
        let mut shell = std::process::Command::new("/bin/sh");
        shell
            .args(["-c", "command -v \"$0\"", program])
            .env_clear()
            .output()
            .is_ok_and(|known| !known.stdout.starts_with(b"/") && known.status.success())
    };
    if !is_plain || caller.which(program).is_some() || is_the_shells() {
        return Ok(());
    }
    Err(Problem::invalid(format!(
        "`{program}` is not on PATH, so `{command}` cannot run"
    ))
    .hint(format!(
        "install it, or set the command in {REPOSITORY_FILE}"
    )))
}
