//! The forms by which the human settles what waits for them.

use maud::{Markup, html};
use proctor_kernel::board::{Card, Question};
use proctor_kernel::{Code, Task};

use crate::parts::{act, clipped, plain, task_url};

const BRIEF: usize = 400;

pub(super) fn why(card: &Card) -> String {
    plain(&clipped(
        &Vec::from_iter(card.reasons.iter().map(|why| &*why.message)).join("; "),
        BRIEF,
    ))
}

pub(super) fn reply(question: &Question) -> Markup {
    let seq = question.message.seq;
    html! {
        form.row id={ "reply-" (seq) } method="post" action={ "/questions/" (seq) } {
            @if question.wants.is_some() {
                input name="text" placeholder="Why not (optional)" aria-label="Why not";
                // It comes first, so that Enter after a reason grants nothing.
                button name="denies" value="true" { "Deny" }
                button.primary name="grants" value="true" { "Grant" }
            } @else {
                input name="text" placeholder="Your answer" aria-label="Your answer" required;
                button.primary { "Answer" }
            }
        }
    }
}

/// For the inbox. Nothing is approved from there, unseen.
pub(super) fn shortcut(task: &Task) -> Markup {
    html! {
        @if task.held().is_some() {
            a.button.primary href={ (task_url(task.id)) "/diff" } { "Review the patch" }
        } @else if task.awaits_acceptance() {
            a.button.primary href=(task_url(task.id)) { "Review the plan" }
        } @else {
            (retry(task))
        }
    }
}

/// For the task's own page. An approval names what the page shows.
pub(super) fn verdict(task: &Task) -> Markup {
    let commit = task
        .held()
        .and_then(|held| held.patch.as_ref())
        .map(|patch| &*patch.commit.0);
    html! {
        @if commit.is_some() || task.awaits_acceptance() {
            @let shown = html! {
                input type="hidden" name="commit" value=[commit];
                input type="hidden" name="revision" value=(task.revisions.len());
            };
            div.row {
                @if !task.waits_for(Code::Readonly) {
                    form id={ "approve-" (commit.unwrap_or("plan")) (task.revisions.len()) } method="post" action=(task_url(task.id)) {
                        (shown)
                        button.primary name="do" value="approve" {
                            @if let Some(commit) = commit { "Approve " code { (format!("{commit:.7}")) } } @else { "Accept the plan" }
                        }
                    }
                }
                form.row.wide #reject method="post" action=(task_url(task.id)) {
                    (shown)
                    input.wide name="text" placeholder="What should change? With no note, the task fails" aria-label="What should change";
                    button name="do" value="reject" { "Reject" }
                }
            }
        } @else if !task.waits_for(Code::PrerequisiteWaiting) {
            (retry(task))
        }
    }
}

fn retry(task: &Task) -> Markup {
    let budget = task.spec.limits.budget;
    let lacks_tokens = task
        .reasons()
        .iter()
        .any(|why| why.message.contains("tokens"));
    if !task.waits_for(Code::BudgetExhausted) {
        return act(task.id, "retry", "Retry", "primary");
    }
    html! {
        form.row id={ "budget-" (task.id) } method="post" action=(task_url(task.id)) {
            @if lacks_tokens {
                label.row { "Tokens in all" input.narrow type="number" name="tokens" min="1" value=(budget.tokens.saturating_mul(2)) required; }
            } @else {
                label.row { "Dollars in all" input.narrow type="number" name="usd" min="0" step="any" value=((budget.usd.usd() * 2.0).ceil()) required; }
            }
            button.primary name="do" value="retry" { "Go on" }
        }
    }
}
