//! What the supervisor and a node share as processes: their log, their limits and their way to NATS.

use proctor_engine::Environment;
use proctor_engine::fleet::Login;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::registry::LookupSpan;

const OPEN_FILES: u64 = 16 << 10;

#[derive(Debug, clap::Args)]
pub(crate) struct Nats {
    /// The NATS server, or several with commas between. Credentials come from NATS_CREDS, NATS_USER and NATS_PASSWORD,
    /// or NATS_TOKEN, and certificates from NATS_CA, NATS_CERT and NATS_KEY
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// Let code and transcripts reach a server on another machine without TLS
    #[arg(long, requires = "nats")]
    nats_plaintext: bool,
}

impl Nats {
    pub(crate) fn login(&self, env: &Environment) -> Option<Login> {
        let text = |name| env.get(name).map(String::from);
        let path = |name| env.get(name).map(Into::into);
        Some(Login {
            urls: self.nats.clone()?,
            allows_plaintext: self.nats_plaintext,
            credentials: path("NATS_CREDS"),
            user_and_password: text("NATS_USER").zip(text("NATS_PASSWORD")),
            token: text("NATS_TOKEN"),
            authority: path("NATS_CA"),
            certificate_and_key: path("NATS_CERT").zip(path("NATS_KEY")),
        })
    }
}

pub(crate) fn log<S: Subscriber + for<'a> LookupSpan<'a>>(
    env: &Environment,
) -> impl Layer<S> + use<S> {
    let level = env
        .get("PROCTOR_LOG")
        .and_then(|level| level.parse().ok())
        .unwrap_or(LevelFilter::WARN);
    let wanted = Targets::new()
        .with_target("proctor", level)
        .with_target("opentelemetry", level.min(LevelFilter::WARN));
    tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_span_events(FmtSpan::CLOSE)
        .with_filter(wanted)
}

/// Each active task keeps some files open.
pub(crate) fn raise_file_limit() -> std::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let current = limit
        .current
        .map(|current| current.max(limit.maximum.unwrap_or(u64::MAX).min(OPEN_FILES)));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, ..limit })?)
}
