//! A task in words: what changed, what was run, what it cost, and what to do next.

use console::{StyledObject, style};
use proctor_proto::v1::{Attempt, Evidence, Patch, Spend, State, Task};

use crate::json;
use crate::terminal::{inert, plural};

const LISTED_FILES: usize = 10;
/// How much of a failed check's output is shown.
const OUTPUT_LINES: usize = 20;

/// Labelled rows under a heading.
struct Block(String);

pub(crate) fn summary(task: &Task) -> String {
    let mut block = Block(format!(
        "task {} {}: {}",
        task.id,
        state(task),
        inert(&task.title)
    ));
    for reason in &task.reasons {
        block.row("why", &reason.message);
    }
    if let Some((branch, commit)) = task.branch.as_ref().zip(task.commit.as_ref()) {
        block.row("branch", &format!("{branch} at {commit:.10}"));
    }
    if let Some(landing) = &task.landing {
        block.row("landed", &format!("as {:.10}", landing.commit));
    }
    if let Some(patch) = latest_work(task) {
        block.row("changed", &changes(patch));
        if task.branch.is_none() {
            block.row("kept as", &patch.r#ref);
        }
    }
    if let Some(evidence) = task
        .attempts
        .iter()
        .rev()
        .find_map(|attempt| attempt.evidence.as_ref())
    {
        block.row("checked", &verdict(evidence));
    }
    let model = task
        .model
        .as_ref()
        .map(|model| format!(" with {model}"))
        .unwrap_or_default();
    let took = if task.state() == State::Running {
        String::new()
    } else {
        format!(" in {}", duration(task.since_ms.abs_diff(task.created_ms)))
    };
    block.row(
        "worker",
        &format!(
            "{}{model}, {}{took}",
            task.worker,
            plural(task.attempts.len() as u64, "attempt")
        ),
    );
    block.row("cost", &cost(task.spend.unwrap_or_default()));
    block.row("next", &next_steps(task));
    block.0
}

/// The summary, and the story of each attempt.
pub(crate) fn details(task: &Task) -> String {
    let mut asked = Block("asked for".into());
    asked.row("goal", &task.goal);
    asked.row("in", &format!("{} at {:.10}", task.checkout, task.base));
    asked.row("on", &format!("{:.0}", json::time(task.created_ms)));
    [summary(task), asked.0]
        .into_iter()
        .chain(task.attempts.iter().map(attempt))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn attempt(attempt: &Attempt) -> String {
    let mut block = Block(format!("attempt {}", attempt.number));
    block.row("said", attempt.claim.as_deref().unwrap_or_default());
    if let Some(patch) = &attempt.patch {
        block.row("changed", &changes(patch));
        block.row("kept as", &patch.r#ref);
    }
    match (&attempt.evidence, &attempt.failure) {
        (Some(evidence), _) => block.row("checked", &verdict(evidence)),
        (None, Some(failure)) => block.row("ended", &failure.message),
        (None, None) => {}
    }
    block.row("cost", &cost(attempt.spend.unwrap_or_default()));
    block.0
}

pub(crate) fn state(task: &Task) -> StyledObject<String> {
    let state = style(json::state(task)).bold();
    match task.state() {
        State::Done => state.green(),
        State::Failed => state.red(),
        State::Waiting | State::Cancelled => state.yellow(),
        State::Running | State::Unspecified => state,
    }
}

pub(crate) fn dollars(spend: Spend) -> String {
    let digits = if spend.usd > 0.0 && spend.usd < 0.1 {
        4
    } else {
        2
    };
    format!(
        "{}${:.digits$}",
        if spend.estimated { "~" } else { "" },
        spend.usd
    )
}

pub(crate) fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0..10 => format!("{:.2}s", milliseconds as f64 / 1000.0),
        seconds => humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string(),
    }
}

fn cost(spend: Spend) -> String {
    let basis = if spend.estimated {
        " (in part an estimate)"
    } else {
        ""
    };
    format!(
        "{}, {}{basis}",
        dollars(spend),
        plural(spend.tokens, "token")
    )
}

fn latest_work(task: &Task) -> Option<&Patch> {
    task.attempts
        .iter()
        .rev()
        .find_map(|attempt| attempt.patch.as_ref())
        .filter(|patch| patch.files_changed > 0)
}

fn changes(patch: &Patch) -> String {
    let mut lines = vec![format!(
        "{}, +{} -{}",
        plural(patch.files_changed, "file"),
        patch.lines_added,
        patch.lines_removed
    )];
    let listed = patch.files.iter().take(LISTED_FILES);
    lines.extend(listed.map(|file| {
        format!(
            "  {} +{} -{}",
            file.path.replace('\n', "\\n"),
            file.added,
            file.removed
        )
    }));
    lines.extend((patch.files_changed > LISTED_FILES as u64).then(|| "  …".into()));
    lines.join("\n")
}

fn verdict(evidence: &Evidence) -> String {
    let (command, took) = (&evidence.command, duration(evidence.duration_ms));
    if evidence.passed {
        return format!("`{command}` passed in {took}");
    }
    let lines: Vec<_> = evidence.output.lines().collect();
    let end: String = lines[lines.len().saturating_sub(OUTPUT_LINES)..]
        .iter()
        .flat_map(|line| ["\n  ", line])
        .collect();
    format!(
        "`{command}` {} after {took}{end}",
        if evidence.exit_code.is_some() {
            "failed"
        } else {
            "was stopped"
        }
    )
}

fn next_steps(task: &Task) -> String {
    let id = &task.id;
    let budget = task.budget.unwrap_or_default();
    let spend = task.spend.unwrap_or_default();
    let resume = match task.reasons.first().map(|reason| reason.code.as_str()) {
        Some("budget_exhausted") if budget.tokens.is_some_and(|tokens| spend.tokens >= tokens) => {
            format!(
                "proctor retry {id} --budget-tokens {}",
                spend.tokens.saturating_mul(2)
            )
        }
        Some("budget_exhausted") => format!(
            "proctor retry {id} --budget-usd {}",
            (spend.usd * 2.0).ceil()
        ),
        Some("interrupted") => format!("proctor wait {id}"),
        _ => format!("proctor retry {id}"),
    };
    let diff = latest_work(task).map(|_| format!("proctor diff {id}"));
    let steps = match task.state() {
        State::Done if task.landing.is_some() => [None, None],
        State::Done => [diff, Some(format!("proctor land {id}"))],
        State::Running => [Some(format!("proctor wait {id}")), None],
        State::Waiting => [diff, Some(resume)],
        _ => [diff, Some(format!("proctor logs {id}"))],
    };
    steps.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

impl Block {
    /// Adds nothing if `text` is empty.
    fn row(&mut self, label: &str, text: &str) {
        for (index, line) in inert(text).lines().enumerate() {
            let label = style(if index == 0 { label } else { "" }).dim();
            self.0 += format!("\n  {label:<8} {line}").trim_end();
        }
    }
}
