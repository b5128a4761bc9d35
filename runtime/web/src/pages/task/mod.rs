//! A task's pages. They share a head, with what can be done to it.

pub(crate) mod diff;
pub(crate) mod evidence;
pub(crate) mod files;
pub(crate) mod messages;
pub(crate) mod overview;
mod plan;
mod timeline;
pub(crate) mod transcript;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use maud::{Markup, html};
use proctor_engine::{Engine, Overview, Problem, ProblemKind};
use proctor_kernel::board::{Card, Kind, Question, State, USER};
use proctor_kernel::{Attempt, Code, Phase, Task, TaskId};
use serde::Deserialize;

use super::{decision, tile};
use crate::failure::{Failure, Result};
use crate::layout::Page;
use crate::parts::{act, ago, chip, plain, task_url, tone};
use crate::visit::{Visit, link};

const TABS: [(&str, &str); 5] = [
    ("", "Overview"),
    ("/transcript", "Transcript"),
    ("/diff", "Diff"),
    ("/tests", "Tests"),
    ("/history", "Blackboard"),
];

/// The task that the path names.
pub(crate) struct Subject {
    visit: Visit,
    overview: Overview,
    questions: Vec<Question>,
    /// The attempt that the address names, if it names one.
    chosen: Option<u32>,
}

#[derive(Deserialize)]
struct Choice {
    attempt: Option<u32>,
}

impl FromRequestParts<Arc<Engine>> for Subject {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, engine: &Arc<Engine>) -> Result<Self> {
        let visit = Visit::from_request_parts(request, engine).await?;
        let unknown = |_| Problem::new(ProblemKind::NotFound, "that is not a task's number");
        let Path(id) = Path::<TaskId>::from_request_parts(request, engine)
            .await
            .map_err(unknown)?;
        let (overview, mut questions) =
            tokio::try_join!(engine.overview(id), engine.questions(&visit.user, true))?;
        questions
            .retain(|question| [question.message.task, question.message.run].contains(&Some(id)));
        let Query(Choice { attempt }) =
            Query::try_from_uri(&request.uri).map_err(Problem::invalid)?;
        Ok(Self {
            visit,
            overview,
            questions,
            chosen: attempt,
        })
    }
}

impl Subject {
    fn card(&self) -> &Card {
        &self.overview.card
    }

    fn task(&self) -> Option<&Task> {
        self.overview.task.as_ref()
    }

    fn url(&self, tab: &str, query: &[(&str, &str)]) -> String {
        link(&format!("{}{tab}", task_url(self.card().id)), query)
    }

    /// The one that is chosen, else the task's work so far.
    fn attempt(&self) -> Option<&Attempt> {
        let task = self.task()?;
        self.chosen
            .map_or(task.work().or(task.attempts.last()), |number| {
                task.attempt(number)
            })
    }

    /// Links to the same tab for each attempt.
    fn attempts(&self, tab: &str, shown: &Attempt) -> Markup {
        html! {
            @if let Some(task) = self.task().filter(|task| task.attempts.len() > 1) {
                nav.switch aria-label="Attempt" {
                    @for own in &task.attempts {
                        a href=(self.url(tab, &[("attempt", &own.number.to_string())])) aria-current=(own.number == shown.number) {
                            "Attempt " (own.number)
                        }
                    }
                }
            }
        }
    }

    fn render(&self, tab: &str, content: Markup) -> Markup {
        let (card, id) = (self.card(), self.card().id);
        let live = if tab == "/transcript" {
            format!("/live?transcript={id}")
        } else {
            "/live".into()
        };
        Page { title: &format!("#{id} {}", plain(&card.title)), section: "/", live: Some(live) }.render(&self.visit, html! {
            div.task-page {
                header.task-head #head {
                    div.wide {
                        h1 { (plain(&card.title)) " " span.id { "#" (id) } }
                        div.chips {
                            @if card.is_deleted { (chip("bad", "deleted")) }
                            @if card.state == State::Open { (chip("plain", "open")) }
                            (tile::standing(&self.visit, card, self.task()))
                            @for label in &card.labels { span.label { (plain(label)) } }
                            span.faint { (self.visit.name_of(&card.repository)) " · made " @if card.creator != USER { "by " (card.creator) " " } (ago(card.created)) }
                        }
                    }
                    div.row { (self.buttons()) }
                }
                (self.callouts())
                nav.tabs #tabs aria-label="About this task" {
                    @for (path, name) in TABS { a href=(self.url(path, &[])) aria-current=[(path == tab).then_some("page")] { (name) } }
                }
                div #content { (content) }
            }
        })
    }

    fn buttons(&self) -> Markup {
        let (card, id, task) = (self.card(), self.card().id, self.task());
        let can_land = task.is_some_and(|task| {
            matches!(task.phase, Phase::Done(_)) && task.landed.is_none() && !task.is_subtask()
        });
        let has_lost = matches!(
            card.state,
            State::Failed | State::Blocked | State::Cancelled
        );
        let can_retry = task.is_some_and(|task| {
            task.can_start_over()
                || (task.leads_team()
                    && task
                        .reasons()
                        .iter()
                        .any(|why| why.code == Code::PrerequisiteFailed))
        });
        html! {
            @if card.is_deleted {
                (act(id, "restore", "Restore", "primary"))
            } @else if card.state != State::Proposed {
                @if card.is_unvetted { (act(id, "vet", "Let agents claim it", "")) }
                @if let Some(pushed) = task.filter(|task| task.has_ended() && task.open_pull().is_some()).and_then(|task| task.delivery.pushed.as_ref()) {
                    form id={ "merge-" (pushed.tip) } method="post" action=(self.url("", &[])) {
                        input type="hidden" name="commit" value=(pushed.tip);
                        button.primary name="do" value="merge" { "Merge " code { (format!("{:.7}", pushed.tip)) } }
                    }
                } @else if can_land {
                    (act(id, "land", "Land", "primary"))
                }
                @if has_lost && can_retry { (act(id, "retry", "Retry", "primary")) }
                @match (card.state, card.kind) {
                    (State::Open, Kind::Code) => (act(id, "start", "Start an agent", "primary")),
                    (State::Open | State::Claimed, Kind::Note) => (act(id, "finish", "Finish", "primary")),
                    _ => {},
                }
                @if has_lost || (card.state, card.kind) == (State::Done, Kind::Note) { (act(id, "reopen", "Reopen", "")) }
                a.button href=(self.url("/edit", &[])) aria-keyshortcuts="e" { "Edit" }
                @if card.state.is_supervised() || card.state == State::Claimed {
                    (act(id, "cancel", "Cancel", "danger"))
                } @else {
                    (act(id, "delete", "Delete", "danger"))
                }
            }
        }
    }

    /// Why it is not done, and the forms that would let it go on.
    fn callouts(&self) -> Markup {
        let card = self.card();
        let reasons: Vec<_> = card
            .reasons
            .iter()
            .filter(|why| !why.is_question())
            .collect();
        html! {
            @if !reasons.is_empty() {
                section.callout.(tone(card.state)) #reasons {
                    @for why in reasons { p.words title=(why.code) { (plain(&why.message)) } }
                    @if let Some(task) = self.task().filter(|task| matches!(task.phase, Phase::Waiting(_))) {
                        @if task.held().zip(self.chosen).is_some_and(|(held, chosen)| held.number != chosen) {
                            a href=(self.url("/diff", &[])) { "This page is about another attempt. See the one that waits." }
                        } @else {
                            (decision::verdict(task))
                        }
                    }
                }
            }
            @if let Some(trouble) = self.task().and_then(|task| task.delivery.trouble.as_ref()) {
                section.callout.warn #pull-trouble { p.words { "Its pull request: " (plain(trouble)) } }
            }
            @for question in &self.questions {
                section.callout.warn id={ "question-" (question.message.seq) } { p.words { (plain(&question.text())) } (decision::reply(question)) }
            }
        }
    }

    /// A note to the agents, while any can hear it.
    fn steering(&self) -> Markup {
        html! {
            @if self.task().is_some_and(Task::is_active) {
                form.row #steer method="post" action=(self.url("", &[])) {
                    input.wide name="text" placeholder="Tell the agents something" aria-label="A note to the agents" required;
                    button name="do" value="steer" { "Steer" }
                }
            }
        }
    }
}
