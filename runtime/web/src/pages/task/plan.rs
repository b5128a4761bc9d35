//! A task's subtasks as a graph, each to the right of those that it comes after.

use futures_util::future::try_join_all;
use maud::html;
use proctor_engine::Details;
use proctor_kernel::board::Card;

use super::Subject;
use crate::failure::Result;
use crate::markdown;
use crate::parts::{clipped, plain, task_link, task_url, tone, words};

const NODES: usize = 60;
const SIZE: (usize, usize) = (196, 52);
const STEP: (usize, usize) = (240, 64);
const TITLE_LENGTH: usize = 26;

pub(super) async fn render(subject: &Subject, details: &Details) -> Result {
    let (visit, plan) = (
        &subject.visit,
        subject.task().and_then(|task| task.plan.as_ref()),
    );
    if details.children.is_empty() && plan.is_none() {
        return Ok(html! {});
    }
    let children = try_join_all(
        details
            .children
            .iter()
            .take(NODES)
            .map(|(id, _)| visit.engine.card(&visit.user, *id)),
    )
    .await?;
    let cards: Vec<_> = children.into_iter().map(|child| child.card).collect();
    let spots = lay_out(&cards);
    let (width, height) = spots.iter().fold((0, 0), |(width, height), (x, y)| {
        (width.max(x + SIZE.0 + 1), height.max(y + SIZE.1 + 1))
    });
    Ok(html! {
        section.panel #plan {
            header { h2 { @if plan.is_some() { "Plan" } @else { "Subtasks" } } }
            div.padded.stack {
                @if let Some(plan) = plan { (markdown::render(&plan.summary, subject.card().id, &details.artifacts)) }
                div.graph {
                    svg width=(width) height=(height) {
                        @for (card, (x, y)) in cards.iter().zip(&spots) {
                            @for (_, (from_x, from_y)) in cards.iter().zip(&spots).filter(|(other, _)| card.depends_on.contains(&other.id)) {
                                @let (start, from_y, to_y) = (from_x + SIZE.0, from_y + SIZE.1 / 2, y + SIZE.1 / 2);
                                path d=(format!("M{start} {from_y}C{0} {from_y} {0} {to_y} {x} {to_y}m-6 -4l6 4l-6 4", (start + x) / 2)) {}
                            }
                        }
                        @for (card, (x, y)) in cards.iter().zip(&spots) {
                            a.(tone(card.state)) href=(task_url(card.id)) {
                                title { (plain(&card.title)) }
                                rect x=(x) y=(y) width=(SIZE.0) height=(SIZE.1) rx="8" {}
                                text x=(x + 12) y=(y + 22) { (plain(&clipped(&card.title, TITLE_LENGTH))) }
                                text.state x=(x + 12) y=(y + 40) { "#" (card.id) " · " (card.state) }
                            }
                        }
                    }
                }
                // This is what the user agrees to, so it is shown whole.
                @if plan.is_some_and(|plan| !plan.is_accepted) {
                    @for card in &cards {
                        div.proposal {
                            (task_link(card))
                            span.faint {
                                @if let Some(role) = &card.role { " · " (words(role)) }
                                @for glob in &card.owns { " · " code { (plain(glob)) } }
                            }
                            p.words { (plain(card.goal().split_once('\n').map_or("", |(_, rest)| rest.trim()))) }
                        }
                    }
                }
            }
            @if details.children.len() > NODES { p.more { (details.children.len() - NODES) " more are not drawn" } }
        }
    })
}

/// Each card's corner. The board allows no cycle, so the depths settle.
fn lay_out(cards: &[Card]) -> Vec<(usize, usize)> {
    let mut depths = vec![0; cards.len()];
    for _ in cards {
        for (place, card) in cards.iter().enumerate() {
            let before = cards
                .iter()
                .zip(&depths)
                .filter(|(other, _)| card.depends_on.contains(&other.id));
            depths[place] = before.map(|(_, depth)| depth + 1).max().unwrap_or(0);
        }
    }
    let row = |place: usize| {
        depths[..place]
            .iter()
            .filter(|depth| **depth == depths[place])
            .count()
    };
    (0..cards.len())
        .map(|place| (1 + depths[place] * STEP.0, 1 + row(place) * STEP.1))
        .collect()
}
