//! The only way from a worker to a model.
//!
//! A worker holds a token that is worth nothing outside its attempt. The gateway swaps in the real
//! key, forwards model calls and nothing else, and meters them from the wire, since a worker that
//! is killed reports nothing.

mod account;
mod meter;
mod policy;
mod prices;
mod relay;
mod usage;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

pub use account::{Account, Accounts, BadAccount, Provider};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use meter::Meter;
pub use meter::{Charge, Funds, Notice};
pub use prices::{Price, Prices};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// On the sandbox's own loopback, above the range that the kernel hands out.
pub const PORT: u16 = 61471;

/// The gateway of one attempt.
#[derive(Debug)]
pub struct Gateway {
    token: String,
    accounts: Arc<Accounts>,
    meter: Arc<Meter>,
}

impl Gateway {
    /// Attempts that race each other draw on the same `funds`.
    pub fn new(
        accounts: Arc<Accounts>,
        prices: Arc<Prices>,
        funds: Arc<Mutex<Funds>>,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Self {
        let token = format!("proctor-{}", uuid::Uuid::new_v4().simple());
        Self {
            token,
            accounts,
            meter: Arc::new(Meter::new(prices, funds, Box::new(notify))),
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
        let mut connections = JoinSet::new();
        let mut worker = std::pin::pin!(worker);
        let result = loop {
            tokio::select! {
                result = &mut worker => break result,
                Some(_) = connections.join_next() => {}
                Ok((stream, _)) = listener.accept(), if connections.len() < relay::CONNECTION_LIMIT => {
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
        result
    }
}
