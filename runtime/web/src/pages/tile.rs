//! One card on the board.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use proctor_engine::Tile;
use proctor_kernel::board::{Card, Kind, State};
use proctor_kernel::{Stage, Task};

use crate::parts::{chip, dollars, duration, meter, plain, task_url, tone, words};
use crate::visit::Visit;

/// A worker that has been silent for this long may be stuck.
const QUIET: Duration = Duration::from_secs(60);
const LABELS: usize = 3;

pub(super) fn render(visit: &Visit, Tile { card, task }: &Tile) -> Markup {
    let done = card.checklist.iter().filter(|item| item.is_done).count();
    let spent = task
        .as_ref()
        .map(|task| (task.spend(), task.spec.limits.budget))
        .filter(|(spend, _)| spend.tokens > 0);
    html! {
        a.card.(card.state.to_string()) id={ "card-" (card.id) } href=(task_url(card.id)) data-task=(card.id)
            draggable=(card.state != State::Done) aria-describedby="card-keys" {
            span.meta {
                span.id { "#" (card.id) }
                @if visit.scope().len() > 1 { span { (visit.name_of(&card.repository)) } }
                @if card.kind == Kind::Note { span { "note" } }
                @if card.priority != 0 { span title="Priority" { "P" (card.priority) } }
                @if !card.checklist.is_empty() { span title="Checklist" { (done) "/" (card.checklist.len()) } }
                @if let Some((spend, _)) = spent { span.last { (dollars(spend)) } }
            }
            span.title { (plain(&card.title)) }
            span.chips {
                (standing(visit, card, task.as_ref()))
                @for label in card.labels.iter().take(LABELS) { span.label { (plain(label)) } }
            }
            @if let Some((spend, budget)) = spent.filter(|_| card.state.is_supervised()) {
                (meter("Budget", spend.usd.usd(), budget.usd.usd()))
            }
        }
    }
}

/// Its state, in as many words as help.
pub(super) fn standing(visit: &Visit, card: &Card, task: Option<&Task>) -> Markup {
    let (now, owner) = (Timestamp::now(), card.owner.as_deref().unwrap_or_default());
    let is_paused = task.is_some_and(|task| {
        task.all_attempts()
            .any(|own| own.step.is_some() && own.paused_until > Some(now))
    });
    let say = |text: String| chip(tone(card.state), text);
    html! {
        @match (card.state, task, card.reasons.first()) {
            (State::Open, ..) if card.is_stalled => (chip("warn", format!("{owner} went silent"))),
            (State::Open, ..) if card.is_unvetted => (chip("warn", "unvetted")),
            (State::Open, ..) => {},
            (State::Claimed, ..) => (say(format!("with {owner}"))),
            (State::Running, Some(_), _) if is_paused => (chip("warn", "rate limited")),
            (State::Running, Some(task), _) => {
                @if let Some(period) = task.open_periods().last() {
                    (say(format!("{} · {}", doing(period.stage), duration(Duration::from_secs(period.duration(now).as_secs().max(1))).replace(".0", ""))))
                }
                @if task.current().len() > 1 { (chip("plain", format!("attempt {}", task.attempts.len()))) }
                @if let Some(silence) = visit.engine.silence(card.id).filter(|silence| *silence > QUIET) {
                    (chip("warn", format!("quiet for {}", duration(silence))))
                }
            },
            (State::Done, Some(task), _) if task.landed.is_some() => (say("landed".into())),
            (State::Done, Some(task), _) if task.open_pull().is_some() => (say("pull request".into())),
            (State::Done, Some(_), _) if card.result.is_some() => (say("verified".into())),
            (State::Waiting | State::Failed, _, Some(why)) => (say(words(why.code))),
            (state, ..) => (say(state.to_string())),
        }
    }
}

fn doing(stage: Stage) -> &'static str {
    match stage {
        Stage::Plan => "planning",
        Stage::Review => "reviewing",
        Stage::Verify => "verifying",
        Stage::Integrate => "integrating",
        Stage::Subtasks => "leading",
        _ => "working",
    }
}
