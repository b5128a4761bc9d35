//! Which of an agent's requests the user allows, denies, or wants to be asked about.

use std::collections::BTreeMap;

use globset::{Glob, GlobMatcher};
use proctor_kernel::board::{self, Capability};
use serde::Deserialize;

use super::Handle;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ruling {
    Allow,
    Ask,
    Deny,
}

/// Whatever no rule matches is asked.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Policy {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
}

/// `host`, or `host:*.example.com`. For `budget`, what follows is the highest total in dollars.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Rule(Capability, Pattern);

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(GlobMatcher);

/// An MCP server of the user's. A tool that neither list gives to a role is denied to it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OutsideServer {
    pub(crate) command: Option<String>,
    pub(crate) env: BTreeMap<String, Handle>,
    pub(crate) url: Option<String>,
    pub(crate) token: Option<Handle>,
    allow: BTreeMap<String, Vec<Pattern>>,
    ask: BTreeMap<String, Vec<Pattern>>,
}

impl TryFrom<String> for Pattern {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, globset::Error> {
        Ok(Self(Glob::new(text.trim())?.compile_matcher()))
    }
}

impl TryFrom<String> for Rule {
    type Error = Box<dyn std::error::Error>;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (capability, pattern) = text.split_once(':').unwrap_or((&text, "*"));
        match board::parse(capability.trim())? {
            Capability::Tool => {
                Err("tools are allowed under their own server, in [mcp.NAME]".into())
            }
            capability => Ok(Self(capability, pattern.to_owned().try_into()?)),
        }
    }
}

impl Policy {
    pub(super) fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.deny.is_empty()
    }

    /// For `budget`, `value` is the total that the task would then have.
    pub(crate) fn rule(&self, capability: Capability, value: &str) -> Ruling {
        let bound = |Rule(own, Pattern(glob)): &Rule| {
            let amounts = glob
                .glob()
                .glob()
                .parse::<f64>()
                .ok()
                .zip(value.parse::<f64>().ok());
            amounts
                .filter(|_| *own == Capability::Budget)
                .map(|(most, total)| total <= most)
        };
        // A denial holds for a package with any manager or version, and for a host on any port.
        let names: Vec<String> = Vec::from_iter(value.split(':').flat_map(|part| {
            let end = part
                .char_indices()
                .skip(1)
                .find(|(_, c)| "@=<>~^[".contains(*c))
                .map_or(part.len(), |(end, _)| end);
            [
                part[..end].to_owned(),
                part[..end].to_lowercase().replace('_', "-"),
            ]
        }));
        // A pattern, or a directory, may take in what is denied.
        let is_wide = capability == Capability::Owns || value.contains('*');
        let may_overlap = is_wide && self.deny.iter().any(|rule| rule.0 == capability);
        let covers = |rule: &Rule, is_within: bool| {
            rule.0 == capability
                && bound(rule).map_or_else(
                    || {
                        rule.1.0.is_match(value)
                            || (!is_within && names.iter().any(|name| rule.1.0.is_match(name)))
                    },
                    |within| within == is_within,
                )
        };
        if self.deny.iter().any(|rule| covers(rule, false)) {
            Ruling::Deny
        } else if !may_overlap && self.allow.iter().any(|rule| covers(rule, true)) {
            Ruling::Allow
        } else {
            Ruling::Ask
        }
    }
}

impl OutsideServer {
    pub(crate) fn rule(&self, role: &str, tool: &str) -> Ruling {
        let lists = |tools: &BTreeMap<_, Vec<Pattern>>| {
            tools
                .get(role)
                .is_some_and(|tools| tools.iter().any(|Pattern(glob)| glob.is_match(tool)))
        };
        match (lists(&self.ask), lists(&self.allow)) {
            (true, _) => Ruling::Ask,
            (_, true) => Ruling::Allow,
            _ => Ruling::Deny,
        }
    }

    /// The patterns of the tools that a role may at least ask for.
    pub(crate) fn tools_of(&self, role: &str) -> impl Iterator<Item = &str> {
        [&self.allow, &self.ask]
            .map(|tools| tools.get(role))
            .into_iter()
            .flatten()
            .flatten()
            .map(|Pattern(glob)| glob.glob().glob())
    }
}
