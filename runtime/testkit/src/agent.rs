//! An agent that a person runs: an MCP client of `proctor mcp`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::World;

#[derive(Debug)]
pub struct Agent {
    bridge: Child,
    replies: BufReader<ChildStdout>,
}

fn request(tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

/// A line of a worker's script that calls a tool, and prints the reply.
pub fn call(tool: &str, arguments: Value) -> String {
    format!("proctor mcp <<'END'\n{}\nEND\n", request(tool, arguments))
}

impl World {
    pub fn agent(&self, name: &str) -> Agent {
        self.agent_with(&["--name", name])
    }

    pub fn agent_with(&self, flags: &[&str]) -> Agent {
        let mut command = self.command(self.path("bin/proctor"), &[&["mcp"], flags].concat());
        let mut bridge = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Agent {
            replies: BufReader::new(bridge.stdout.take().unwrap()),
            bridge,
        }
    }
}

impl Agent {
    pub fn id(&self) -> u32 {
        self.bridge.id()
    }

    pub fn send_line(&mut self, line: &str) {
        self.bridge
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    pub fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send_line(
            &json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string(),
        );
        self.reply()["result"].take()
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) {
        self.send_line(&request(tool, arguments).to_string());
    }

    /// The tool's reply, or why it was refused.
    pub fn result(&mut self) -> Result<Value, String> {
        let reply = self.reply();
        match reply["result"]["content"][0]["text"].as_str() {
            Some(text) if reply["result"]["isError"] == true => Err(text.into()),
            Some(text) => Ok(serde_json::from_str(text).unwrap()),
            None => Err(reply["error"]["message"].as_str().unwrap().into()),
        }
    }

    pub fn try_call(&mut self, tool: &str, arguments: Value) -> Result<Value, String> {
        self.begin(tool, arguments);
        self.result()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments).unwrap()
    }

    #[track_caller]
    pub fn is_refused(&mut self, tool: &str, arguments: Value, why: &str) {
        let refusal = self.try_call(tool, arguments).unwrap_err();
        assert!(refusal.contains(why), "expected {why:?} in {refusal:?}");
    }

    /// One field of each task that is found.
    #[track_caller]
    pub fn list(&mut self, filter: Value, field: &str) -> Value {
        self.call("task_list", filter)["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task[field].clone())
            .collect()
    }

    /// Closes its stdin, as a client does when it exits.
    pub fn leave(mut self) {
        assert!(self.bridge.wait().unwrap().success());
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.bridge.kill().and_then(|()| self.bridge.wait());
    }
}
