//! The one page that needs no token. Its script trades the link's fragment for a session.

use maud::{DOCTYPE, Markup, html};

use crate::layout;

pub(crate) async fn show() -> Markup {
    layout::notice(
        "Sign in",
        html! {
            p #sign-in role="alert" {}
            p { "Run " code { "proctor ui" } " in a terminal. Its link signs this browser in." }
        },
    )
}

/// A file for a browser to open, which takes it to `link`.
pub fn forwarding_page(link: &str) -> String {
    html! {
        (DOCTYPE)
        meta http-equiv="refresh" content={ "0; url=" (link) };
        a href=(link) { "Open Proctor" }
    }
    .into_string()
}
