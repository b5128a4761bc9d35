//! The supervisor's unix sockets. Only their owner can enter the directory that they are in.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use hyper_util::rt::TokioIo;
use proctor_proto::MESSAGE_LIMIT;
use proctor_proto::v1::board_service_client::BoardServiceClient;
use proctor_proto::v1::knowledge_service_client::KnowledgeServiceClient;
use proctor_proto::v1::supervisor_service_client::SupervisorServiceClient;
use proctor_proto::v1::token_service_client::TokenServiceClient;
use tokio::net::{UnixListener, UnixStream};
use tonic::transport::{Channel, Endpoint};

use crate::{Listeners, Port};

const CONTROL: &str = "supervisor.sock";
const AGENTS: &str = "agents.sock";

/// All the services, on one connection.
#[derive(Debug, Clone)]
pub struct Client {
    pub rpc: SupervisorServiceClient<Channel>,
    pub board: BoardServiceClient<Channel>,
    pub knowledge: KnowledgeServiceClient<Channel>,
    pub tokens: TokenServiceClient<Channel>,
}

/// A socket's path is limited to 108 bytes, so it is reached through its open directory.
#[derive(Debug)]
pub struct Socket(fs_err::File);

impl Socket {
    pub fn in_dir(dir: &Path) -> io::Result<Self> {
        fs_err::File::open(dir).map(Self)
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd())
    }

    /// Replaces any sockets that are there, so the caller must be the only supervisor.
    pub fn listen(&self, port: Option<Port>) -> io::Result<Listeners> {
        self.remove();
        Ok(Listeners {
            agents: UnixListener::bind(self.path(AGENTS))?,
            control: UnixListener::bind(self.path(CONTROL))?,
            port,
        })
    }

    pub fn remove(&self) {
        for name in [CONTROL, AGENTS] {
            let _ = std::fs::remove_file(self.path(name));
        }
    }

    /// It speaks MCP after a [`Hello`](crate::mcp::Hello).
    pub fn connect_agent(&self) -> io::Result<std::os::unix::net::UnixStream> {
        std::os::unix::net::UnixStream::connect(self.path(AGENTS))
    }

    /// The client never reconnects: another supervisor would know nothing of this one's callers.
    pub async fn connect(&self) -> io::Result<Client> {
        let mut stream = Some(TokioIo::new(UnixStream::connect(self.path(CONTROL)).await?));
        let once = tower::service_fn(move |_| {
            std::future::ready(
                stream
                    .take()
                    .ok_or(io::Error::from(io::ErrorKind::NotConnected)),
            )
        });
        let channel = Endpoint::from_static("http://localhost")
            .connect_with_connector(once)
            .await
            .map_err(io::Error::other)?;
        Ok(Client {
            rpc: SupervisorServiceClient::new(channel.clone())
                .max_decoding_message_size(MESSAGE_LIMIT),
            board: BoardServiceClient::new(channel.clone()).max_decoding_message_size(usize::MAX),
            knowledge: KnowledgeServiceClient::new(channel.clone()),
            tokens: TokenServiceClient::new(channel),
        })
    }
}
