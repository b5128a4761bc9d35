//! Starts a worker in its workspace and behind its gateway, for a supervisor or a node.

use std::time::Duration;

use proctor_kernel::Reason;
use proctor_sandbox::confine::{Exit, Process, Stream};
use proctor_sandbox::workspace::{Command, Workspace};
use proctor_workers::BRIDGE_PORT;
use proctor_workers::gateway::{self, Gateway};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::attempt::environment_error;

pub(crate) struct Launched {
    pub(crate) process: Process,
    gateway: Gateway,
    calls: TcpListener,
}

/// Also returns where its connections to the MCP bridge arrive.
pub(crate) async fn launch(
    workspace: &Workspace,
    mut command: Command,
    gateway: Gateway,
) -> Result<(Launched, TcpListener), Reason> {
    command.env.extend(gateway.variables());
    command.ports.extend([gateway::PORT, BRIDGE_PORT]);
    let mut process = workspace.spawn(command).await.map_err(environment_error)?;
    let [calls, bridge] = std::mem::take(&mut process.listeners)
        .try_into()
        .expect("two ports were asked for");
    Ok((
        Launched {
            process,
            gateway,
            calls,
        },
        bridge,
    ))
}

impl Launched {
    /// By the time this returns, every call has been charged.
    pub(crate) async fn finish(
        self,
        stop: &CancellationToken,
        on_line: impl Fn(Stream, &str),
    ) -> Result<Exit, Reason> {
        let running = self.process.finish(Duration::MAX, stop, on_line);
        self.gateway
            .serve(self.calls, running)
            .await
            .map_err(environment_error)
    }
}
