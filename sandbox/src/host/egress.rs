//! The network as `setup` gets it: an HTTP proxy on the sandbox's loopback, which reaches other
//! machines and the user's mirrors, but none of the host's own services.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinSet;

use super::Registries;

/// Above the range that the kernel hands out, so no program finds it taken by chance.
const PROXY_PORT: u16 = 61080;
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

type Server = (String, u16);

#[derive(Debug)]
pub(crate) struct Egress {
    mirrors: Vec<Server>,
    /// Tools bypass a proxy for these, so each gets the same port on the sandbox's loopback.
    local_mirrors: BTreeMap<u16, String>,
    upstream: Matcher,
}

impl Egress {
    pub(crate) fn new(registries: &Registries) -> Self {
        let server = |url: &url::Url| Some((bare(url.host_str()?), url.port_or_known_default()?));
        let mirrors: Vec<_> = registries.mirrors.iter().filter_map(server).collect();
        let is_local = |(host, _): &&Server| host == "localhost" || host == "127.0.0.1";
        let local_mirrors = mirrors
            .iter()
            .filter(is_local)
            .map(|(host, port)| (*port, host.clone()))
            .collect();
        let setting = |name| registries.caller.get_either_case(name).unwrap_or_default();
        let upstream = Matcher::builder()
            .all(registries.proxy.as_deref().unwrap_or(setting("all_proxy")))
            .http(setting("http_proxy"))
            .https(setting("https_proxy"))
            .no(setting("no_proxy"))
            .build_lossy();
        Self {
            mirrors,
            local_mirrors,
            upstream,
        }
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
            Some(host) => TcpStream::connect((host.as_str(), port)).await,
            None => self.open(&mut client).await,
        };
        match server {
            Ok(mut server) => {
                server.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut server).await.map(drop)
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

    /// Reads one proxy request, and returns the connection that carries the rest.
    async fn open(&self, client: &mut BufReader<TcpStream>) -> io::Result<TcpStream> {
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

        let (mut stream, target, login) = match self.upstream.intercept(&uri) {
            Some(proxy) => {
                // The user's proxy may resolve names that this machine cannot.
                if let Err(refusal) = self.addresses(&server).await
                    && refusal.kind() == io::ErrorKind::PermissionDenied
                {
                    return Err(refusal);
                }
                if proxy.uri().scheme_str() != Some("http") {
                    return Err(io::Error::other("setup can use only an http:// proxy"));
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
                    return Ok(stream);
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
        Ok(stream)
    }

    /// The connection goes to exactly these, so a name cannot change its meaning after the check.
    async fn addresses(&self, server: &Server) -> io::Result<Vec<std::net::SocketAddr>> {
        let addresses: Vec<_> = lookup_host(server.clone()).await?.collect();
        if !self.mirrors.contains(server)
            && addresses.iter().any(|address| is_this_host(address.ip()))
        {
            let why = "setup may not reach this machine's own services";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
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

fn is_this_host(address: IpAddr) -> bool {
    // Only an address of one of this machine's interfaces can be bound.
    is_always_local(address) || UdpSocket::bind((address.to_canonical(), 0)).is_ok()
}

/// Link-local addresses count: a cloud's metadata service, with the machine's credentials, is one.
fn is_always_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => {
            let aws_metadata = v6.segments()[..2] == [0xfd00, 0xec2];
            v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified() || aws_metadata
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_local_address_is_local() {
        let local = |text: &str| is_always_local(text.parse().unwrap());
        for address in [
            "127.8.9.1",
            "0.0.0.0",
            "169.254.7.7",
            "::1",
            "::",
            "::ffff:127.0.0.1",
            "fe80::7",
        ] {
            assert!(local(address), "{address}");
        }
        assert!(!local("192.0.2.1") && !local("2001:db8::1"));
    }
}
