//! An attempt's patch, a page at a time.

use std::time::{Duration, Instant};

use axum::extract::Query;
use axum::http::HeaderMap;
use maud::{Markup, html};
use proctor_engine::Problem;
use serde::Deserialize;

use super::Subject;
use crate::failure::Result;
use crate::highlight::Highlighter;
use crate::parts::{clipped, count, empty, plain, plural};
use crate::patch::{self, Row};

const ROWS: usize = 1200;
const LINE_LIMIT: usize = 2000;
/// What is left of a page after this long stays uncoloured.
const COLOURING: Duration = Duration::from_millis(250);
/// A live page names the costly part that it has, which is then left empty.
const KEPT: &str = "x-proctor-kept";

#[derive(Deserialize)]
pub(crate) struct Place {
    #[serde(default)]
    page: usize,
}

pub(crate) async fn show(
    subject: Subject,
    headers: HeaderMap,
    Query(Place { page }): Query<Place>,
) -> Result {
    let Some((shown, patch)) = subject.attempt().and_then(|own| Some((own, own.saved()?))) else {
        let advice = html! { "A worker's changes show here from its first checkpoint on." };
        return Ok(subject.render("/diff", empty("No work is saved yet", advice)));
    };
    let (id, visit) = (format!("patch-{}-{page}", patch.commit), &subject.visit);
    let body = if headers.get(KEPT).is_some_and(|kept| *kept == id) {
        html! {}
    } else {
        let text = visit
            .engine
            .diff(subject.card().id, Some(shown.number), visit.user.caller())
            .await?;
        let pages = subject.url("/diff", &[("attempt", &shown.number.to_string())]);
        tokio::task::spawn_blocking(move || render(&String::from_utf8_lossy(&text), page, &pages))
            .await
            .map_err(Problem::internal)?
    };
    Ok(subject.render("/diff", html! {
        div.toolbar {
            span { (plural(patch.files_changed, "file")) " " span.added { "+" (count(patch.lines_added)) } " " span.removed { "−" (count(patch.lines_removed)) } }
            code.faint { (format!("{:.7}", patch.commit)) }
            @if shown.patch.is_none() { span.faint { "a checkpoint" } }
            span.last { (subject.attempts("/diff", shown)) }
        }
        div.stack id=(id) data-keep data-costly { (body) }
    }))
}

fn render(patch: &str, page: usize, url: &str) -> Markup {
    let (rows, deadline) = (patch::rows(patch), Instant::now() + COLOURING);
    let (last, is_file) = (rows.len().saturating_sub(1) / ROWS, |row: &Row<'_>| {
        matches!(row, Row::File(_))
    });
    let (before, rest) = rows.split_at(page.min(last) * ROWS);
    let shown = &rest[..rest.len().min(ROWS)];
    let pager = html! {
        @if last > 0 {
            nav.switch aria-label="Pages" {
                @if page > 0 { a href={ (url) "&page=" (page - 1) } { "Previous" } }
                span { "Page " (page.min(last) + 1) " of " (last + 1) }
                @if page < last { a href={ (url) "&page=" (page + 1) } { "Next" } }
            }
        }
    };
    html! {
        (pager)
        @for rows in shown.chunk_by(|_, next| !is_file(next)) {
            @if let Some(Row::File(path)) = rows.first().into_iter().chain(before.iter().rev()).find(|row| is_file(row)) {
                (file(path, rows, deadline))
            }
        }
        (pager)
    }
}

fn file(path: &str, rows: &[Row<'_>], deadline: Instant) -> Markup {
    // Each side is parsed by itself, and afresh in each hunk.
    let mut sides = [None, None];
    let mut colour = |row: &Row<'_>| match *row {
        Row::Line { old, new, text } => {
            // Nothing is stripped here: a reviewer must see that a character is there.
            let text = plain(
                &clipped(text.trim_end_matches('\r'), LINE_LIMIT)
                    .replace('\x1b', "\u{fffd}")
                    .replace('\r', "\u{240d}"),
            );
            let own = sides
                .iter_mut()
                .zip([old, new])
                .filter(|(_, number)| number.is_some() && Instant::now() < deadline);
            let coloured = own
                .map(|(side, _)| {
                    Option::get_or_insert_with(side, || Highlighter::for_file(path))
                        .as_mut()?
                        .line(&text)
                })
                .last();
            coloured.flatten().unwrap_or_else(|| html! { (text) })
        }
        Row::File(text) | Row::Note(text) => {
            sides = [None, None];
            html! { (plain(text)) }
        }
    };
    html! {
        details.panel.file open {
            summary { code { (plain(path)) } @if !matches!(rows[0], Row::File(_)) { span.faint { " continued" } } }
            table {
                @for row in rows {
                    @match row {
                        Row::File(_) => {},
                        Row::Note(_) => tr.note { td colspan="2" {} td { (colour(row)) } },
                        Row::Line { old, new, .. } => tr.add[old.is_none()].cut[new.is_none()] {
                            td { @if let Some(number) = old { (number) } }
                            td { @if let Some(number) = new { (number) } }
                            td { (colour(row)) }
                        },
                    }
                }
            }
        }
    }
}
