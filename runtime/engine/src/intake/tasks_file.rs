//! A file of many tasks, which land on one branch.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use proctor_kernel::find_cycle;
use serde::Deserialize;

use super::{BudgetRequest, Request};
use crate::Problem;
use crate::config::{self, did_you_mean};

const TASK_LIMIT: usize = 1000;
const SIZE_LIMIT: u64 = 16 << 20;

/// One task, with its prerequisites by index.
pub(super) struct Entry {
    pub(super) name: Option<String>,
    pub(super) after: Vec<usize>,
    pub(super) request: Request,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    task: Vec<Task>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Task {
    name: Option<String>,
    goal: String,
    worker: Option<String>,
    command: Option<String>,
    model: Option<String>,
    verify: Option<String>,
    owns: Option<Vec<String>>,
    after: Vec<String>,
    must_pass: Option<Vec<String>>,
    attempts: Option<u32>,
    best_of: Option<u32>,
    #[serde(deserialize_with = "config::duration")]
    timeout: Option<Duration>,
    budget_usd: Option<f64>,
    budget_tokens: Option<u64>,
}

pub(super) fn read(cwd: &Path, path: &Path, defaults: &Request) -> Result<Vec<Entry>, Problem> {
    let file = path.display().to_string();
    let refuse = |what: String, hint: &str| Problem::invalid(format!("{file}: {what}")).hint(hint);
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(cwd.join(path))
        .and_then(|opened| opened.take(SIZE_LIMIT + 1).read_to_end(&mut bytes));
    if opened.map_err(|error| refuse(error.to_string(), "--file takes the path of a TOML file"))?
        as u64
        > SIZE_LIMIT
    {
        return Err(refuse(
            format!("it is larger than {} MiB", SIZE_LIMIT >> 20),
            "split it",
        ));
    }
    let File { task: tasks } = config::parse(&file, &bytes)?;
    if !(1..=TASK_LIMIT).contains(&tasks.len()) {
        return Err(refuse(
            format!("it has {} tasks", tasks.len()),
            &format!("write from 1 to {TASK_LIMIT}, each under [[task]]"),
        ));
    }

    let names: Vec<_> = tasks
        .iter()
        .map(|task| task.name.as_deref().map(str::trim))
        .collect();
    let label = |index: usize| {
        names[index].map_or_else(|| format!("task {}", index + 1), |name| format!("`{name}`"))
    };
    let mut after = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        if task.name.is_some() && names[..index].contains(&names[index]) {
            return Err(refuse(
                format!("two tasks are named {}", label(index)),
                "rename one",
            ));
        }
        if task.worker.is_some() && task.command.is_some() {
            return Err(refuse(
                format!("{} has both `worker` and `command`", label(index)),
                "keep one of them",
            ));
        }
        let find = |name: &String| {
            let unknown = || {
                refuse(
                    format!("{} comes after `{name}`, which is not there", label(index)),
                    &did_you_mean(name, names.iter().flatten().copied()),
                )
            };
            names
                .iter()
                .position(|other| *other == Some(name.trim()))
                .ok_or_else(unknown)
        };
        after.push(task.after.iter().map(find).collect::<Result<Vec<_>, _>>()?);
    }
    if let Some(cycle) = find_cycle(&after) {
        let cycle: Vec<_> = cycle
            .iter()
            .chain(&cycle[..1])
            .map(|&index| label(index))
            .collect();
        return Err(refuse(
            format!("these tasks form a cycle: {}", cycle.join(" after ")),
            "remove one of those from `after`",
        ));
    }
    Ok(tasks
        .into_iter()
        .zip(after)
        .map(|(task, after)| task.over(defaults.clone(), after))
        .collect())
}

impl Task {
    fn over(self, flags: Request, after: Vec<usize>) -> Entry {
        let (workers, commands) = match (self.worker, self.command) {
            (None, None) => (flags.workers, flags.commands),
            (worker, command) => (Vec::from_iter(worker), Vec::from_iter(command)),
        };
        let request = Request {
            goal: self.goal,
            workers,
            commands,
            model: self.model.or(flags.model),
            verify: self.verify.or(flags.verify),
            owns: self.owns.unwrap_or(flags.owns),
            must_pass: self.must_pass.unwrap_or(flags.must_pass),
            attempts: self.attempts.or(flags.attempts),
            best_of: self.best_of.or(flags.best_of),
            timeout: self.timeout.or(flags.timeout),
            budget: BudgetRequest {
                usd: self.budget_usd.or(flags.budget.usd),
                tokens: self.budget_tokens.or(flags.budget.tokens),
            },
            ..flags
        };
        Entry {
            name: self.name.map(|name| name.trim().to_owned()),
            after,
            request,
        }
    }
}
