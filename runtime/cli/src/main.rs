//! The `proctor` command. `serve` is the supervisor, `mcp` and `hook` reach it as an agent, and the other
//! subcommands are its gRPC clients.

mod bridge;
mod cards;
mod client;
mod clients;
mod commands;
mod daemon;
mod failure;
mod files;
mod follow;
mod json;
mod progress;
mod report;
mod scratch;
mod spending;
mod state_dir;
mod team;
mod terminal;
mod waterfall;

use std::process::ExitCode;

use clap::Parser;
use failure::Failure;
use terminal::Format;

const EXAMPLES: &str = "\
Examples:
  proctor demo                                  See it work, with no key and no network
  proctor run \"Fix the off-by-one in total()\"   Take a goal to a verified branch
  proctor land 7                                Bring that branch into yours";

/// Runs coding agents in sandboxes, and lands only what its own verifier has passed.
#[derive(Debug, Parser)]
#[command(version, after_help = EXAMPLES)]
struct Arguments {
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    proctor_engine::serve_if_launcher();
    let Arguments { json, command } = Arguments::parse();
    let format = if json { Format::Json } else { Format::Text };
    let mut builder = match command {
        commands::Command::Serve(_) | commands::Command::Node(_) => {
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let result = builder
        .enable_all()
        .build()
        .map_err(Failure::from)
        .and_then(|runtime| {
            let result = runtime.block_on(command.execute(format));
            // A chore that is cut short is taken up by the next supervisor.
            runtime.shutdown_background();
            result
        });
    result.unwrap_or_else(Failure::print)
}
