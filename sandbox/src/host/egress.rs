//! The network as a sandbox gets it, if at all: an HTTP proxy on its loopback.

use std::collections::BTreeMap;
use std::io;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio_util::io::InspectReader;

use super::reach::Server;
use super::{HostPattern, Reach, Registries};

/// Above the range that the kernel hands out, so no program finds it taken by chance.
pub const PROXY_PORT: u16 = 61080;
const HEAD_LIMIT: u64 = 64 << 10;
/// Every spelling is set, since a tool's own one beats the general one and any file.
const PROXY_VARIABLES: &[&str] = &[
    "http_proxy",
    "https_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "CARGO_HTTP_PROXY",
    "PIP_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];

#[derive(Debug)]
pub(crate) struct Egress {
    reach: Reach,
    /// Counts the times that something has arrived from a server.
    traffic: Arc<AtomicU64>,
    /// Tools bypass a proxy for these, so each gets the same port on the sandbox's loopback.
    local_mirrors: BTreeMap<u16, String>,
    upstream: Matcher,
}

impl Egress {
    pub(crate) fn new(registries: &Registries, reach: Reach) -> Self {
        let is_local =
            |pattern: &&HostPattern| pattern.host == "localhost" || pattern.host == "127.0.0.1";
        let local_mirrors = reach
            .hosts
            .iter()
            .filter(is_local)
            .filter_map(|pattern| Some((pattern.port?, pattern.host.clone())))
            .collect();
        let setting = |name| registries.caller.get_either_case(name).unwrap_or_default();
        let upstream = Matcher::builder()
            .all(registries.proxy.as_deref().unwrap_or(setting("all_proxy")))
            .http(setting("http_proxy"))
            .https(setting("https_proxy"))
            .no(setting("no_proxy"))
            .build_lossy();
        Self {
            reach,
            traffic: Arc::default(),
            local_mirrors,
            upstream,
        }
    }

    pub(crate) fn traffic(&self) -> Arc<AtomicU64> {
        self.traffic.clone()
    }

    pub(crate) fn ports(&self) -> Vec<u16> {
        [PROXY_PORT]
            .into_iter()
            .chain(self.local_mirrors.keys().copied())
            .collect()
    }

    pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
        let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
        let direct = "localhost,127.0.0.1";
        let rest = [
            ("no_proxy", direct),
            ("NO_PROXY", direct),
            ("NODE_USE_ENV_PROXY", "1"),
        ];
        let proxies = PROXY_VARIABLES
            .iter()
            .map(move |&name| (name.into(), proxy.clone()));
        proxies.chain(rest.map(|(name, value)| (name.into(), value.into())))
    }

    /// Serves the listeners for [`ports`](Self::ports) until the result is dropped.
    pub(crate) fn serve(self, listeners: Vec<TcpListener>) -> JoinSet<()> {
        let this = Arc::new(self);
        let serve = |(port, listener): (u16, TcpListener)| {
            let this = this.clone();
            async move {
                let mut connections = JoinSet::new();
                while let Ok((client, _)) = listener.accept().await {
                    while connections.try_join_next().is_some() {}
                    connections.spawn(this.clone().relay(port, client));
                }
            }
        };
        this.ports().into_iter().zip(listeners).map(serve).collect()
    }

    async fn relay(self: Arc<Self>, port: u16, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut client = BufReader::new(client);
        let server = match self.local_mirrors.get(&port) {
            Some(host) => TcpStream::connect((host.as_str(), port))
                .await
                .map(|server| (server, None)),
            None => self.open(&mut client).await,
        };
        match server {
            Ok((mut server, turn)) => {
                server.set_nodelay(true)?;
                let (from_server, to_server) = server.split();
                let from_server = InspectReader::new(from_server, |_| {
                    self.traffic.fetch_add(1, Ordering::Relaxed);
                });
                let mut server = tokio::io::join(from_server, to_server);
                // The turn outlasts the connection, since the new login is saved only after that.
                let turn = async {
                    if let Some(turn) = turn {
                        turn.await;
                    }
                };
                tokio::join!(copy_bidirectional(&mut client, &mut server), turn)
                    .0
                    .map(drop)
            }
            Err(error) => {
                let status = if error.kind() == io::ErrorKind::PermissionDenied {
                    403
                } else {
                    502
                };
                let reply =
                    format!("HTTP/1.1 {status} {error}\r\nconnection: close\r\n\r\n{error}\n");
                client.write_all(reply.as_bytes()).await
            }
        }
    }

    /// Reads one proxy request, and returns the connection that carries the rest, with any turn that it holds.
    async fn open<'a>(
        &'a self,
        client: &mut BufReader<TcpStream>,
    ) -> io::Result<(TcpStream, Option<impl Future<Output = ()> + use<'a>>)> {
        let mut head = Vec::new();
        let mut limited = (&mut *client).take(HEAD_LIMIT);
        while !head.ends_with(b"\r\n\r\n") && limited.read_until(b'\n', &mut head).await? > 0 {}
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&head).map_err(io::Error::other)?;
        let (method, target) = request
            .method
            .zip(request.path)
            .ok_or(io::ErrorKind::InvalidData)?;
        let tunnel = method == "CONNECT";
        let uri = if tunnel {
            format!("https://{target}")
        } else {
            target.to_owned()
        };
        let uri: Uri = uri.parse().map_err(io::Error::other)?;
        let server = server_of(&uri)?;
        self.reach.check_name(&server)?;
        let turn = match self
            .reach
            .turnstile
            .as_ref()
            .filter(|turnstile| turnstile.host == server.0)
        {
            Some(turnstile) => Some(turnstile.enter().await?),
            None => None,
        };

        let (mut stream, target, login) = match self.upstream.intercept(&uri) {
            Some(proxy) => {
                // The user's proxy may resolve names that this machine cannot.
                if !self.reach.names(&server)
                    && let Err(refusal) = self.addresses(&server).await
                    && refusal.kind() == io::ErrorKind::PermissionDenied
                {
                    return Err(refusal);
                }
                if proxy.uri().scheme_str() != Some("http") {
                    return Err(io::Error::other("a sandbox can use only an http:// proxy"));
                }
                (
                    TcpStream::connect(server_of(proxy.uri())?).await?,
                    target,
                    proxy.basic_auth().cloned(),
                )
            }
            None => {
                let stream = TcpStream::connect(&*self.addresses(&server).await?).await?;
                if tunnel {
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    return Ok((stream, turn));
                }
                (
                    stream,
                    uri.path_and_query().map_or("/", |path| path.as_str()),
                    None,
                )
            }
        };

        // One request to a connection, since the next might be meant for another server.
        let closing = (!tunnel).then_some(("connection", &b"close"[..]));
        let login = login
            .as_ref()
            .map(|login| ("proxy-authorization", login.as_bytes()));
        let passed = request
            .headers
            .iter()
            .map(|header| (header.name, header.value));
        let passed = passed.filter(|(name, _)| !name.to_lowercase().ends_with("connection"));
        let mut head = format!("{method} {target} HTTP/1.1\r\n").into_bytes();
        for (name, value) in passed.chain(closing).chain(login) {
            head.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        stream.write_all(&head).await?;
        Ok((stream, turn))
    }

    /// The connection goes to exactly these, so a name cannot change its meaning after the check.
    async fn addresses(&self, server: &Server) -> io::Result<Vec<std::net::SocketAddr>> {
        let addresses: Vec<_> = lookup_host(server.clone()).await?.collect();
        self.reach.check_addresses(server, &addresses)?;
        Ok(addresses)
    }
}

fn server_of(uri: &Uri) -> io::Result<Server> {
    let usual = if uri.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    Ok((
        bare(uri.host().ok_or(io::ErrorKind::InvalidInput)?),
        uri.port_u16().unwrap_or(usual),
    ))
}

fn bare(host: &str) -> String {
    host.trim_matches(['[', ']']).to_lowercase()
}
