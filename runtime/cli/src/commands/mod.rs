//! One file for each subcommand.

mod answer;
mod approve;
mod cancel;
mod demo;
mod diff;
mod doctor;
mod gc;
mod hook;
mod install;
mod known;
mod land;
mod logs;
mod mcp;
mod reject;
mod retry;
mod run;
pub(crate) mod serve;
mod show;
mod status;
mod stop;
mod task;
mod token;
mod wait;

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::Format;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Run(Box<run::Run>),
    Wait(wait::Wait),
    Status(status::Status),
    Show(show::Show),
    Diff(diff::Diff),
    Logs(logs::Logs),
    Approve(approve::Approve),
    Reject(reject::Reject),
    Answer(answer::Answer),
    Known(known::Known),
    Land(land::Land),
    Cancel(cancel::Cancel),
    Retry(retry::Retry),
    #[command(subcommand)]
    Task(Box<task::Task>),
    Mcp(mcp::Mcp),
    Install(install::Install),
    #[command(hide = true)]
    Hook(hook::Hook),
    Token(token::Token),
    Gc(gc::Gc),
    Serve(serve::Serve),
    Stop(stop::Stop),
    Doctor(doctor::Doctor),
    Demo(demo::Demo),
}

impl Command {
    pub(crate) async fn execute(self, format: Format) -> Result {
        let shell = &Shell::current()?;
        match self {
            Self::Run(command) => command.execute(shell, format).await,
            Self::Wait(command) => command.execute(shell, format).await,
            Self::Status(command) => command.execute(shell, format).await,
            Self::Show(command) => command.execute(shell, format).await,
            Self::Diff(command) => command.execute(shell, format).await,
            Self::Logs(command) => command.execute(shell, format).await,
            Self::Approve(command) => command.execute(shell, format).await,
            Self::Reject(command) => command.execute(shell, format).await,
            Self::Answer(command) => command.execute(shell, format).await,
            Self::Task(command) => command.execute(shell, format).await,
            Self::Mcp(command) => command.execute(shell).await,
            Self::Install(command) => command.execute(shell, format).await,
            Self::Hook(command) => command.execute(shell).await,
            Self::Token(command) => command.execute(shell, format).await,
            Self::Known(command) => command.execute(shell, format).await,
            Self::Land(command) => command.execute(shell, format).await,
            Self::Cancel(command) => command.execute(shell, format).await,
            Self::Retry(command) => command.execute(shell, format).await,
            Self::Gc(command) => command.execute(shell, format).await,
            Self::Serve(command) => command.execute(shell).await,
            Self::Stop(command) => command.execute(shell).await,
            Self::Doctor(command) => command.execute(shell, format).await,
            Self::Demo(command) => command.execute(shell, format).await,
        }
    }
}
