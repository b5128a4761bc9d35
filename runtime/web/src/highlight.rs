//! Colours source code, a line at a time.

use std::sync::LazyLock;

use maud::{Markup, html};
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// The grammars' patterns can take very long over minified code.
const LINE_LIMIT: usize = 300;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_nonewlines);

/// The first that is among a word's scopes gives its class.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let classes = [
        ("comment", "c"),
        ("string", "s"),
        ("constant", "n"),
        ("keyword", "k"),
        ("storage", "k"),
        ("entity.name", "e"),
        ("support", "e"),
    ];
    classes
        .into_iter()
        .filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class)))
        .collect()
});

pub(crate) struct Highlighter(ParseState, ScopeStack);

impl Highlighter {
    pub(crate) fn for_file(path: &str) -> Option<Self> {
        let syntax =
            SYNTAXES.find_syntax_by_extension(match path.rsplit(['.', '/']).next()? {
                "ts" | "tsx" | "jsx" | "mjs" | "cjs" | "mts" => "js",
                other => other,
            })?;
        Some(Self(ParseState::new(syntax), ScopeStack::new()))
    }

    pub(crate) fn line(&mut self, line: &str) -> Option<Markup> {
        let Self(parser, stack) = self;
        let changes = parser
            .parse_line(
                Some(line).filter(|line| line.len() <= LINE_LIMIT)?,
                &SYNTAXES,
            )
            .ok()?;
        let mut pieces = Vec::new();
        for (text, change) in ScopeRegionIterator::new(&changes, line) {
            stack.apply(change).ok()?;
            let class = CLASSES
                .iter()
                .find(|(wanted, _)| stack.scopes.iter().any(|scope| wanted.is_prefix_of(*scope)));
            pieces.extend((!text.is_empty()).then_some((class.map(|(_, class)| *class), text)));
        }
        Some(
            html! { @for (class, text) in pieces { @if let Some(class) = class { span.(class) { (text) } } @else { (text) } } },
        )
    }
}
