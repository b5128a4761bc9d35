//! Deleted tasks, to restore.

use axum::extract::Query;
use maud::html;
use proctor_kernel::TaskId;
use proctor_store::Filter;
use serde::Deserialize;

use crate::failure::Result;
use crate::layout::Page;
use crate::parts::{act, ago, empty, task_link};
use crate::visit::Visit;

const PAGE: u32 = 100;

#[derive(Deserialize)]
pub(crate) struct Place {
    before: Option<TaskId>,
}

pub(crate) async fn show(visit: Visit, Query(Place { before }): Query<Place>) -> Result {
    let user = visit
        .chosen
        .as_ref()
        .map_or(Ok(visit.user.clone()), |chosen| visit.user.within(chosen))?;
    let filter = Filter {
        is_deleted: true,
        after: before.map(|id| (0, id)),
        limit: PAGE,
        ..Filter::default()
    };
    let cards = visit
        .engine
        .find_cards(&user, filter, visit.chosen.is_none())
        .await?;
    Ok(Page::live("Deleted", "/deleted").render(&visit, html! {
        div.narrow-page {
            h1 { "Deleted tasks" }
            @if cards.is_empty() {
                (empty("Nothing is deleted", html! { "A deleted task stays here, with its subtasks, until " code { "proctor task purge" } "." }))
            } @else {
                section.panel {
                    @for (card, _) in &cards {
                        div.line id={ "deleted-" (card.id) } {
                            span.wide { (task_link(card)) }
                            span.faint { (visit.name_of(&card.repository)) " · " (ago(card.updated)) }
                            (act(card.id, "restore", "Restore", ""))
                        }
                    }
                    @if let Some((last, _)) = cards.get(PAGE as usize - 1) {
                        a.more href=(visit.link("/deleted", &[("before", &last.id.to_string())])) { "Older" }
                    }
                }
            }
        }
    }))
}
