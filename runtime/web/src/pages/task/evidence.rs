//! What the verifier saw, test by test.

use axum::extract::Query;
use maud::{Markup, html};
use proctor_kernel::{Canary, Evidence, TestResult, Tests, Verdict};
use serde::Deserialize;

use super::Subject;
use crate::failure::Result;
use crate::parts::{chip, count, duration, empty, plain};

const ROWS: usize = 300;

#[derive(Deserialize)]
pub(crate) struct Search {
    #[serde(default)]
    q: String,
}

/// In the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Failed,
    Missing,
    OldFailure,
    Flaky,
    Fixed,
    Skipped,
    Passed,
}

impl Outcome {
    fn of(name: &String, result: TestResult, tests: &Tests) -> Self {
        match result {
            _ if tests.flaky.contains(name) => Self::Flaky,
            TestResult::Failed | TestResult::Broken if tests.old_failures.contains(name) => {
                Self::OldFailure
            }
            TestResult::Failed | TestResult::Broken => Self::Failed,
            TestResult::Skipped => Self::Skipped,
            TestResult::Passed if tests.fixed.binary_search(name).is_ok() => Self::Fixed,
            TestResult::Passed => Self::Passed,
        }
    }

    fn chip(self) -> Markup {
        match self {
            Self::Failed => chip("bad", "failed"),
            Self::Missing => chip("bad", "no longer runs"),
            Self::OldFailure => chip("warn", "fails on base"),
            Self::Flaky => chip("warn", "flaky"),
            Self::Fixed => chip("good", "now passes"),
            Self::Skipped => chip("plain", "skipped"),
            Self::Passed => chip("good", "passed"),
        }
    }
}

pub(crate) async fn show(subject: Subject, Query(Search { q }): Query<Search>) -> Result {
    let shown = subject.attempt();
    let switch = shown
        .map(|shown| subject.attempts("/tests", shown))
        .unwrap_or_default();
    let Some((shown, evidence)) = shown.and_then(|own| Some((own, own.evidence.as_ref()?))) else {
        let advice = html! { "The checks run in a fresh sandbox once the worker has a patch." };
        return Ok(subject.render(
            "/tests",
            html! { div.toolbar { (switch) } (empty("Nothing was judged yet", advice)) },
        ));
    };
    let (results, wanted) = (
        subject
            .visit
            .engine
            .test_results(subject.card().id, shown.number)
            .await?,
        q.to_lowercase(),
    );
    let mut rows = Vec::new();
    if let Some(tests) = &evidence.tests {
        rows.extend(
            results
                .iter()
                .map(|(name, result)| (Outcome::of(name, *result, tests), name)),
        );
        rows.extend(tests.missing.iter().map(|name| (Outcome::Missing, name)));
    }
    rows.retain(|(_, name)| name.to_lowercase().contains(&wanted));
    rows.sort();
    Ok(subject.render("/tests", html! {
        div.toolbar { (summary(evidence)) span.last { (switch) } }
        div.stack {
            @if let Some(tests) = &evidence.tests {
                (figures(tests))
                section.panel #tests {
                    header {
                        h2 { "Tests" }
                        form.filters.last {
                            @if let Some(number) = subject.chosen { input type="hidden" name="attempt" value=(number); }
                            input type="search" name="q" value=(q) placeholder="Find a test" aria-label="Find a test" aria-keyshortcuts="/";
                        }
                    }
                    @for (outcome, name) in rows.iter().take(ROWS) { div.line.event { span.slot { (outcome.chip()) } code.wide { (plain(name)) } } }
                    @if rows.len() > ROWS { p.more { (count(rows.len() - ROWS)) " more; search to find them" } }
                    @if rows.is_empty() { p.more { "No test matches" } }
                }
            } @else {
                p.faint { "No test runner could be read, so this rests on the exit code alone." }
            }
            @for (title, text) in [("The patch's changes to tests", &evidence.test_changes), ("The end of the output", &evidence.output)] {
                @if !text.is_empty() { section.panel { header { h2 { (title) } } pre.padded { (plain(text)) } } }
            }
        }
    }))
}

fn summary(evidence: &Evidence) -> Markup {
    html! {
        @match evidence.verdict {
            Verdict::Passed => (chip("good", "passed")),
            Verdict::Held(_) => (chip("warn", "held for a human")),
            Verdict::Failed(_) => (chip("bad", "failed")),
        }
        code { (plain(&evidence.command)) }
        span.faint {
            @match evidence.exit_code {
                Some(code) => { "exit code " (code) " after " (duration(evidence.duration)) },
                None => "did not finish",
            }
            ", on tree " (format!("{:.7}", evidence.tree))
        }
    }
}

fn figures(tests: &Tests) -> Markup {
    let counts = [
        ("Passed", tests.passed, "good"),
        ("Failed", tests.failed.len() as u64, "bad"),
        ("Now passing", tests.fixed.len() as u64, "good"),
        ("New", tests.added, "plain"),
    ];
    html! {
        div.figures {
            @for (label, number, tone) in counts.into_iter().chain(tests.hidden.map(|hidden| ("Hidden tests failed", hidden.failed, "bad"))) {
                div.figure.(tone).lit[number > 0] { span { (label) } strong { (count(number)) } }
            }
            @if tests.canary != Canary::NotRun {
                div.figure { span { "A planted false claim" } strong { @if tests.canary == Canary::Failed { "fails" } @else { "passes" } } }
            }
        }
    }
}
