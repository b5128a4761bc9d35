//! Turns what has been committed into spans, counts and log records.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::SpanData;
use proctor_kernel::{AttemptEvent, Decision, Event, Period, Spend, Stage, Task, Verdict};
use proctor_sandbox::Redactor;

use super::{Spot, Telemetry};

impl Telemetry {
    pub(crate) fn observe(
        &self,
        Decision {
            task, events, at, ..
        }: &Decision,
    ) {
        for (place, period) in task
            .timeline
            .iter()
            .enumerate()
            .filter(|(_, period)| period.end == Some(*at))
        {
            self.metrics.count_period(task, period);
            if self.spans.is_some() {
                self.export(self.span_of(task, place, period));
            }
        }
        for event in events {
            match event {
                Event::Attempt(_, AttemptEvent::Spent(charge)) => self.metrics.count_charge(charge),
                Event::Attempt(_, AttemptEvent::Checked(evidence)) => {
                    self.metrics.count_verdict(verdict(&evidence.verdict))
                }
                Event::Entered(phase) => {
                    let _trace = self
                        .logs
                        .as_ref()
                        .map(|_| Spot::of(task, None).context().attach());
                    let (id, state) = (task.id.0, phase.state());
                    let reason = phase.reasons().first().map(|why| why.code.to_string());
                    tracing::info!(
                        proctor.task.id = id,
                        proctor.task.state = state,
                        proctor.reason = reason,
                        "task {id} is {state}"
                    );
                }
                _ => {}
            }
        }
    }

    fn span_of(&self, task: &Task, place: usize, period: &Period) -> SpanData {
        let mut name = period.stage.to_string();
        let mut attributes = vec![
            KeyValue::new("proctor.task.id", i64::from(task.id.0)),
            KeyValue::new("proctor.stage", name.clone()),
        ];
        attributes.extend(
            period
                .failure
                .map(|code| KeyValue::new("proctor.reason", code.to_string())),
        );
        let cost = |spend: Spend| {
            [
                KeyValue::new("proctor.cost.usd", spend.usd.usd()),
                KeyValue::new("proctor.tokens", spend.tokens as i64),
            ]
        };
        match (
            period.stage,
            period.attempt.and_then(|number| task.attempt(number)),
        ) {
            (Stage::Task, _) => {
                attributes.push(KeyValue::new("proctor.task.state", task.phase.state()));
                attributes.extend(cost(task.spend()));
                if self.captures_content {
                    let goal = Redactor::default().redact(&task.spec.goal).into_owned();
                    attributes.push(KeyValue::new("proctor.task.goal", goal));
                }
            }
            (Stage::Attempt, Some(attempt)) => {
                attributes.push(KeyValue::new(
                    "proctor.attempt.number",
                    i64::from(task.ordinal(attempt)),
                ));
                attributes.push(KeyValue::new(
                    "proctor.role",
                    task.role_of(attempt).to_owned(),
                ));
                attributes.extend(cost(attempt.spend));
            }
            (Stage::Verify, Some(attempt)) => {
                attributes.extend(
                    attempt
                        .evidence
                        .as_ref()
                        .map(|own| KeyValue::new("proctor.verdict", verdict(&own.verdict))),
                );
            }
            (stage, Some(attempt)) if stage.is_agents() => {
                let (role, worker) = (task.role_of(attempt), task.worker_of(attempt));
                name = format!("invoke_agent {role}");
                attributes.extend([
                    KeyValue::new("gen_ai.operation.name", "invoke_agent"),
                    KeyValue::new("gen_ai.agent.name", role.to_owned()),
                    KeyValue::new("proctor.worker", worker.name.clone()),
                ]);
                let provider =
                    crate::worker::adapter(&worker.program).and_then(|adapter| adapter.provider());
                attributes.push(KeyValue::new(
                    "gen_ai.provider.name",
                    provider.map_or(super::NAME, super::agent::name_of),
                ));
                attributes.extend(
                    worker
                        .model
                        .clone()
                        .map(|model| KeyValue::new("gen_ai.request.model", model)),
                );
            }
            _ => {}
        }
        let parent = period
            .parent
            .map_or_else(|| Spot::above(task), |parent| Spot::of_period(task, parent));
        let start = SystemTime::UNIX_EPOCH + period.start.as_duration().unsigned_abs();
        let fault = period
            .failure
            .filter(|code| code.is_fault())
            .map(|code| code.to_string());
        SpanData {
            span_context: Spot::of_period(task, place).0,
            end_time: start + period.duration(period.start),
            ..parent.child(name, start, attributes, fault)
        }
    }
}

fn verdict(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Held(_) => "held",
        Verdict::Failed(_) => "failed",
    }
}
