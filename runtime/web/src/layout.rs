//! What is around every page.

use maud::{DOCTYPE, Markup, html};

use crate::assets;
use crate::visit::Visit;

const SECTIONS: [(&str, &str); 6] = [
    ("/", "Board"),
    ("/spend", "Spend"),
    ("/queue", "Merge queue"),
    ("/nodes", "Nodes"),
    ("/knowledge", "Knowledge"),
    ("/deleted", "Deleted"),
];

pub(crate) struct Page<'a> {
    pub(crate) title: &'a str,
    /// The path of the section that it is in.
    pub(crate) section: &'a str,
    /// Where it hears of changes. A form that is being filled in hears of none.
    pub(crate) live: Option<String>,
}

impl<'a> Page<'a> {
    pub(crate) fn live(title: &'a str, section: &'a str) -> Self {
        Self {
            title,
            section,
            live: Some("/live".into()),
        }
    }

    pub(crate) fn render(self, visit: &Visit, content: Markup) -> Markup {
        document(
            self.title,
            "app.js",
            html! {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href=(visit.link("/", &[])) { img src=(assets::url("icon.svg")) alt=""; "Proctor" }
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS.into_iter().filter(|(path, _)| *path != "/nodes" || visit.engine.nodes().is_some()) {
                            a href=(visit.link(path, &[])) aria-current=[(path == self.section).then_some("page")] { (name) }
                        }
                    }
                    @if visit.repositories.len() > 1 {
                        form.auto action=(self.section) {
                            select name="repo" aria-label="Repository" {
                                option value="" { "All repositories" }
                                (repository_options(visit, visit.chosen.as_deref()))
                            }
                        }
                    }
                    button.quiet #theme type="button" aria-label="Switch between light and dark" title="Light or dark" { "◐" }
                    form method="post" action="/sign-out" { button.quiet { "Sign out" } }
                }
                p.banner #trouble role="status" hidden {}
                main #main data-live=[self.live] { (content) }
                div #toasts role="status" {}
            },
        )
    }
}

pub(crate) fn repository_options(visit: &Visit, selected: Option<&std::path::Path>) -> Markup {
    html! {
        @for repository in &visit.repositories {
            option value=(repository.display()) selected[Some(&**repository) == selected] { (visit.name_of(repository)) }
        }
    }
}

/// A page that needs nothing from the engine.
pub(crate) fn notice(title: &str, content: Markup) -> Markup {
    document(
        title,
        "sign-in.js",
        html! {
            main.notice { img src=(assets::url("icon.svg")) alt=""; h1 { (title) } (content) }
        },
    )
}

fn document(title: &str, script: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Proctor" }
                link rel="icon" href=(assets::url("icon.svg"));
                script src=(assets::url("theme.js")) {}
                @for sheet in ["base.css", "board.css", "task.css"] { link rel="stylesheet" href=(assets::url(sheet)); }
                script type="module" src=(assets::url(script)) {}
            }
            body { (body) }
        }
    }
}
