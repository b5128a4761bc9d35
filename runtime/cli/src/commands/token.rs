use std::process::ExitCode;

use proctor_proto::v1;
use serde_json::json;

use crate::client::Shell;
use crate::failure::Result;
use crate::terminal::{Format, inert};

/// Print a new bearer token for `serve --listen`
///
/// Only its hash is kept, so each call makes another. An operator's token can do all that you can.
#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Token {
    /// What lists call it, and an agent's name on the board
    #[arg(long)]
    name: Option<String>,
    /// For agents: it opens MCP on this repository, and nothing else
    #[arg(long)]
    agent: bool,
    /// For Prometheus: it opens /metrics, and nothing else
    #[arg(long, conflicts_with = "agent")]
    metrics: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the tokens that work
    List,
    /// End a token, and its calls that are under way
    Revoke { name: String },
}

impl Token {
    pub(super) async fn execute(self, shell: &Shell, format: Format) -> Result {
        let mut supervisor = shell.connect().await?;
        match self.action {
            None => {
                let request = v1::CreateTokenRequest {
                    caller: supervisor.caller,
                    name: self.name,
                    for_agent: self.agent,
                    for_metrics: self.metrics,
                };
                let v1::CreateTokenResponse { name, secret } =
                    supervisor.tokens.create_token(request).await?.into_inner();
                format.print(json!({"name": name, "token": secret}), &secret)?;
            }
            Some(Action::List) => {
                let tokens = supervisor
                    .tokens
                    .list_tokens(v1::ListTokensRequest {})
                    .await?
                    .into_inner()
                    .tokens;
                let row = |token: &v1::Token| {
                    let rights = token
                        .checkout
                        .as_ref()
                        .map_or(token.rights.clone(), |checkout| {
                            format!("agent in {}", inert(checkout))
                        });
                    format!("{:<20}  {}  {rights}", token.name, token.created)
                };
                format.print(
                    json!({"tokens": tokens}),
                    &Vec::from_iter(tokens.iter().map(row)).join("\n"),
                )?;
            }
            Some(Action::Revoke { name }) => {
                supervisor
                    .tokens
                    .revoke_token(v1::RevokeTokenRequest { name: name.clone() })
                    .await?;
                format.print(json!({"revoked": name}), &format!("revoked {name}"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
