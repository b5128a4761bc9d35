//! The small things that many pages show.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, Render, html};
use proctor_kernel::board::{Card, State};
use proctor_kernel::{Spend, TaskId};

/// Text from an agent or a repository, without colour codes, and with no character that would hide or reorder others.
pub(crate) fn plain(text: &str) -> String {
    let acts = |c: char| {
        (c.is_control() && !c.is_whitespace())
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    console::strip_ansi_codes(text).replace(acts, "\u{fffd}")
}

pub(crate) fn clipped(text: &str, limit: usize) -> String {
    match &text[..text.floor_char_boundary(limit)] {
        kept if kept.len() < text.len() => format!("{kept}…"),
        _ => text.into(),
    }
}

/// A name such as `tests_failed`, as words.
pub(crate) fn words(name: impl Display) -> String {
    name.to_string().replace('_', " ")
}

pub(crate) fn count(number: impl TryInto<u64>) -> String {
    indicatif::HumanCount(number.try_into().unwrap_or_default()).to_string()
}

pub(crate) fn plural(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..10 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub(crate) fn ago(at: Timestamp) -> Markup {
    let age: Duration = Timestamp::now()
        .duration_since(at)
        .try_into()
        .unwrap_or_default();
    html! {
        time datetime=(format!("{at:.0}")) { @if age.as_secs() < 10 { "just now" } @else { (duration(age)) " ago" } }
    }
}

pub(crate) fn dollars(spend: Spend) -> String {
    format!(
        "{}{}",
        if spend.estimated || spend.reported {
            "~"
        } else {
            ""
        },
        spend.usd
    )
}

/// `tone` is `good`, `bad`, `warn`, `busy` or `plain`.
pub(crate) fn chip(tone: &str, text: impl Render) -> Markup {
    html! { span.chip.(tone) { (text) } }
}

pub(crate) fn tone(state: State) -> &'static str {
    match state {
        State::Done => "good",
        State::Failed | State::Blocked => "bad",
        State::Waiting => "warn",
        State::Running | State::Claimed => "busy",
        State::Open | State::Proposed | State::Queued | State::Cancelled => "plain",
    }
}

pub(crate) fn meter(label: &str, used: f64, limit: f64) -> Markup {
    html! { progress.high[used >= limit * 0.8] aria-label=(label) value=(used) max=(limit) {} }
}

pub(crate) fn percent(part: f64, whole: f64) -> String {
    format!(
        "{:.2}%",
        if whole > 0.0 {
            part / whole * 100.0
        } else {
            0.0
        }
    )
}

pub(crate) fn task_url(id: TaskId) -> String {
    format!("/tasks/{id}")
}

pub(crate) fn task_link(card: &Card) -> Markup {
    titled_link(card.id, &card.title)
}

pub(crate) fn titled_link(id: TaskId, title: &str) -> Markup {
    html! { a.task-link href=(task_url(id)) { span.id { "#" (id) } " " (plain(title)) } }
}

pub(crate) fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h3 { (title) } p { (advice) } } }
}

/// A button that does one thing to a task.
pub(crate) fn act(id: TaskId, action: &str, label: &str, style: &str) -> Markup {
    html! { form id={ (action) "-" (id) } method="post" action=(task_url(id)) { button.(style) name="do" value=(action) { (label) } } }
}
