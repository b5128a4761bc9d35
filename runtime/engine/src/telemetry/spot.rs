//! Places in a task's trace. Their ids follow from what is stored, so every supervisor finds the same.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    Config, IdGenerator, RandomIdGenerator, SamplingDecision, SpanData,
};
use proctor_kernel::Task;
use sha2::{Digest, Sha256};

const HEADER: &str = "traceparent";

#[derive(Debug, Clone)]
pub(crate) struct Spot(pub(super) SpanContext);

fn digest<const N: usize>(task: &Task, what: impl std::fmt::Display) -> [u8; N] {
    let digest = Sha256::digest(format!("{} {} {what}", task.id, task.created));
    std::array::from_fn(|index| digest[index])
}

impl Spot {
    /// What the task's trace hangs from: its caller's span, or no span in a trace of its own.
    pub(super) fn above(task: &Task) -> Self {
        static SDK: LazyLock<Config> = LazyLock::new(Config::default);
        let headers: HashMap<_, _> = task
            .spec
            .traceparent
            .iter()
            .map(|value| (HEADER.to_owned(), value.clone()))
            .collect();
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
        let caller = context.span().span_context().clone();
        let trace = if caller.is_valid() {
            caller.trace_id()
        } else {
            TraceId::from_bytes(digest(task, "trace"))
        };
        let sampling =
            SDK.sampler
                .should_sample(Some(&context), trace, "task", &SpanKind::Internal, &[], &[]);
        let flags = TraceFlags::default()
            .with_sampled(sampling.decision == SamplingDecision::RecordAndSample);
        Self(SpanContext::new(
            trace,
            caller.span_id(),
            flags,
            false,
            TraceState::NONE,
        ))
    }

    /// The period at this place in the task's timeline.
    pub(super) fn of_period(task: &Task, place: usize) -> Self {
        Self::above(task).beside(SpanId::from_bytes(digest(task, place)))
    }

    /// The newest stage of an attempt, or else the task as a whole.
    pub(crate) fn of(task: &Task, attempt: Option<u32>) -> Self {
        Self::of_period(task, task.latest_period(attempt))
    }

    /// Another span of the same trace.
    pub(super) fn beside(&self, id: SpanId) -> Self {
        Self(SpanContext::new(
            self.0.trace_id(),
            id,
            self.0.trace_flags(),
            false,
            TraceState::NONE,
        ))
    }

    /// Spans that begin while this is current go under it.
    pub(crate) fn context(&self) -> Context {
        Context::new().with_remote_span_context(self.0.clone())
    }

    pub(crate) fn traceparent(&self) -> String {
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.context(), &mut headers);
        headers.remove(HEADER).unwrap_or_default()
    }

    /// Makes `span` refer to this one.
    pub(crate) fn link_from(&self, span: &tracing::Span) {
        tracing_opentelemetry::OpenTelemetrySpanExt::add_link(span, self.0.clone());
    }

    /// A span under this one, which ends now.
    pub(super) fn child(
        &self,
        name: String,
        start_time: SystemTime,
        mut attributes: Vec<KeyValue>,
        error: Option<String>,
    ) -> SpanData {
        attributes.extend(error.clone().map(|kind| KeyValue::new("error.type", kind)));
        SpanData {
            span_context: self.beside(RandomIdGenerator::default().new_span_id()).0,
            parent_span_id: self.0.span_id(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time,
            end_time: SystemTime::now(),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder(super::NAME).build(),
        }
    }
}
