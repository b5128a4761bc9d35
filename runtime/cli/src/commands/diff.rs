use std::io::IsTerminal;
use std::process::ExitCode;

use console::style;

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::{self, Format};

/// Print a task's work as a patch
#[derive(Debug, clap::Args)]
pub(crate) struct Diff {
    id: String,
    /// Print that of an earlier attempt
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

impl Diff {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let patch = shell.connect().await?.diff(&self.id, self.attempt).await?;
        let text = || String::from_utf8_lossy(&patch);
        match format {
            Format::Json => terminal::print(serde_json::json!({"diff": text()}))?,
            Format::Text if std::io::stdout().is_terminal() => text()
                .lines()
                .map(highlight)
                .try_for_each(terminal::print)?,
            Format::Text => terminal::write(&patch)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn highlight(line: &str) -> impl std::fmt::Display {
    // A reviewer has to see an escape sequence in a patch, so it is spelled out and not removed.
    let styled = style(terminal::inert(&line.replace('\x1b', "^[")));
    match line.as_bytes() {
        [b'd', b'i', ..] | [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => {
            styled.bold()
        }
        [b'+', ..] => styled.green(),
        [b'-', ..] => styled.red(),
        [b'@', ..] => styled.cyan(),
        _ => styled,
    }
}
