use std::process::ExitCode;

use proctor_engine::Launcher;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::prelude::*;

use crate::client::Shell;
use crate::failure::{Failure, Result};
use crate::state_dir::StateDir;
use crate::{daemon, terminal};

/// Run workers and checks for the supervisors on a NATS server
///
/// SIGTERM or Ctrl-C lets its workers finish. A second one stops them, and hands their work back.
#[derive(Debug, clap::Args)]
#[command(mut_arg("nats", |nats| nats.required(true)))]
#[command(after_help = "\
Examples:
  proctor node --nats tls://nats.example.com --pool farm --jobs 4")]
pub(crate) struct Node {
    #[command(flatten)]
    nats: daemon::Nats,
    /// The pool whose jobs it takes
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// How many workers it runs at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    /// What supervisors call it [default: this machine's name]
    #[arg(long)]
    name: Option<String>,
}

impl Node {
    pub(super) async fn execute(self, shell: &Shell) -> Result {
        let state = StateDir::of(&shell.env)?.of_node()?;
        let taken = || {
            Failure::new("a node is already running here")
                .hint("give each its own PROCTOR_HOME")
                .not_started()
        };
        let _lock = state.try_lock()?.ok_or_else(taken)?;
        tracing_subscriber::registry()
            .with(daemon::log(&shell.env))
            .init();
        daemon::raise_file_limit()?;
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );

        let name = self
            .name
            .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
        let ready = format!("{name} is ready for the pool {}", self.pool);
        let login = self.nats.login(&shell.env).expect("the flag is required");
        let node = proctor_engine::Node::start(
            state.path(),
            Launcher::this_program(),
            &login,
            (name, self.pool),
        )
        .await;
        let node = node.map_err(|problem| Failure::from(problem).not_started())?;
        terminal::tell(ready);
        let signals = async {
            for (step, news) in [
                (&node.draining, "draining"),
                (&node.stopping, "stopping its workers"),
            ] {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                step.cancel();
                terminal::tell(news);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = node.serve(self.jobs) => Ok(ExitCode::SUCCESS),
            never = signals => never,
        }
    }
}
