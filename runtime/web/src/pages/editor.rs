//! The form that makes a task, or changes one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use axum::Form;
use axum::extract::Path;
use maud::{Markup, html};
use proctor_engine::{Problem, ProblemKind};
use proctor_kernel::TaskId;
use proctor_kernel::board::{Card, Change, Edit, Kind};
use serde::Deserialize;

use crate::actions::Done;
use crate::failure::Result;
use crate::layout::{Page, repository_options};
use crate::parts::{empty, task_url};
use crate::visit::Visit;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Fields {
    repository: PathBuf,
    kind: Kind,
    /// The [`digest`] of the card that the form was opened on, so that nobody's edit since is overwritten.
    seen: u64,
    title: String,
    description: String,
    priority: String,
    labels: String,
    checklist: String,
    owns: String,
    depends_on: String,
    parent: String,
}

impl Fields {
    fn into_edit(self) -> Result<Edit> {
        let list = |text: &str, separators: &[char]| -> Vec<String> {
            text.split(separators)
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(Into::into)
                .collect()
        };
        let ids = |text: &str| -> Result<Vec<TaskId>> {
            let id = |word: &String| {
                word.parse().map_err(|_| {
                    Problem::invalid(format!("`{word}` is not a task's number")).into()
                })
            };
            list(text, &[',', ' ']).iter().map(id).collect()
        };
        let priority = Some(self.priority.trim())
            .filter(|text| !text.is_empty())
            .map_or(Ok(0), str::parse);
        Ok(Edit {
            priority: Some(
                priority.map_err(|_| Problem::invalid("the priority is a whole number"))?,
            ),
            labels: Some(list(&self.labels, &['\n'])),
            checklist: Some(
                list(&self.checklist, &['\n'])
                    .into_iter()
                    .map(Into::into)
                    .collect(),
            ),
            owns: Some(list(&self.owns, &['\n'])),
            depends_on: Some(ids(&self.depends_on)?),
            parent: Some(ids(&self.parent)?.pop().unwrap_or_default()),
            title: Some(self.title),
            description: Some(self.description),
            ..Edit::default()
        })
    }
}

pub(crate) async fn new(visit: Visit) -> Markup {
    let selected = visit.chosen.as_deref().or(visit.user.repository().ok());
    Page { title: "New task", section: "/", live: None }.render(&visit, html! {
        @if visit.repositories.is_empty() {
            (empty("No repository yet", html! { "Run " code { "proctor ui" } " inside one." }))
        } @else {
            (form("New task", "Create", "/", &Card::default(), html! {
                label { "Repository" select name="repository" { (repository_options(&visit, selected)) } }
                label { "Kind" select name="kind" { option value="code" { "Code, which is verified" } option value="note" { "A note" } } }
            }))
        }
    })
}

pub(crate) async fn create(visit: Visit, Form(fields): Form<Fields>) -> Result<Done> {
    let card = visit
        .engine
        .create_card(
            &visit.within(&fields.repository)?,
            fields.kind,
            fields.into_edit()?,
        )
        .await?;
    Ok(Done {
        said: "Created".into(),
        go: Some(task_url(card.id)),
    })
}

pub(crate) async fn edit(visit: Visit, Path(id): Path<TaskId>) -> Result {
    let (card, title) = (
        visit.engine.card(&visit.user, id).await?.card,
        format!("Edit task {id}"),
    );
    let seen = html! { input type="hidden" name="seen" value=(digest(&card)); };
    Ok(Page {
        title: &title,
        section: "/",
        live: None,
    }
    .render(&visit, form(&title, "Save", &task_url(id), &card, seen)))
}

pub(crate) async fn save(
    visit: Visit,
    Path(id): Path<TaskId>,
    Form(fields): Form<Fields>,
) -> Result<Done> {
    let card = visit.engine.card(&visit.user, id).await?.card;
    if digest(&card) != fields.seen {
        return Err(Problem::new(
            ProblemKind::Conflict,
            format!("somebody else has edited task {id}"),
        )
        .hint("keep a copy of your text, and load this form again")
        .into());
    }
    visit
        .engine
        .change_card(
            &visit.user,
            id,
            Change::Edit(Some(card.version), fields.into_edit()?.into()),
        )
        .await?;
    Ok(Done {
        said: "Saved".into(),
        go: Some(task_url(id)),
    })
}

/// Of the fields that the form sets. A card's version also changes with its state.
fn digest(card: &Card) -> u64 {
    let fields = (
        card.goal(),
        card.priority,
        &card.labels,
        &card.owns,
        &card.depends_on,
        card.parent,
    );
    BuildHasherDefault::<DefaultHasher>::new().hash_one(fields)
}

fn form(heading: &str, verb: &str, back: &str, card: &Card, own_fields: Markup) -> Markup {
    fn joined(items: &[impl ToString], separator: &str) -> String {
        Vec::from_iter(items.iter().map(ToString::to_string)).join(separator)
    }
    html! {
        form.panel.editor.stack method="post" {
            h1 { (heading) }
            label { "Title" input name="title" value=(card.title) required autofocus; }
            label {
                "Description"
                textarea name="description" rows="10" data-images placeholder="Markdown. Paste pictures here." { (card.description) }
            }
            div.fields {
                (own_fields)
                label { "Checklist, one to a line" textarea name="checklist" rows="3" placeholder="[ ] Add a test" { (joined(&card.checklist, "\n")) } }
                label { "Files that it may change" textarea name="owns" rows="3" placeholder="src/cart/**" { (card.owns.join("\n")) } }
                label { "Labels, one to a line" textarea name="labels" rows="2" { (card.labels.join("\n")) } }
                label { "Priority; higher comes first" input type="number" name="priority" value=(card.priority); }
                label { "Comes after tasks" input name="depends_on" value=(joined(&card.depends_on, ", ")) placeholder="12, 14"; }
                label { "Parent task" input name="parent" value=[card.parent]; }
            }
            div.row { button.primary { (verb) } a.button href=(back) { "Cancel" } }
        }
    }
}
