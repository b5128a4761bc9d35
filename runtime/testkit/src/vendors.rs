//! Stands in for the vendors' own hosts: a proxy on loopback that answers for them itself, over TLS,
//! with a scripted model and a login whose refresh tokens work once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::model::respond;
use crate::{Model, World};

const HOSTS: [&str; 4] = [
    "api.anthropic.com",
    "platform.claude.com",
    "chatgpt.com",
    "auth.openai.com",
];
/// A JWT that expires in the year 2100, and names an account.
pub const FRESH_TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjQxMDI0NDQ4MDAsImh0dHBzOi8vYXBpLm9wZW5haS5jb20vYXV0aCI6eyJjaGF0Z3B0X2FjY291bnRfaWQiOiJhIiwiY2hhdGdwdF9wbGFuX3R5cGUiOiJwcm8ifX0.c2lnbmF0dXJl";
/// One that expired in 1970.
const STALE_TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjF9.c2lnbmF0dXJl";

#[derive(Debug, Clone, Default)]
pub struct Vendors {
    /// Each host that was asked for.
    pub hosts: Arc<Mutex<Vec<String>>>,
    /// The body of each request to renew a login.
    pub renewals: Arc<Mutex<Vec<String>>>,
}

impl Vendors {
    /// Signs the world's user in to both agents, with logins that are due for renewal.
    #[expect(
        deprecated,
        reason = "the other provider adds two minutes of C to every build"
    )]
    pub fn serve(model: &Model, world: &mut World) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "Test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(HOSTS.map(String::from))
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::ring::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.into()],
            key.serialize_der().try_into().unwrap(),
        )
        .unwrap();

        let listener = model
            .server
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        world.write("authority.pem", &authority.pem());
        for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
            world.set(variable, world.path("authority.pem").display());
        }
        for variable in ["https_proxy", "HTTPS_PROXY"] {
            world.set(
                variable,
                format!("http://{}", listener.local_addr().unwrap()),
            );
        }
        let claude = json!({"accessToken": STALE_TOKEN, "refreshToken": "first", "expiresAt": 1, "scopes": ["user:inference"], "subscriptionType": "max"});
        let codex = json!({"id_token": FRESH_TOKEN, "access_token": STALE_TOKEN, "refresh_token": "first", "account_id": "a"});
        world.write(
            "home/.claude/.credentials.json",
            &json!({"claudeAiOauth": claude}).to_string(),
        );
        world.write("home/.codex/auth.json", &json!({"auth_mode": "chatgpt", "tokens": codex, "last_refresh": "2020-01-01T00:00:00Z"}).to_string());

        let this = Self::default();
        let (renewing, vendors, tls) =
            (this.clone(), this.clone(), TlsAcceptor::from(Arc::new(tls)));
        let renew = post(async move |body| renewing.renew(body).await);
        let accounts = json!({"accounts": [{"id": "a", "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}]});
        let router = model
            .router
            .clone()
            .route("/v1/oauth/token", renew.clone())
            .route("/oauth/token", renew)
            .route(
                "/backend-api/wham/accounts/check",
                get(async move || accounts.to_string()),
            );
        model.server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(vendors.clone().tunnel(client, tls.clone(), router.clone()));
            }
        });
        this
    }

    /// It is slow, so that agents which start together all come while the first is waiting.
    async fn renew(&self, body: String) -> axum::response::Response {
        self.renewals.lock().unwrap().push(body);
        if self.renewals.lock().unwrap().len() > 1 {
            return respond(
                400,
                "application/json",
                json!({"error": "invalid_grant"}).to_string().into(),
            );
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        let tokens = json!({"access_token": FRESH_TOKEN, "id_token": FRESH_TOKEN, "refresh_token": "second", "expires_in": 28_800, "scope": "user:inference"});
        respond(200, "application/json", tokens.to_string().into())
    }

    async fn tunnel(
        self,
        client: TcpStream,
        tls: TlsAcceptor,
        router: axum::Router,
    ) -> std::io::Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        self.hosts
            .lock()
            .unwrap()
            .extend(head.split(' ').nth(1).map(String::from));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let client = TokioIo::new(tls.accept(client).await?);
        http1::Builder::new()
            .serve_connection(client, TowerToHyperService::new(router))
            .await
            .map_err(std::io::Error::other)
    }
}
