//! The board: the figures that matter, the inbox, and a column for each stage.

use axum::extract::Query;
use maud::{Markup, html};
use proctor_engine::{Column, Glance, Matter, Spending};
use proctor_kernel::Risk;
use proctor_kernel::board::State;
use proctor_store::Filter;
use serde::Deserialize;

use super::{decision, tile};
use crate::failure::Result;
use crate::layout::Page;
use crate::parts::{self, ago, chip, count, dollars, meter, task_link};
use crate::visit::Visit;

const CARDS: u32 = 24;
/// With more supervised tasks than this, a column is two cards wide.
const CROWD: usize = 4;
const CARD_LIMIT: u32 = 300;
const MATTERS: usize = 4;
const MATTER_LIMIT: usize = 200;

const AT_WORK: &[State] = &[State::Running, State::Claimed];
const STUCK: &[State] = &[State::Failed, State::Blocked];
/// The choices of the `show` filter.
const VIEWS: [(&str, &str, &[State]); 7] = [
    ("", "Any state", &[]),
    ("waiting", "Waiting", &[State::Waiting]),
    ("active", "At work", AT_WORK),
    ("queued", "Queued", &[State::Queued]),
    ("open", "Open", &[State::Open, State::Proposed]),
    ("stuck", "Failed or blocked", STUCK),
    ("done", "Done", &[State::Done]),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    q: String,
    show: String,
    label: String,
    owner: String,
    cards: Option<u32>,
    /// Whether the whole inbox is open.
    inbox: bool,
}

pub(crate) async fn show(visit: Visit, Query(search): Query<Search>) -> Result {
    let (engine, user) = (&visit.engine, &visit.user);
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let filter = Filter {
        repository: visit.chosen.clone(),
        query: given(&search.q),
        is_unfinished: true,
        label: given(&search.label),
        owner: given(&search.owner),
        limit: search.cards(),
        ..Filter::default()
    };
    let states = VIEWS
        .iter()
        .find(|(name, ..)| *name == search.show)
        .map_or(Vec::new(), |(.., states)| states.to_vec());
    let (stages, matters) = (
        engine.stage_names(user, visit.scope()).await,
        if search.inbox { MATTER_LIMIT } else { MATTERS },
    );
    let (glance, inbox, spending) = tokio::try_join!(
        engine.glance(user, stages, filter, states),
        engine.inbox(user, visit.chosen.clone(), matters),
        engine.spending(user.caller(), true, 1),
    )?;
    let title = if inbox.is_empty() {
        "Board".into()
    } else {
        format!("({}) Board", inbox.len())
    };
    let is_filtered = [&search.q, &search.show, &search.label, &search.owner]
        .iter()
        .any(|own| !own.is_empty());
    Ok(Page::live(&title, "/").render(&visit, html! {
        h1.unseen { "Board" }
        (figures(&visit, &glance, inbox.len(), &spending))
        @if !inbox.is_empty() {
            section.panel #inbox {
                header { h2 { "Waiting for you" } span.faint { "riskiest first" } }
                @for matter in inbox.iter().take(matters) { (self::matter(&visit, matter)) }
                @if inbox.len() > matters {
                    a.more href=(search.link(&visit, ("inbox", "true"))) { (count(inbox.len() - matters)) " more" }
                }
            }
        }
        (search.form(&visit))
        @if let Ok(id) = search.q.trim().parse() { p.toolbar { a href=(parts::task_url(id)) { "Open task " (id) } } }
        @if glance.columns.iter().any(|column| column.count > 0) {
            div.columns #columns { @for column in &glance.columns { (search.column(&visit, column)) } }
        } @else if is_filtered {
            (parts::empty("No task matches", html! { a href=(visit.link("/", &[])) { "Clear the filters" } }))
        } @else {
            (parts::empty("No tasks yet", html! { "Make one here, or run " code { "proctor run \"<goal>\"" } " in a repository." }))
        }
        p.unseen #card-keys { "Arrow keys go from card to card. With Shift, left and right move this one." }
        dialog #why data-keep {
            form.stack method="dialog" {
                label { "Why does it go back?" input name="why" required; }
                div.row { button.primary value="move" { "Move" } button formnovalidate { "Keep it" } }
            }
        }
    }))
}

fn figures(
    visit: &Visit,
    glance: &Glance,
    waiting: usize,
    Spending {
        today,
        daily_budget,
        ..
    }: &Spending,
) -> Markup {
    let number = |states: &[State]| {
        glance
            .states
            .iter()
            .filter(|state| states.contains(state))
            .count()
    };
    let figures = [
        ("Waiting for you", waiting, "warn", ("inbox", "true")),
        ("At work", number(AT_WORK), "busy", ("show", "active")),
        (
            "Queued",
            number(&[State::Queued]),
            "plain",
            ("show", "queued"),
        ),
        ("Failed or blocked", number(STUCK), "bad", ("show", "stuck")),
    ];
    html! {
        div.figures #figures {
            @for (label, number, tone, query) in figures {
                a.figure.(tone).lit[number > 0] href=(visit.link("/", &[query])) { span { (label) } strong { (count(number)) } }
            }
            a.figure href=(visit.link("/spend", &[])) {
                span { "Spent today" }
                strong { (dollars(*today)) small { " of " (daily_budget) } }
                (meter("The daily budget", today.usd.usd(), daily_budget.usd()))
            }
        }
    }
}

fn matter(
    visit: &Visit,
    Matter {
        risk,
        since,
        tile,
        question,
    }: &Matter,
) -> Markup {
    let (tone, label) = match risk {
        Risk::High => ("bad", "high risk"),
        Risk::Normal => ("warn", "decision"),
        Risk::Low => (
            "plain",
            if question.is_some() {
                "question"
            } else {
                "paused"
            },
        ),
    };
    let id = match (question, tile) {
        (Some(question), _) => format!("matter-q{}", question.message.seq),
        (None, tile) => format!(
            "matter-{}",
            tile.as_ref().map(|tile| tile.card.id).unwrap_or_default()
        ),
    };
    html! {
        article.matter id=(id) {
            (chip(tone, label))
            div.what {
                @if let Some(tile) = tile {
                    (task_link(&tile.card))
                    @if visit.scope().len() > 1 { span.faint { " · " (visit.name_of(&tile.card.repository)) } }
                }
                span.faint { @if tile.is_some() { " · " } (ago(*since)) }
                @match (question, tile) {
                    (Some(question), _) => p.words { (parts::plain(&question.text())) },
                    (None, Some(tile)) => p.brief { (decision::why(&tile.card)) },
                    (None, None) => {},
                }
            }
            @match (question, tile.as_ref().and_then(|tile| tile.task.as_ref())) {
                (Some(question), _) => (decision::reply(question)),
                (None, Some(task)) => (decision::shortcut(task)),
                (None, None) => {},
            }
        }
    }
}

impl Search {
    fn cards(&self) -> u32 {
        self.cards.unwrap_or(CARDS).min(CARD_LIMIT)
    }

    fn link(&self, visit: &Visit, more: (&str, &str)) -> String {
        visit.link(
            "/",
            &[
                ("q", &self.q),
                ("show", &self.show),
                ("label", &self.label),
                ("owner", &self.owner),
                more,
            ],
        )
    }

    fn form(&self, visit: &Visit) -> Markup {
        html! {
            form.toolbar.filters #filters action="/" role="search" {
                @if let Some(repository) = &visit.chosen { input type="hidden" name="repo" value=(repository.display()); }
                input.wide type="search" name="q" value=(self.q) placeholder="Search tasks" aria-label="Search" aria-keyshortcuts="/";
                select name="show" aria-label="State" {
                    @for (name, label, _) in VIEWS { option value=(name) selected[name == self.show] { (label) } }
                }
                input.narrow name="label" value=(self.label) placeholder="Label" aria-label="Label";
                input.narrow name="owner" value=(self.owner) placeholder="Owner" aria-label="Owner";
                a.button.primary.last href=(visit.link("/new", &[])) aria-keyshortcuts="n" { "New task" }
            }
        }
    }

    fn column(
        &self,
        visit: &Visit,
        Column {
            stage,
            count: all,
            tiles,
        }: &Column,
    ) -> Markup {
        html! {
            section.column.vacant[*all == 0].crowded[tiles.iter().filter(|own| own.card.state.is_supervised()).count() > CROWD]
                id={ "stage-" (stage) } data-stage=(stage) aria-label=(stage) {
                h2 { (stage) span.faint { (count(*all)) } }
                @for own in tiles { (tile::render(visit, own)) }
                @if *all > tiles.len() {
                    @if self.cards() < CARD_LIMIT {
                        a.more href=(self.link(visit, ("cards", &(self.cards() * 4).to_string()))) { (count(all - tiles.len())) " more" }
                    } @else {
                        p.more { (count(all - tiles.len())) " more; search to find them" }
                    }
                }
            }
        }
    }
}
