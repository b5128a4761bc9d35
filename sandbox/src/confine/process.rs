//! The supervisor's side of a sandbox: start it, read its output, stop it.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpListener, UnixStream};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio_util::sync::CancellationToken;

use super::{Error, LAUNCHER_ARGUMENT, Plan, STARTED};

/// Longer lines of output arrive in pieces.
const LINE_LIMIT: u64 = 8 << 20;

/// A program whose `main` begins with [`serve_if_launcher`](super::serve_if_launcher).
#[derive(Debug, Clone)]
pub struct Launcher(PathBuf);

/// A running sandbox. Dropping it ends every process inside.
#[derive(Debug)]
pub struct Process {
    control: UnixStream,
    stdout: ChildStdout,
    stderr: ChildStderr,
    /// One for each of the plan's ports, in order.
    pub listeners: Vec<TcpListener>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// As in a shell, death by a signal is 128 plus its number.
    Code(u8),
    TimedOut,
    Stopped,
}

impl Launcher {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self(program.into())
    }

    /// The running binary, even after an upgrade has replaced its file.
    pub fn this_program() -> Self {
        Self::new("/proc/self/exe")
    }

    pub fn program(&self) -> &Path {
        &self.0
    }

    #[tracing::instrument(name = "start_sandbox", skip_all)]
    pub async fn spawn(&self, plan: &Plan) -> Result<Process, Error> {
        let (mut control, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let mut child = Command::new(&self.0)
            .arg0("proctor")
            .arg(LAUNCHER_ARGUMENT)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| Error::Start(format!("{}: {error}", self.0.display())))?;

        let mut line = serde_json::to_vec(plan).map_err(io::Error::from)?;
        line.push(b'\n');
        control.write_all(&line).await?;

        let (status, listeners) = control
            .async_io(Interest::READABLE, || receive(&control))
            .await?;
        if status != STARTED {
            let mut why = String::new();
            control.read_to_string(&mut why).await?;
            return Err(Error::Start(why));
        }
        Ok(Process {
            control,
            stdout: child.stdout.take().expect("stdout is piped"),
            stderr: child.stderr.take().expect("stderr is piped"),
            listeners,
        })
    }
}

impl Process {
    /// Passes on each line of output, and returns once no process is left inside.
    pub async fn finish(
        mut self,
        time_limit: Duration,
        stop: &CancellationToken,
        on_line: impl Fn(Stream, &str),
    ) -> Result<Exit, Error> {
        let exit = async {
            let cut_short = tokio::select! {
                biased;
                () = stop.cancelled() => Exit::Stopped,
                code = self.control.read_u8() => return code.map(Exit::Code),
                () = tokio::time::sleep(time_limit) => Exit::TimedOut,
            };
            // Init may have just finished by itself. Either way, it answers or hangs up last.
            let _ = self.control.write_u8(0).await;
            let _ = self.control.read_u8().await;
            Ok(cut_short)
        };
        let (exit, (), ()) = tokio::try_join!(
            exit,
            lines(self.stdout, |line| on_line(Stream::Stdout, line)),
            lines(self.stderr, |line| on_line(Stream::Stderr, line)),
        )?;
        Ok(exit)
    }
}

fn receive(control: &UnixStream) -> io::Result<(u8, Vec<TcpListener>)> {
    let mut status = [0];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(&mut status)];
    if recvmsg(control, buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut listeners = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(sockets) = message {
            for socket in sockets.map(std::net::TcpListener::from) {
                socket.set_nonblocking(true)?;
                listeners.push(TcpListener::from_std(socket)?);
            }
        }
    }
    Ok((status[0], listeners))
}

async fn lines(pipe: impl AsyncRead + Unpin, on_line: impl Fn(&str)) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let mut line = Vec::new();
    while (&mut pipe)
        .take(LINE_LIMIT)
        .read_until(b'\n', &mut line)
        .await?
        > 0
    {
        on_line(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']));
        line.clear();
    }
    Ok(())
}
