//! Markdown from users and agents. HTML in it stays text, and it can make a page load nothing but its
//! task's own pictures.

use maud::{Markup, PreEscaped, html};
use proctor_kernel::TaskId;
use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd};

use crate::pages::task::files;
use crate::parts::plain;

/// `attached` are the names of the task's artifacts, each with its newest version.
pub(crate) fn render(text: &str, task: TaskId, attached: &[(String, u32)]) -> Markup {
    let own_file = |url: &str| {
        attached
            .iter()
            .find(|(name, _)| name == url)
            .map(|(name, version)| files::url(task, name, *version))
    };
    let target = |url: CowStr<'_>| {
        let is_safe = ["https://", "http://", "mailto:"]
            .iter()
            .any(|scheme| url.starts_with(scheme));
        own_file(&url)
            .or(is_safe.then(|| url.into_string()))
            .map(CowStr::from)
    };
    // How each link or image that is open has to end.
    let mut open = Vec::new();
    let text = plain(text);
    let events = Parser::new_ext(
        &text,
        Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS | Options::ENABLE_STRIKETHROUGH,
    );
    let events = events.filter_map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Image {
            link_type,
            dest_url,
            title,
            id,
        }) if own_file(&dest_url).is_some() => {
            open.push(Some(TagEnd::Image));
            Some(Event::Start(Tag::Image {
                link_type,
                dest_url: target(dest_url)?,
                title,
                id,
            }))
        }
        Event::Start(
            Tag::Image {
                link_type,
                dest_url,
                title,
                id,
            }
            | Tag::Link {
                link_type,
                dest_url,
                title,
                id,
            },
        ) => {
            let dest_url = target(dest_url);
            open.push(dest_url.is_some().then_some(TagEnd::Link));
            Some(Event::Start(Tag::Link {
                link_type,
                dest_url: dest_url?,
                title,
                id,
            }))
        }
        Event::End(TagEnd::Image | TagEnd::Link) => open.pop().flatten().map(Event::End),
        event => Some(event),
    });
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events);
    html! { div.prose { (PreEscaped(rendered)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(text: &str) -> String {
        render(text, TaskId(7), &[("shot.png".into(), 2)]).into_string()
    }

    #[test]
    fn only_the_tasks_own_pictures_load_and_only_web_links_lead_anywhere() {
        assert!(
            rendered("![a](shot.png)").contains(r#"<img src="/tasks/7/files/shot.png?version=2""#)
        );
        assert!(
            rendered("![a](https://example.com/a.png)")
                .contains(r#"<a href="https://example.com/a.png">a</a>"#)
        );
        for text in [
            "<script>alert(1)</script>",
            "a <img src=x onerror=alert(1)> b",
            "[a](javascript:alert(1))",
            "[a](JaVaScRiPt&#58;alert(1))",
            "<javascript:alert(1)>",
            "![a](data:image/svg+xml,x)",
            "[![a](//example.com/a.png)](/sign-out)",
            "[a]\n\n[a]: vbscript:x",
        ] {
            let html = rendered(text);
            assert!(
                ["<script", "<img", "<a", "</a"]
                    .iter()
                    .all(|tag| !html.contains(tag)),
                "{html}"
            );
        }
    }
}
