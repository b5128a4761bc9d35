//! Any agent that speaks the Agent Client Protocol. The `proctor` in the sandbox is its client.

use proctor_agents::acp::Setup;
use proctor_sandbox::workspace::Command;

use crate::native::PROCTOR;
use crate::{Assignment, BRIDGE_TOKEN, BRIDGE_URL};

pub(crate) fn command(script: &str, assignment: Assignment<'_>) -> Command {
    let (
        Assignment {
            brief,
            guidance,
            token,
            ..
        },
        agent,
    ) = (assignment, crate::command::command(script, assignment));
    let setup = Setup {
        argv: agent.argv,
        // The protocol has no place for instructions of their own.
        prompt: format!("{}\n\n{}", brief.instructions, brief.prompt(guidance)),
        bridge: PROCTOR.into(),
        bridge_variables: vec![
            (BRIDGE_URL.into(), crate::bridge_url()),
            (BRIDGE_TOKEN.into(), token.into()),
        ],
    };
    Command {
        argv: [PROCTOR, "agent", "--acp"].map(Into::into).into(),
        stdin: serde_json::json!(setup).to_string(),
        ..agent
    }
}
