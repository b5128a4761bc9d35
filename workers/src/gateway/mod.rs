//! The only way from a worker to a model.
//!
//! A worker holds a token that is worth nothing outside its attempt. The gateway swaps in the real
//! key, forwards model calls and nothing else, and meters them from the wire, since a worker that
//! is killed reports nothing.

mod account;
mod ledger;
mod meter;
mod pause;
mod policy;
mod prices;
mod prompt;
mod pulse;
mod refusal;
mod relay;
mod request;
mod tally;
pub(crate) mod usage;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use account::{Account, Accounts, BadAccount, Provider};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
pub use ledger::{
    Amount, Demand, Exhausted, Funds, Ledger, Purse, Reservation, Scope, Shortfall, Today,
};
pub use meter::{Call, Charge, Meter};
pub use pause::{AccountId, Pauses};
pub use prices::{Price, Prices};
pub use pulse::{Hold, Pulse};
pub use tally::{Statement, Tally};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use usage::Usage;

/// On the sandbox's own loopback, above the range that the kernel hands out.
pub const PORT: u16 = 61471;
const TRACES_PATH: &str = "/v1/traces";
const CONNECTION_LIMIT: usize = 256;
/// How long the replies that a worker has left behind are waited for.
const LAST_REPLIES: Duration = Duration::from_secs(5);

/// The gateway of one attempt.
#[derive(Debug)]
pub struct Gateway {
    token: String,
    accounts: Arc<Accounts>,
    meter: Arc<Meter>,
    pauses: Arc<Pauses>,
    /// These calls outlive their connections, until they are abandoned.
    unstreamed: TaskTracker,
    abandon: CancellationToken,
}

/// What the gateway tells the supervisor.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Notice {
    Charged(Charge),
    /// A call to a provider is over, however it went.
    Called(Box<Call>),
    /// The worker has sent spans of its own, as OTLP's protobuf.
    Spans(Bytes),
    /// All that the attempt would have cost if everything stopped now. It is told before a call is sent.
    Exposure(Amount),
    Exhausted(Exhausted),
    /// A call waits this long, or, if it is not held, has been refused because that is too long.
    RateLimited {
        account: String,
        length: Duration,
        is_held: bool,
    },
    /// The provider will not serve this key. Agents would retry for minutes.
    KeyRejected(String),
    /// A request was refused or could not be sent.
    Failed(String),
}

/// Where a worker's own spans go.
pub(crate) fn traces_url() -> String {
    format!("http://127.0.0.1:{PORT}{TRACES_PATH}")
}

impl Gateway {
    pub fn new(accounts: Arc<Accounts>, meter: Arc<Meter>, pauses: Arc<Pauses>) -> Self {
        Self {
            token: format!("proctor-{}", uuid::Uuid::new_v4().simple()),
            accounts,
            meter,
            pauses,
            unstreamed: TaskTracker::new(),
            abandon: CancellationToken::new(),
        }
    }

    /// The variables that point any SDK or agent at the gateway, for each provider with a key.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let variables = |provider: Provider| {
            [
                (provider.url_variable().into(), provider.gateway_url()),
                (provider.key_variable().into(), self.token.clone()),
            ]
        };
        self.accounts.providers().flat_map(variables).collect()
    }

    /// Serves until `worker` completes. By the time this returns, every call has been charged.
    pub async fn serve<T>(self, listener: TcpListener, worker: impl Future<Output = T>) -> T {
        let this = Arc::new(self);
        let (mut connections, abandon) = (JoinSet::new(), this.abandon.clone().drop_guard());
        let mut worker = std::pin::pin!(worker);
        let result = loop {
            tokio::select! {
                result = &mut worker => break result,
                Some(_) = connections.join_next() => {}
                Ok((stream, _)) = listener.accept(), if connections.len() < CONNECTION_LIMIT => {
                    let _ = stream.set_nodelay(true);
                    let this = this.clone();
                    let service = service_fn(move |request| {
                        let this = this.clone();
                        async move { Ok::<_, Infallible>(this.answer(request).await) }
                    });
                    connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                }
            }
        };
        connections.shutdown().await;
        this.unstreamed.close();
        let _ = tokio::time::timeout(LAST_REPLIES, this.unstreamed.wait()).await;
        drop(abandon);
        this.unstreamed.wait().await;
        result
    }
}
