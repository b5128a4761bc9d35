//! Traces, metrics and logs over OTLP, as the standard variables ask, and metrics for Prometheus.
//!
//! Each exporter has a bounded queue and a thread of its own, so no task ever waits for a collector.

mod agent;
mod metrics;
mod spot;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use agent::AgentTrace;
use metrics::Metrics;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Context, KeyValue};
use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_otlp::{LogExporter, MetricExporter, SpanExporter, WithTonicConfig};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::logs::SdkLoggerProvider;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Sampler, SdkTracerProvider, Span, SpanData, SpanProcessor,
};
use proctor_sandbox::Environment;
use sha2::{Digest, Sha256};
pub(crate) use spot::Spot;
use tonic::transport::ClientTlsConfig;
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::Problem;

const NAME: &str = "proctor";
/// The name of a span that is only logged, since the trace has its stage already.
pub(crate) const STEP: &str = "step";
/// How long a collector gets to take the last of everything.
const LAST_FLUSH: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Telemetry {
    spans: Option<(Queue, SdkTracerProvider)>,
    logs: Option<SdkLoggerProvider>,
    meters: SdkMeterProvider,
    prometheus: prometheus::Registry,
    metrics: Metrics,
    pushes_metrics: bool,
    /// Whether goals and tools' text may go into spans.
    captures_content: bool,
}

/// One queue for the spans that `tracing` times and for those that are made afterwards.
#[derive(Debug, Clone)]
struct Queue(Arc<BatchSpanProcessor>);

/// A signal's own variable, else the common one.
fn setting<'a>(env: &'a Environment, signal: &str, name: &str) -> Option<&'a str> {
    let get = |prefix: &str| env.get(&format!("OTEL_EXPORTER_OTLP_{prefix}{name}"));
    get(&format!("{signal}_")).or_else(|| get(""))
}

fn is_set(env: &Environment, name: &str) -> bool {
    env.get(name)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn endpoint<'a>(env: &'a Environment, signal: &str) -> Option<&'a str> {
    let is_wanted = env
        .get(&format!("OTEL_{signal}_EXPORTER"))
        .is_none_or(|names| names.contains("otlp"));
    setting(env, signal, "ENDPOINT").filter(|_| is_wanted && !is_set(env, "OTEL_SDK_DISABLED"))
}

/// The three exporters are built alike, but share no trait.
macro_rules! exporter {
    ($kind:ident, $env:expr, $signal:literal) => {
        endpoint($env, $signal)
            .map(|url| {
                proctor_workers::http::install_tls();
                match setting($env, $signal, "PROTOCOL") {
                    Some("grpc") if !url.starts_with("http://") => {
                        let roots = ClientTlsConfig::new().with_enabled_roots();
                        $kind::builder().with_tonic().with_tls_config(roots).build()
                    }
                    _ => $kind::builder().build(),
                }
            })
            .transpose()
            .map_err(|error| {
                Problem::invalid(error).hint("correct the OTEL_EXPORTER_OTLP_* variables")
            })?
    };
}

impl Telemetry {
    /// As this process's variables ask.
    pub fn start() -> Result<Self, Problem> {
        let env = &Environment::current();
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let is_named = env
            .get("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|pairs| pairs.contains("service.name="));
        if env.get("OTEL_SERVICE_NAME").is_none() && !is_named {
            resource = resource.with_service_name(NAME);
        }
        let resource = resource.build();

        let spans = exporter!(SpanExporter, env, "TRACES").map(|exporter| {
            let mut batches = BatchSpanProcessor::builder(exporter).build();
            batches.set_resource(&resource);
            let queue = Queue(batches.into());
            // A task's trace is sampled as a whole, and what is in no task is in no trace.
            let within_tasks = Sampler::ParentBased(Sampler::AlwaysOff.into());
            (
                queue.clone(),
                SdkTracerProvider::builder()
                    .with_sampler(within_tasks)
                    .with_span_processor(queue)
                    .build(),
            )
        });
        let logs = exporter!(LogExporter, env, "LOGS").map(|exporter| {
            SdkLoggerProvider::builder()
                .with_resource(resource.clone())
                .with_batch_exporter(exporter)
                .build()
        });
        let prometheus = prometheus::Registry::new();
        let scraped = opentelemetry_prometheus::exporter()
            .with_registry(prometheus.clone())
            .scope_info_enabled(false)
            .build()
            .map_err(Problem::internal)?;
        let mut meters = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(scraped);
        if let Some(exporter) = exporter!(MetricExporter, env, "METRICS") {
            meters = meters.with_periodic_exporter(exporter);
        }
        let meters = meters.build();
        Ok(Self {
            spans,
            logs,
            metrics: Metrics::new(&meters),
            meters,
            prometheus,
            pushes_metrics: endpoint(env, "METRICS").is_some(),
            captures_content: is_set(env, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        })
    }

    /// Two environments differ here if they ask for different telemetry. It is empty for none.
    pub fn digest(env: &Environment) -> Vec<u8> {
        if ["TRACES", "METRICS", "LOGS"]
            .iter()
            .all(|signal| endpoint(env, signal).is_none())
        {
            return Vec::new();
        }
        let own = env.iter().filter(|(name, _)| name.starts_with("OTEL_"));
        Sha256::digest(format!("{:?}", Vec::from_iter(own))).to_vec()
    }

    /// Exports Proctor's own spans and events.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let is_ours = |about: &tracing::Metadata<'_>| {
            about.target().starts_with(NAME) && *about.level() <= Level::INFO
        };
        let spans = self.spans.as_ref().map(|(_, provider)| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer(NAME))
                .with_location(false)
                .with_threads(false)
                .with_target(false)
                .with_tracked_inactivity(false)
                .with_filter(filter_fn(move |about| {
                    is_ours(about) && about.is_span() && about.name() != STEP
                }))
        });
        let logs = self.logs.as_ref().map(|provider| {
            OpenTelemetryTracingBridge::new(provider)
                .with_filter(filter_fn(move |about| is_ours(about) && about.is_event()))
        });
        Layer::and_then(spans, logs)
    }

    /// Sends what is still queued, but does not wait long for a collector that is gone.
    pub async fn flush(&self) {
        let (spans, logs, meters) = (self.spans.clone(), self.logs.clone(), self.meters.clone());
        let all = async {
            tokio::join!(
                tokio::task::spawn_blocking(move || spans.map(|(queue, _)| queue.force_flush())),
                tokio::task::spawn_blocking(move || logs.map(|logs| logs.force_flush())),
                tokio::task::spawn_blocking(move || meters.force_flush()),
            )
        };
        let _ = tokio::time::timeout(LAST_FLUSH, all).await;
    }

    pub fn is_exporting(&self) -> bool {
        self.spans.is_some() || self.logs.is_some() || self.pushes_metrics
    }

    fn export(&self, span: SpanData) {
        if let Some((queue, _)) = &self.spans
            && span.span_context.is_sampled()
        {
            queue.on_end(span);
        }
    }
}

impl SpanProcessor for Queue {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    /// [`Telemetry::flush`] has done all that is worth waiting for.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
