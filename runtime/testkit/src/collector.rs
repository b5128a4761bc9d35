//! An OTLP receiver on loopback, for gRPC and for protobuf over HTTP.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsServiceRequest as Logs, logs_service_server as logs,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest as Metrics, metrics_service_server as metrics,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest as Traces, trace_service_server as traces,
};
use opentelemetry_proto::tonic::collector::{
    logs::v1::ExportLogsServiceResponse, metrics::v1::ExportMetricsServiceResponse,
    trace::v1::ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;

use crate::World;

#[derive(Debug, Clone)]
pub struct Span {
    pub name: String,
    pub scope: String,
    /// These three are in hexadecimal.
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
struct Received {
    traces: Vec<Traces>,
    metrics: Vec<Metrics>,
    logs: Vec<Logs>,
    headers: Vec<HeaderMap>,
}

#[derive(Debug, Clone, Default)]
struct Inbox(Arc<Mutex<Received>>);

#[derive(Debug)]
pub struct Collector {
    inbox: Inbox,
    _server: tokio::runtime::Runtime,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Makes a function, named for one signal, that has both protocols' routes for it.
macro_rules! receive {
    ($signal:ident, $service:ident, $server:ident, $request:ty, $response:ty) => {
        #[tonic::async_trait]
        impl $signal::$service for Inbox {
            async fn export(
                &self,
                request: tonic::Request<$request>,
            ) -> tonic::Result<tonic::Response<$response>> {
                let ((metadata, _, request), mut received) =
                    (request.into_parts(), self.0.lock().unwrap());
                received.headers.push(metadata.into_headers());
                received.$signal.push(request);
                Ok(<$response>::default().into())
            }
        }

        fn $signal(inbox: Inbox) -> axum::Router {
            let grpc = $signal::$server::new(inbox.clone());
            let plain = async move |headers: HeaderMap, body: Bytes| {
                let mut received = inbox.0.lock().unwrap();
                received.headers.push(headers);
                received.$signal.push(Message::decode(body).unwrap());
            };
            axum::Router::new()
                .route(concat!("/v1/", stringify!($signal)), post(plain))
                .route_service(&format!("/{}/Export", $signal::SERVICE_NAME), grpc)
        }
    };
}
receive!(
    traces,
    TraceService,
    TraceServiceServer,
    Traces,
    ExportTraceServiceResponse
);
receive!(
    metrics,
    MetricsService,
    MetricsServiceServer,
    Metrics,
    ExportMetricsServiceResponse
);
receive!(
    logs,
    LogsService,
    LogsServiceServer,
    Logs,
    ExportLogsServiceResponse
);

impl Collector {
    /// Points the world's user at it. `protocol` is `grpc` or `http/protobuf`.
    pub fn serve(world: &mut World, protocol: &str) -> Self {
        let inbox = Inbox::default();
        let router = traces(inbox.clone())
            .merge(metrics(inbox.clone()))
            .merge(logs(inbox.clone()));
        let (server, address) = crate::loopback::serve(router);
        world.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"));
        world.set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        Self {
            inbox,
            _server: server,
        }
    }

    pub fn spans(&self) -> Vec<Span> {
        let traces = self.inbox.0.lock().unwrap().traces.clone();
        let text = |value| match value {
            Value::StringValue(text) => text,
            Value::IntValue(number) => number.to_string(),
            Value::DoubleValue(number) => number.to_string(),
            other => format!("{other:?}"),
        };
        let mut spans = Vec::new();
        for group in traces
            .into_iter()
            .flat_map(|own| own.resource_spans)
            .flat_map(|own| own.scope_spans)
        {
            let scope = group.scope.unwrap().name;
            spans.extend(group.spans.into_iter().map(|span| {
                Span {
                    name: span.name,
                    scope: scope.clone(),
                    trace: hex(&span.trace_id),
                    id: hex(&span.span_id),
                    parent: hex(&span.parent_span_id),
                    attributes: span
                        .attributes
                        .into_iter()
                        .filter_map(|own| Some((own.key, text(own.value?.value?))))
                        .collect(),
                }
            }));
        }
        spans
    }

    /// Each span as the names that lead to it, such as `task > attempt`.
    pub fn paths(&self) -> Vec<String> {
        let spans = self.spans();
        let path = |span| {
            let line = std::iter::successors(Some(span), |span: &&Span| {
                spans.iter().find(|other| other.id == span.parent)
            });
            line.map(|span| span.name.clone())
                .reduce(|below, name| format!("{name} > {below}"))
                .unwrap()
        };
        spans.iter().map(path).collect()
    }

    /// The names of the metrics, and each log record's trace and text.
    pub fn signals(&self) -> Vec<String> {
        let received = self.inbox.0.lock().unwrap();
        let metrics = received
            .metrics
            .iter()
            .flat_map(|own| &own.resource_metrics)
            .flat_map(|own| &own.scope_metrics)
            .flat_map(|own| &own.metrics);
        let logs = received
            .logs
            .iter()
            .flat_map(|own| &own.resource_logs)
            .flat_map(|own| &own.scope_logs)
            .flat_map(|own| &own.log_records);
        let logs = logs.filter_map(|record| match record.body.clone()?.value? {
            Value::StringValue(text) => Some(format!("{} {text}", hex(&record.trace_id))),
            _ => None,
        });
        metrics
            .map(|metric| metric.name.clone())
            .chain(logs)
            .collect()
    }

    /// All that has arrived, headers too, as text.
    pub fn everything(&self) -> String {
        format!("{:?}", self.inbox.0.lock().unwrap())
    }
}
