//! Carries a sandbox's connections to the MCP bridge over a link. Each piece is acknowledged, so none piles up.

use std::collections::HashMap;
use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use proctor_fleet::{Link, Reply};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::io::ReaderStream;

use super::protocol::Flow;

const CONNECTION_LIMIT: usize = 64;
const PIECE: usize = 64 << 10;

pub(crate) struct Tunnels<T> {
    link: Link<T>,
    wrap: fn(Flow) -> T,
    open: HashMap<u64, mpsc::UnboundedSender<(Bytes, Reply)>>,
    pumps: JoinSet<()>,
}

impl<T: Serialize + Send + 'static> Tunnels<T> {
    pub(crate) fn new(link: Link<T>, wrap: fn(Flow) -> T) -> Self {
        Self {
            link,
            wrap,
            open: HashMap::new(),
            pumps: JoinSet::new(),
        }
    }

    pub(crate) fn deliver(&mut self, Flow { connection, bytes }: Flow, reply: Reply) {
        if bytes.is_empty() {
            self.open.remove(&connection);
        } else if let Some(pump) = self.open.get(&connection) {
            let _ = pump.send((bytes, reply));
        }
    }

    pub(crate) fn deliver_or_open(
        &mut self,
        flow: Flow,
        reply: Reply,
        stream: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
    ) {
        if !flow.bytes.is_empty() && !self.open.contains_key(&flow.connection) {
            self.open(flow.connection, stream);
        }
        self.deliver(flow, reply);
    }

    pub(crate) fn open(
        &mut self,
        connection: u64,
        stream: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
    ) {
        while self.pumps.try_join_next().is_some() {}
        let (link, wrap, has_room) = (
            self.link.clone(),
            self.wrap,
            self.pumps.len() < CONNECTION_LIMIT,
        );
        let ((pieces, mut arriving), flow) =
            (mpsc::unbounded_channel::<(Bytes, Reply)>(), move |bytes| {
                wrap(Flow { connection, bytes })
            });
        self.open.insert(connection, pieces);
        self.pumps.spawn(async move {
            if let Some(mut stream) = stream.await.ok().filter(|_| has_room) {
                let _ = stream.set_nodelay(true);
                let (reader, mut writer) = stream.split();
                let outward = async {
                    let mut pieces = ReaderStream::with_capacity(reader, PIECE);
                    while let Some(Ok(bytes)) = pieces.next().await
                        && link.ask::<()>(flow(bytes)).await.is_ok()
                    {}
                };
                let inward = async {
                    while let Some((bytes, reply)) = arriving.recv().await
                        && writer.write_all(&bytes).await.is_ok()
                    {
                        reply.send(&());
                    }
                };
                tokio::select! { () = outward => {} () = inward => {} }
            }
            link.tell(flow(Bytes::new()));
        });
    }
}
