//! A command of the binary, while it runs and once it has ended.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

#[derive(Debug)]
pub struct Running {
    child: Child,
    stderr: BufReader<ChildStderr>,
    heard: String,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            stderr: BufReader::new(child.stderr.take().unwrap()),
            child,
            heard: String::new(),
        }
    }

    /// Waits for `text` to appear on stderr.
    #[track_caller]
    pub fn until(mut self, text: &str) -> Self {
        while !self.heard.contains(text) {
            let more = self.stderr.read_line(&mut self.heard).unwrap();
            assert!(
                more > 0,
                "it ended without saying {text:?}:\n{}",
                self.heard
            );
        }
        self
    }

    pub fn heard(&self) -> &str {
        &self.heard
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn interrupt(self) -> Outcome {
        self.signal(Signal::INT)
    }

    pub fn kill(self) -> Outcome {
        self.signal(Signal::KILL)
    }

    fn signal(self, signal: Signal) -> Outcome {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.finish()
    }

    pub fn finish(self) -> Outcome {
        let Self {
            child,
            mut stderr,
            mut heard,
        } = self;
        let output = std::thread::scope(|scope| {
            scope.spawn(|| stderr.read_to_string(&mut heard).unwrap());
            child.wait_with_output().unwrap()
        });
        Outcome {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: heard,
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.mentions(text), "expected {text:?} in:\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.mentions(text), "did not expect {text:?} in:\n{self}");
        self
    }

    /// Asserts the code of the first task's reason.
    #[track_caller]
    pub fn because(self, code: &str) -> Self {
        assert_eq!(self.task()["reasons"][0]["code"], code, "{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{self}"))
    }

    #[track_caller]
    pub fn task(&self) -> Value {
        self.json()["tasks"][0].take()
    }

    #[track_caller]
    pub fn branch(&self) -> String {
        self.task()["branch"]
            .as_str()
            .unwrap_or_else(|| panic!("no branch:\n{self}"))
            .to_owned()
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "exit code {:?}\n{}{}",
            self.code, self.stderr, self.stdout
        )
    }
}
