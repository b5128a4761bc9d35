//! The blackboard's messages about a task, among the changes to its card.

use axum::extract::Query;
use maud::{Markup, html};
use proctor_kernel::board::{Entry, TEAM, USER};
use serde::Deserialize;

use super::Subject;
use crate::failure::Result;
use crate::markdown;
use crate::parts::{ago, chip, clipped, plain, words};

const PAGE: u32 = 100;
const DETAIL_LIMIT: usize = 300;

#[derive(Deserialize)]
pub(crate) struct Place {
    before: Option<u64>,
}

pub(crate) async fn show(subject: Subject, Query(Place { before }): Query<Place>) -> Result {
    let (visit, id) = (&subject.visit, subject.card().id);
    let (entries, details) = tokio::try_join!(
        visit.engine.history(&visit.user, id, before, PAGE),
        visit.engine.card(&visit.user, id)
    )?;
    let earlier = entries
        .first()
        .filter(|first| !["created", "imported"].contains(&&*first.kind));
    Ok(subject.render("/history", html! {
        section.panel {
            @if let Some(first) = earlier { a.more href=(subject.url("/history", &[("before", &first.seq.to_string())])) { "Earlier" } }
            @for own in &entries { (entry(own, &details.artifacts)) }
            @if before.is_some() { a.more href=(subject.url("/history", &[])) { "The latest" } }
        }
    }))
}

pub(super) fn entry(entry: &Entry, attached: &[(String, u32)]) -> Markup {
    let Entry {
        seq,
        at,
        from,
        kind,
        body,
        ..
    } = entry;
    html! {
        @if let Some(to) = &entry.to {
            article.message id={ "message-" (seq) } {
                div.chips {
                    strong { @if from == USER { "you" } @else { (from) } }
                    @if to != TEAM { span.faint { "to " (to) } }
                    @if from != USER { (chip(if kind == "risk" { "warn" } else { "plain" }, words(kind))) }
                    @if let Some(earlier) = entry.reply_to { a.faint href={ "#message-" (earlier) } { "in reply" } }
                    span.faint.last { (ago(*at)) }
                }
                (markdown::render(body, entry.task.unwrap_or_default(), attached))
            }
        } @else {
            div.line.event.faint id={ "message-" (seq) } {
                span.wide { strong { (kind) } " by " (from) @if !body.is_empty() { ": " (plain(&clipped(body, DETAIL_LIMIT))) } }
                (ago(*at))
            }
        }
    }
}
