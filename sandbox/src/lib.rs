//! Where untrusted code runs, and how its work gets out. Knows nothing of tasks.
//!
//! - [`confine`] starts one process in its own namespaces.
//! - [`host`] decides what of this machine that process may see.
//! - [`workspace`] gives it a copy-on-write checkout, and captures what it changed.
//! - [`git`] is the only code that touches the user's repository.

pub mod confine;
mod environment;
pub mod git;
pub mod host;
mod redact;
pub mod resident;
pub mod unattended;
pub mod workspace;

pub use environment::Environment;
pub use redact::Redactor;

/// Runs file or git work off the async threads, inside the caller's span and trace.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (span, trace) = (tracing::Span::current(), opentelemetry::Context::current());
    let work = move || {
        let _attached = trace.attach();
        work()
    };
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(value) => value,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
