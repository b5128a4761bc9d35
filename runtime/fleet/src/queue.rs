//! Brings a job and a node together.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{AckKind, stream};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::link::Peer;
use crate::{Fleet, Inbox, Link, Result, decode, encode, nats, unique};

/// For this long the server keeps a ticket, and drops its copies.
const TICKET_LIFE: Duration = Duration::from_secs(30);
const REPEAT: Duration = Duration::from_secs(2);
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Checks have their own, or workers that wait for them could take every slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Workers,
    Checks,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ticket {
    /// It cannot be guessed, so only those who may read the pool's queue can claim it.
    epoch: String,
    supervisor: String,
    lease: Duration,
    version: String,
}

impl Queue {
    fn name(self) -> &'static str {
        match self {
            Self::Workers => "workers",
            Self::Checks => "checks",
        }
    }

    fn subject(self, pool: &str) -> String {
        format!("proctor.{pool}.{}", self.name())
    }
}

impl Fleet {
    /// Waits for a node to claim it, and returns that node's name too.
    pub async fn offer<Out, In>(
        self: &Arc<Self>,
        pool: &str,
        queue: Queue,
        lease: Duration,
    ) -> (String, Link<Out>, Inbox<In>) {
        let ticket = Ticket {
            epoch: unique(),
            supervisor: self.address(pool),
            lease,
            version: VERSION.into(),
        };
        let (claim, claimed) = oneshot::channel();
        let plug = self
            .plug(pool, &ticket.epoch, Peer::Wanted(claim))
            .expect("the epoch is new");
        let publish = async || {
            let message = PublishMessage::build()
                .payload(encode(&ticket))
                .message_id(&ticket.epoch);
            self.jetstream
                .send_publish(queue.subject(pool), message)
                .await?
                .await
        };
        let repeat = async {
            loop {
                if publish().await.is_err() && self.stream(pool).await.is_ok() {
                    let _ = publish().await;
                }
                sleep(REPEAT).await;
            }
        };
        let (address, name) = tokio::select! {
            claim = claimed => claim.expect("the port is open"),
            never = repeat => never,
        };
        let (link, inbox) = plug.connect(address, lease);
        (name, link, inbox)
    }

    /// Waits for a job, through any outage.
    pub async fn take<Out, In>(
        self: &Arc<Self>,
        pool: &str,
        queue: Queue,
        name: &str,
    ) -> (Link<Out>, Inbox<In>) {
        loop {
            match timeout(REPEAT * 3, self.try_take(pool, queue, name)).await {
                Ok(Ok(Some(job))) => return job,
                Ok(Ok(None)) | Err(_) => {}
                Ok(Err(error)) => {
                    tracing::warn!("{error}");
                    sleep(REPEAT / 2).await;
                }
            }
        }
    }

    async fn try_take<Out, In>(
        self: &Arc<Self>,
        pool: &str,
        queue: Queue,
        name: &str,
    ) -> Result<Option<(Link<Out>, Inbox<In>)>> {
        let config = pull::Config {
            durable_name: Some(queue.name().into()),
            filter_subject: queue.subject(pool),
            ack_wait: REPEAT * 2,
            ..pull::Config::default()
        };
        let consumer = self
            .stream(pool)
            .await?
            .get_or_create_consumer(queue.name(), config)
            .await
            .map_err(nats)?;
        let mut batch = consumer
            .batch()
            .max_messages(1)
            .expires(REPEAT)
            .messages()
            .await
            .map_err(nats)?;
        let Some(message) = batch.next().await.transpose().map_err(nats)? else {
            return Ok(None);
        };
        let ticket: Ticket = decode(&message.payload)?;
        if ticket.version != VERSION {
            return Err(nats(format!(
                "a job is from Proctor {}, and this node is {VERSION}",
                ticket.version
            )));
        }
        let Some(plug) = self.plug(pool, &ticket.epoch, Peer::At(ticket.supervisor.clone())) else {
            return message.ack().await.map(|()| None).map_err(nats);
        };
        let claim = plug.claim(&ticket.supervisor, name).await;
        let _ = message
            .ack_with(if claim.is_ok() {
                AckKind::Ack
            } else {
                AckKind::Nak(Some(TICKET_LIFE / 3))
            })
            .await;
        // The node gives up first, so that it has stopped before another begins.
        Ok(claim
            .is_ok_and(|is_ours| is_ours)
            .then(|| plug.connect(ticket.supervisor, ticket.lease * 2 / 3)))
    }

    async fn stream(&self, pool: &str) -> Result<stream::Stream> {
        let config = stream::Config {
            name: format!("proctor_{pool}"),
            subjects: [Queue::Workers, Queue::Checks]
                .map(|queue| queue.subject(pool))
                .into(),
            retention: stream::RetentionPolicy::WorkQueue,
            storage: stream::StorageType::Memory,
            max_age: TICKET_LIFE,
            duplicate_window: TICKET_LIFE,
            ..stream::Config::default()
        };
        self.jetstream
            .get_or_create_stream(config)
            .await
            .map_err(nats)
    }
}
