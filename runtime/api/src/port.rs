//! The TCP port of team mode. Tokens cross no network in plain text.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use proctor_engine::{Problem, http};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::sync::{OnceCell, mpsc};

#[derive(Debug)]
pub struct Port {
    pub(crate) listener: TcpListener,
    pub(crate) tls: Option<Arc<ServerConfig>>,
    /// The names that a proxy in front of it passes on.
    pub(crate) hosts: Vec<String>,
    pub(crate) url: String,
}

impl Port {
    /// `tls` names a certificate chain and its key, in PEM.
    pub async fn open(
        address: &str,
        tls: Option<(&Path, &Path)>,
        hosts: Vec<String>,
    ) -> Result<Self, Problem> {
        let cannot = |error| {
            Problem::invalid(format!("cannot listen on {address}: {error}"))
                .hint("give a free address, such as 127.0.0.1:7411")
        };
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(address)
            .await
            .map_err(cannot)?
            .collect();
        if tls.is_none() && addresses.iter().any(|address| !address.ip().is_loopback()) {
            return Err(
                Problem::invalid(format!("{address} is not on loopback, so it needs TLS"))
                    .hint("give --tls-cert and --tls-key"),
            );
        }
        let tls = tls
            .map(|(chain, key)| {
                tls_config(chain, key).map_err(|error| {
                    Problem::invalid(format!(
                        "cannot use {} with {}: {error}",
                        chain.display(),
                        key.display()
                    ))
                })
            })
            .transpose()?;
        let listener = TcpListener::bind(&addresses[..]).await.map_err(cannot)?;
        let url = format!(
            "http{}://{}",
            if tls.is_some() { "s" } else { "" },
            listener.local_addr()?
        );
        Ok(Self {
            listener,
            tls,
            hosts,
            url,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}

fn tls_config(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>, http::Error> {
    let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
    let mut config = ServerConfig::builder_with_provider(http::cryptography().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}

/// The supervisor's one port, which is opened for a browser if it was started without.
#[derive(Debug)]
pub(crate) struct OnDemand {
    url: OnceCell<String>,
    opened: mpsc::UnboundedSender<Port>,
}

impl OnDemand {
    /// The receiver gets the port to serve.
    pub(crate) fn new(given: Option<Port>) -> (Self, mpsc::UnboundedReceiver<Port>) {
        let (opened, ports) = mpsc::unbounded_channel();
        let url = OnceCell::new_with(given.as_ref().map(|port| port.url.clone()));
        given.into_iter().for_each(|port| drop(opened.send(port)));
        (Self { url, opened }, ports)
    }

    pub(crate) async fn url(&self) -> Result<&String, Problem> {
        let open = async || {
            let port = Port::open("127.0.0.1:0", None, Vec::new()).await?;
            let url = port.url.clone();
            self.opened
                .send(port)
                .map(|()| url)
                .map_err(Problem::internal)
        };
        self.url.get_or_try_init(open).await
    }
}
