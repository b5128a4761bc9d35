use std::time::Duration;

use proctor_proto::v1;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{Shell, Supervisor};
use crate::failure::{Failure, Result};
use crate::follow::conclude;
use crate::progress::Screen;
use crate::terminal::{Format, plural};

const NAMED_PATHS: usize = 3;

/// Take a goal to a verified branch
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Run {
    /// What to do, as you would tell a colleague
    pub(super) goal: String,
    /// claude, codex, or a name from your configuration [default: the first with a key]
    #[arg(long, value_name = "NAME")]
    pub(super) worker: Option<String>,
    /// A shell command to use as the worker
    #[arg(long, value_name = "SHELL")]
    pub(super) command: Option<String>,
    /// The worker's model
    #[arg(long, value_name = "NAME")]
    pub(super) model: Option<String>,
    /// The command that judges the work [default: from proctor.toml, else detected]
    #[arg(long, value_name = "SHELL")]
    pub(super) verify: Option<String>,
    /// Start from this commit [default: HEAD]
    #[arg(long, value_name = "REF")]
    pub(super) base: Option<String>,
    /// Start from your uncommitted changes too
    #[arg(long)]
    pub(super) dirty: bool,
    /// How many attempts the worker gets, repairs included [default: 3]
    #[arg(long, value_name = "N")]
    pub(super) attempts: Option<u32>,
    /// The time limit for each attempt [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = proctor_engine::parse_duration)]
    pub(super) timeout: Option<Duration>,
    #[command(flatten)]
    pub(super) budget: Budget,
    /// Use no cached build
    #[arg(long)]
    pub(super) cold: bool,
    /// Return once the task is stored
    #[arg(long)]
    pub(super) detach: bool,
}

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub(crate) struct Budget {
    /// The most that the task may spend in all, in dollars [default: 10]
    #[arg(long, value_name = "N")]
    budget_usd: Option<f64>,
    /// The most tokens that the task may use in all
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
}

impl From<Budget> for v1::Budget {
    fn from(budget: Budget) -> Self {
        Self {
            usd: budget.budget_usd,
            tokens: budget.budget_tokens,
        }
    }
}

impl Run {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        conclude(&[self.carry_out(shell).await?], format)
    }

    pub(super) async fn carry_out(self, shell: &Shell) -> Result<v1::Task> {
        let Self {
            goal,
            worker,
            command,
            model,
            verify,
            base,
            dirty,
            attempts,
            timeout,
            budget,
            cold,
            detach,
        } = self;
        let mut supervisor = shell.connect().await?;
        let (screen, ctrl_c) = (Screen::new(), signal(SignalKind::interrupt())?);
        // Reading the whole checkout is slow, so it happens beside the run and not before it.
        let looking = (!dirty).then(|| tokio::spawn(left_out(supervisor.clone())));

        let timeout_ms = timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX));
        let (caller, budget) = (supervisor.caller.clone(), Some(budget.into()));
        let request = v1::SubmitRequest {
            caller,
            goal,
            worker,
            command,
            model,
            verify,
            base,
            dirty,
            cold,
            attempts,
            timeout_ms,
            budget,
        };
        let submitted = supervisor
            .rpc
            .submit(request)
            .await
            .map_err(|status| Failure::from(status).not_started())?;
        let task = submitted.into_inner().task.unwrap_or_default();

        let warn = async {
            if let Some(looking) = looking
                && let Ok(Some(note)) = looking.await
            {
                screen.note(&note);
            }
        };
        let result = async {
            if detach {
                Ok(task)
            } else {
                supervisor.attend(&task.id, true, &screen, ctrl_c).await
            }
        };
        tokio::join!(result, warn).0
    }
}

async fn left_out(mut supervisor: Supervisor) -> Option<String> {
    let request = v1::ListUncommittedRequest {
        caller: supervisor.caller,
    };
    let v1::ListUncommittedResponse { count, mut paths } = supervisor
        .rpc
        .list_uncommitted(request)
        .await
        .ok()?
        .into_inner();
    paths.truncate(NAMED_PATHS);
    paths.extend((count > NAMED_PATHS as u64).then(|| "…".into()));
    (count > 0).then(|| {
        format!(
            "leaving out {} ({}); --dirty starts from uncommitted work too",
            plural(count, "uncommitted file"),
            paths.join(", ")
        )
    })
}
