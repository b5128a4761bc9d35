//! The supervisor's unix socket. Only its owner can enter the directory that it is in.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper_util::rt::TokioIo;
use proctor_engine::Busy;
use proctor_proto::v1::supervisor_service_client::SupervisorServiceClient;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{UnixListener, UnixStream};
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint};

pub type Client = SupervisorServiceClient<Channel>;

/// A socket's path is limited to 108 bytes, so it is reached through its open directory.
#[derive(Debug)]
pub struct Socket(fs_err::File);

impl Socket {
    pub fn in_dir(dir: &Path) -> io::Result<Self> {
        fs_err::File::open(dir).map(Self)
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}/supervisor.sock", self.0.as_raw_fd())
    }

    /// Replaces any socket that is there, so the caller must be the only supervisor.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.remove();
        UnixListener::bind(self.path())
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(self.path());
    }

    /// The client never reconnects: another supervisor would know nothing of this one's callers.
    pub async fn connect(&self) -> io::Result<Client> {
        let mut stream = Some(TokioIo::new(UnixStream::connect(self.path()).await?));
        let once = tower::service_fn(move |_| {
            std::future::ready(
                stream
                    .take()
                    .ok_or(io::Error::from(io::ErrorKind::NotConnected)),
            )
        });
        let channel = Endpoint::from_static("http://localhost")
            .connect_with_connector(once)
            .await;
        Ok(Client::new(channel.map_err(io::Error::other)?).max_decoding_message_size(64 << 20))
    }
}

/// A client's connection, which keeps the supervisor from being idle.
#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) stream: UnixStream,
    pub(crate) _busy: Busy,
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
