//! Chooses the worker for a task, and finds the accounts that pay for it.

use proctor_kernel::{Program, Worker};
use proctor_sandbox::Environment;
use proctor_workers::Adapter;
use proctor_workers::gateway::{Accounts, Provider};

use crate::Problem;
use crate::config::{Config, NamedWorker, did_you_mean};

/// In order of preference, with the npm package of each.
pub(crate) const AGENTS: [(&str, Program, &str); 2] = [
    ("claude", Program::Claude, "@anthropic-ai/claude-code"),
    ("codex", Program::Codex, "@openai/codex"),
];

pub(crate) fn adapter(program: &Program) -> Adapter {
    match program {
        Program::Claude => Adapter::Claude,
        Program::Codex => Adapter::Codex,
        Program::Command(script) => Adapter::Command(script.clone()),
    }
}

/// The worker with this name, else the first agent that is installed and has a key.
pub(crate) fn choose(
    name: Option<&str>,
    user: &Config,
    caller: &Environment,
) -> Result<Worker, Problem> {
    let Some(name) = name else {
        return first_ready(caller);
    };
    let agent = |name: &str| {
        let known = AGENTS.into_iter().find(|(known, ..)| *known == name);
        let names = AGENTS
            .map(|(name, ..)| name)
            .into_iter()
            .chain(user.workers.keys().map(String::as_str));
        let unknown = || {
            Problem::invalid(format!("there is no worker named `{name}`"))
                .hint(did_you_mean(name, names))
        };
        known.map(|(_, program, _)| program).ok_or_else(unknown)
    };
    let named = user.workers.get(name);
    let program = match named {
        Some(NamedWorker {
            command: Some(_),
            agent: Some(_),
            ..
        }) => {
            return Err(Problem::invalid(format!(
                "the worker `{name}` has both `command` and `agent`"
            ))
            .hint("keep one of them"));
        }
        Some(NamedWorker {
            command: Some(script),
            ..
        }) if script.trim().is_empty() => {
            return Err(
                Problem::invalid(format!("the worker `{name}` has an empty `command`"))
                    .hint("say what it runs"),
            );
        }
        Some(NamedWorker {
            command: Some(script),
            ..
        }) => Program::Command(script.clone()),
        Some(NamedWorker {
            agent: Some(played_by),
            ..
        }) => agent(played_by)?,
        _ => agent(name)?,
    };
    Ok(Worker {
        name: name.into(),
        program,
        model: named.and_then(|named| named.model.clone()),
    })
}

fn first_ready(caller: &Environment) -> Result<Worker, Problem> {
    let mut message = String::from("no worker is ready");
    for (name, program, _) in AGENTS {
        match accounts(&program, caller) {
            Ok(_) => {
                return Ok(Worker {
                    name: name.into(),
                    program,
                    model: None,
                });
            }
            Err(problem) => message += &format!("\n  {problem}"),
        }
    }
    Err(Problem::invalid(message)
        .hint("install Claude Code or Codex and set its key, or pass --command '<command>'"))
}

/// Fails if the worker could not run.
pub(crate) fn accounts(program: &Program, caller: &Environment) -> Result<Accounts, Problem> {
    let adapter = adapter(program);
    let providers = adapter
        .provider()
        .map_or(Provider::ALL.to_vec(), |provider| vec![provider]);
    let accounts = Accounts::new(caller, &providers)
        .map_err(|error| Problem::invalid(error).hint("correct the variable, or unset it"))?;
    let Some((name, _, package)) = AGENTS.into_iter().find(|(_, agent, _)| agent == program) else {
        return Ok(accounts);
    };
    let key = providers[0].key_variable();
    match (
        adapter.program().and_then(|program| caller.which(program)),
        accounts.iter().count(),
    ) {
        (None, 0) => Err(
            Problem::invalid(format!("{name} is not on PATH, and {key} is not set"))
                .hint(format!("npm install -g {package}")),
        ),
        (None, _) => Err(Problem::invalid(format!("{name} is not on PATH"))
            .hint(format!("npm install -g {package}"))),
        (_, 0) => Err(
            Problem::invalid(format!("{name} has no key: {key} is not set"))
                .hint(format!("export {key}; the worker never sees it")),
        ),
        _ => Ok(accounts),
    }
}

/// Who pays for a worker's model calls.
pub(crate) fn payer(accounts: &Accounts) -> String {
    match &accounts.iter().map(ToString::to_string).collect::<Vec<_>>()[..] {
        [] => "no model key is set, so nothing is billed".into(),
        accounts => format!("model calls are billed to {}", accounts.join(" or ")),
    }
}
