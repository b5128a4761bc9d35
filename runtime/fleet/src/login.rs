//! Where the server is, and how to be let in.

use std::net::IpAddr;
use std::path::PathBuf;

use async_nats::{Client, ConnectOptions, ServerAddr};

use crate::{Result, nats};

#[derive(Clone, Default)]
pub struct Login {
    /// One or more, with commas between.
    pub urls: String,
    /// Whether code may cross the network unencrypted.
    pub allows_plaintext: bool,
    pub credentials: Option<PathBuf>,
    pub user_and_password: Option<(String, String)>,
    pub token: Option<String>,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

impl Login {
    pub(crate) async fn connect(&self) -> Result<Client> {
        let servers = self
            .urls
            .split(',')
            .map(|url| url.trim().parse())
            .collect::<std::io::Result<Vec<ServerAddr>>>()?;
        if servers.iter().any(|server| server.username().is_some()) {
            return Err(nats(
                "every user of this machine can read a command line; use NATS_USER and NATS_PASSWORD",
            ));
        }
        let needs_tls = !self.allows_plaintext && !servers.iter().all(is_loopback);
        let mut options = ConnectOptions::new().name("proctor").require_tls(needs_tls);
        if let Some(file) = &self.credentials {
            options = options
                .credentials_file(file)
                .await
                .map_err(|error| nats(format!("{}: {error}", file.display())))?;
        }
        if let Some((user, password)) = self.user_and_password.clone() {
            options = options.user_and_password(user, password);
        }
        if let Some(token) = self.token.clone() {
            options = options.token(token);
        }
        if let Some(file) = self.authority.clone() {
            options = options.add_root_certificates(file).require_tls(true);
        }
        if let Some((certificate, key)) = self.certificate_and_key.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        let how = if needs_tls { " with TLS" } else { "" };
        options
            .connect(servers)
            .await
            .map_err(|error| nats(format!("cannot connect to {}{how}: {error}", self.urls)))
    }
}

fn is_loopback(server: &ServerAddr) -> bool {
    server.host() == "localhost"
        || server
            .host()
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
