//! A request as it comes, and how configuration and defaults fill it in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use proctor_agents::Occasion;
use proctor_kernel::{Autonomy, Budget, Crew, Limits, Money, Program, TaskId, Team, Worker};
use proctor_sandbox::Environment;
use proctor_sandbox::git::Repo;

use crate::config::{self, Config};
use crate::payer::Payer;
use crate::roles::Roles;
use crate::{Problem, recon, worker};

/// Goals and commands reach the worker as variables and arguments, which the kernel caps at 128 KiB.
const TEXT_LIMIT: usize = 100 << 10;
const ATTEMPT_LIMIT: u32 = 100;
const CANDIDATE_LIMIT: u32 = 32;
/// How the lists begin that follow a goal.
const TERMS: [&str; 2] = ["\n\nConstraints:\n- ", "\n\nIt is done when:\n- "];

/// A card's goal, with the lists that an earlier run had added to it.
pub(crate) fn with_terms_of(goal: String, earlier: &str) -> String {
    let start = TERMS
        .iter()
        .filter(|heading| !goal.contains(*heading))
        .filter_map(|heading| earlier.find(heading))
        .min();
    goal + start.map_or("", |start| &earlier[start..])
}

/// The flags of `proctor run`. With a tasks file, they are the defaults for each of its tasks.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub goal: String,
    pub file: Option<PathBuf>,
    /// Tasks from the board, or all there that are ready.
    pub tasks: Vec<TaskId>,
    pub ready: bool,
    pub workers: Vec<String>,
    pub commands: Vec<String>,
    pub model: Option<String>,
    pub verify: Option<String>,
    pub must_pass: Vec<String>,
    pub hidden: Option<PathBuf>,
    pub owns: Vec<String>,
    pub base: Option<String>,
    pub into: Option<String>,
    pub dirty: bool,
    pub cold: bool,
    pub pool: Option<String>,
    pub jobs: Option<u32>,
    pub attempts: Option<u32>,
    pub best_of: Option<u32>,
    pub timeout: Option<Duration>,
    pub budget: BudgetRequest,
    pub team: bool,
    pub review: bool,
    pub autonomy: Option<Autonomy>,
    pub role: Option<String>,
    pub roles: Option<PathBuf>,
    pub constraints: Vec<String>,
    pub done_when: Vec<String>,
    /// Work that is done already, to be judged in place of a worker's.
    pub commit: Option<String>,
    /// Whether each task ends with a pull request.
    pub pr: bool,
    /// An issue on the forge, in place of a goal.
    pub issue: Option<u64>,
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
            tokens: self.tokens.unwrap_or(otherwise.tokens),
        })
    }
}

impl Request {
    pub(crate) fn check_flags(&self) -> Result<(), Problem> {
        let sources = [
            !self.goal.is_empty(),
            self.file.is_some(),
            !self.tasks.is_empty(),
            self.ready,
        ];
        let exclusive = [
            (
                !self.workers.is_empty() && !self.commands.is_empty() && self.best_of.is_none(),
                "--worker and --command",
            ),
            (self.base.is_some() && self.dirty, "--base and --dirty"),
            (self.pr && self.into.is_some(), "--pr and --into"),
            (
                self.team && (self.file.is_some() || self.ready || self.tasks.len() > 1),
                "--team and several tasks",
            ),
            (self.team && self.role.is_some(), "--team and --role"),
            (
                self.file.is_some() && !self.goal.is_empty(),
                "a goal and --file",
            ),
            (
                sources.into_iter().filter(|&is_given| is_given).count() > 1,
                "a goal, --file, --task and --ready",
            ),
        ];
        if let Some((_, flags)) = exclusive.into_iter().find(|(both, _)| *both) {
            return Err(Problem::invalid(format!("{flags} cannot be used together"))
                .hint("keep one of them"));
        }
        if self.autonomy == Some(Autonomy::Readonly) && !self.team {
            return Err(Problem::invalid(
                "--autonomy readonly stops at a plan, which only a team makes",
            )
            .hint("add --team"));
        }
        match self.jobs {
            Some(0) => Err(Problem::invalid("--jobs cannot be 0").hint("choose 1 or more")),
            _ => Ok(()),
        }
    }

    pub(super) fn check_task(&self) -> Result<(), Problem> {
        let texts = [
            ("the goal", std::slice::from_ref(&self.goal)),
            ("--command", &self.commands),
            ("--verify", self.verify.as_slice()),
            ("--must-pass", &self.must_pass),
            ("--constraint", &self.constraints),
            ("--done-when", &self.done_when),
        ];
        for (what, text) in texts
            .into_iter()
            .flat_map(|(what, texts)| texts.iter().map(move |text| (what, text)))
        {
            let (fault, hint) = match text {
                text if text.trim().is_empty() => (
                    "is empty".into(),
                    "proctor run \"Fix the off-by-one in total()\"",
                ),
                text if text.contains('\0') => ("holds a NUL byte".into(), "remove it"),
                text if text.len() > TEXT_LIMIT => (
                    format!("is longer than {} KiB", TEXT_LIMIT >> 10),
                    "commit the details as a file, and name that",
                ),
                _ => continue,
            };
            return Err(Problem::invalid(format!("{what} {fault}")).hint(hint));
        }
        Ok(())
    }

    /// A branch that exists is built on from its tip.
    pub(super) fn starting_revision(&self, repo: &Repo) -> Result<Option<String>, Problem> {
        let Some(branch) = &self.into else {
            return Ok(self.base.clone());
        };
        if let Some(obstacle) = repo.obstacle_to(branch)? {
            return Err(Problem::invalid(obstacle).hint(
                "give --into another branch, and bring that into yours with `proctor land`",
            ));
        }
        match repo.tip(branch)? {
            None => Ok(self.base.clone()),
            Some(_) if self.base.is_some() || self.dirty => Err(Problem::invalid(format!(
                "{branch} exists, so the work starts from its tip"
            ))
            .hint("leave out --base and --dirty, or choose a new branch")),
            Some(tip) => Ok(Some(tip.to_string())),
        }
    }

    pub(super) fn workers(
        &self,
        configs: [&Config; 2],
        caller: &Environment,
    ) -> Result<Vec<Worker>, Problem> {
        let choose = |name: Option<&str>| worker::choose(name, configs[1], caller);
        let named = self
            .workers
            .iter()
            .flat_map(|names| names.split(','))
            .map(|name| choose(Some(name.trim())));
        let commands = self.commands.iter().map(|script| {
            Ok(Worker {
                name: "command".into(),
                program: Program::Command(script.clone()),
                model: None,
                subscription: false,
            })
        });
        let mut workers = named.chain(commands).collect::<Result<Vec<_>, _>>()?;
        if workers.is_empty() {
            workers.push(choose(
                configs.iter().find_map(|config| config.worker.as_deref()),
            )?);
        }
        if workers.len() > self.best_of.unwrap_or(1).max(1) as usize {
            return Err(
                Problem::invalid(format!("{} workers are named", workers.len()))
                    .hint(format!("race them with --best-of {}", workers.len())),
            );
        }
        for worker in &mut workers {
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
            let model = self.model.clone().or(worker.model.take()).or(configured);
            *worker = worker::with_model(worker.clone(), model, configs[1], caller);
            self.check_payer(worker, configs[1], caller)?;
        }
        Ok(workers)
    }

    /// A node has programs and keys of its own.
    fn check_payer(
        &self,
        worker: &Worker,
        user: &Config,
        caller: &Environment,
    ) -> Result<(), Problem> {
        match self.pool {
            None => Payer::of(worker, user, caller).map(drop),
            Some(_) if worker.subscription => Err(Problem::invalid(format!(
                "{} uses your subscription, whose login stays on this machine",
                worker.name
            ))
            .hint("on a pool, use a worker that pays with a key")),
            Some(_) => Ok(()),
        }
    }

    /// With what else the user has said about it.
    pub(super) fn whole_goal(&self) -> String {
        let lists = TERMS.into_iter().zip([&self.constraints, &self.done_when]);
        let lists = lists.filter(|(_, items)| !items.is_empty());
        lists.fold(self.goal.trim().to_owned(), |goal, (heading, items)| {
            format!("{goal}{heading}{}", items.join("\n- "))
        })
    }

    /// `understudy` plays every role that names no worker of its own. The team's branch is left open.
    pub(super) fn crew(
        &self,
        roles: &Roles,
        understudy: &Worker,
        user: &Config,
        caller: &Environment,
    ) -> Result<Option<Crew>, Problem> {
        if !self.team && !self.review {
            return Ok(None);
        }
        let mut cast = BTreeMap::new();
        for role in roles.iter().filter(|role| {
            (self.team || role.blocks) && (role.worker.is_some() || role.model.is_some())
        }) {
            let player = || {
                let worker = role
                    .worker
                    .as_deref()
                    .map_or(Ok(understudy.clone()), |name| {
                        worker::choose(Some(name), user, caller)
                    })?;
                let worker = worker::with_model(worker, role.model.clone(), user, caller);
                self.check_payer(&worker, user, caller).map(|()| worker)
            };
            cast.insert(
                role.name.clone(),
                player().map_err(|problem| problem.within(&format!("the role {}", role.name)))?,
            );
        }
        let advisers = roles
            .called_on(Occasion::Failure)
            .map(|role| role.name.clone())
            .collect();
        let team = self.team.then(|| Team {
            autonomy: self.autonomy.unwrap_or_default(),
            branch: String::new(),
            advisers,
        });
        Ok(Some(Crew {
            cast,
            understudy: Some(understudy.clone()),
            risk: recon::risk(&self.whole_goal(), &self.owns),
            team,
        }))
    }

    pub(super) fn limits(&self, configs: [&Config; 2]) -> Result<Limits, Problem> {
        let within = |count, what, limit| match count {
            1.. if count <= limit => Ok(count),
            _ => Err(
                Problem::invalid(format!("a task cannot have {count} {what}"))
                    .hint(format!("choose from 1 to {limit}")),
            ),
        };
        let limits = config::limits::resolve(configs, self.attempts, self.timeout);
        Ok(Limits {
            attempts: within(limits.attempts, "attempts", ATTEMPT_LIMIT)?,
            best_of: within(
                self.best_of.unwrap_or(1),
                "candidates",
                CANDIDATE_LIMIT.min(limits.agents),
            )?,
            budget: self.budget.over(limits.budget)?,
            ..limits
        })
    }
}
