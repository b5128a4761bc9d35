//! One file for each subcommand.

mod agent;
mod answer;
mod approve;
mod backup;
mod cancel;
mod completions;
mod demo;
mod diff;
mod doctor;
mod eval;
mod gc;
mod hook;
mod init;
mod install;
mod knowledge;
mod known;
mod land;
mod logs;
mod mcp;
mod node;
mod reject;
mod retry;
mod run;
pub(crate) mod serve;
mod show;
mod status;
mod stop;
mod task;
mod tell;
mod token;
mod ui;
mod wait;

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::Format;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Run(Box<run::Run>),
    Wait(wait::Wait),
    Status(status::Status),
    Ui(ui::Ui),
    Show(show::Show),
    Diff(diff::Diff),
    Logs(logs::Logs),
    Approve(approve::Approve),
    Reject(reject::Reject),
    Answer(answer::Answer),
    Tell(tell::Tell),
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
    #[command(subcommand)]
    Knowledge(knowledge::Knowledge),
    Eval(Box<eval::Eval>),
    #[command(hide = true)]
    Agent(agent::Agent),
    Gc(gc::Gc),
    Serve(serve::Serve),
    Node(node::Node),
    Backup(backup::Backup),
    Stop(stop::Stop),
    Doctor(doctor::Doctor),
    Demo(demo::Demo),
    Init(init::Init),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn execute(self, format: Format) -> Result {
        let shell = &Shell::current()?;
        match self {
            Self::Run(command) => command.execute(shell, format).await,
            Self::Wait(command) => command.execute(shell, format).await,
            Self::Status(command) => command.execute(shell, format).await,
            Self::Ui(command) => command.execute(shell, format).await,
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
            Self::Tell(command) => command.execute(shell, format).await,
            Self::Knowledge(command) => command.execute(shell, format).await,
            Self::Eval(command) => command.execute(shell, format).await,
            Self::Agent(command) => command.execute().await,
            Self::Known(command) => command.execute(shell, format).await,
            Self::Land(command) => command.execute(shell, format).await,
            Self::Cancel(command) => command.execute(shell, format).await,
            Self::Retry(command) => command.execute(shell, format).await,
            Self::Gc(command) => command.execute(shell, format).await,
            Self::Serve(command) => command.execute(shell).await,
            Self::Node(command) => command.execute(shell).await,
            Self::Backup(command) => command.execute(shell, format),
            Self::Stop(command) => command.execute(shell).await,
            Self::Doctor(command) => command.execute(shell, format).await,
            Self::Init(command) => command.execute(format),
            Self::Completions(command) => command.execute(),
            Self::Demo(command) => command.execute(shell, format).await,
        }
    }
}
