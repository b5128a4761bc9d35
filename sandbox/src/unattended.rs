//! Runs one of the user's own programs, outside any sandbox, when nobody is there to answer it.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setsid};

/// Gives the program a session of its own, which has no terminal to prompt on.
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: `setsid` is one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) }
}

/// The output of a [detached](detach) program. Past `limit`, it is killed with all that it started.
pub fn output_within(child: Child, limit: Duration) -> io::Result<Output> {
    let (group, (done, result)) = (Pid::from_child(&child), mpsc::channel());
    std::thread::spawn(move || done.send(child.wait_with_output()));
    result
        .recv_timeout(limit)
        .unwrap_or_else(|_: RecvTimeoutError| {
            kill_process_group(group, Signal::KILL)?;
            Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no answer within {} seconds", limit.as_secs()),
            ))
        })
}
