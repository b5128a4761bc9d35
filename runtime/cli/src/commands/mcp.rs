use std::path::PathBuf;
use std::process::ExitCode;

use proctor_engine::{BRIDGE_TOKEN, BRIDGE_URL};

use crate::bridge::{self, Local, Remote};
use crate::client::Shell;
use crate::failure::{Failure, Result};

/// Serve this repository's board to an agent, over MCP on stdio
///
/// In a sandbox, it speaks as that attempt. `proctor install` registers it with a client.
#[derive(Debug, clap::Args)]
pub(crate) struct Mcp {
    /// The agent's name on the board [default: its program's, and a random ending]
    #[arg(long, conflicts_with = "server")]
    name: Option<String>,
    /// A team's supervisor; the token is in PROCTOR_TOKEN
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The work tree [default: the current directory]
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,
}

impl Mcp {
    pub(super) async fn execute(self, shell: &Shell) -> Result {
        let shell = Shell {
            cwd: shell
                .cwd
                .join(self.dir.unwrap_or_default())
                .components()
                .collect(),
            env: shell.env.clone(),
        };
        let Some(url) = self.server.as_deref().or(shell.env.get(BRIDGE_URL)) else {
            return bridge::run(
                Local::new(shell, self.name, Vec::new()).map_err(Failure::not_started)?,
            )
            .await
            .map(|()| ExitCode::SUCCESS);
        };
        let missing = || {
            Failure::new(format!("{BRIDGE_TOKEN} is not set"))
                .hint("`proctor token --agent` makes one, on the supervisor's machine")
        };
        let remote = shell
            .env
            .get(BRIDGE_TOKEN)
            .ok_or_else(missing)
            .and_then(|token| Remote::new(url, token, &shell, self.server.is_some()));
        bridge::run(remote.map_err(Failure::not_started)?)
            .await
            .map(|()| ExitCode::SUCCESS)
    }
}
