//! The columns of a repository's board, and the gates between them. They only ever add to the
//! verifier's gate.

use serde::Deserialize;

use super::{Card, Denial};

const DEFAULT: [&str; 6] = [FIRST, "spec", "plan", WORK, "test", "review"];
pub(super) const FIRST: &str = "backlog";
/// Where a claim takes a card, if nothing is in the way.
pub(super) const WORK: &str = "implement";
/// The last stage, which a card reaches by being done and no other way.
pub(super) const DONE: &str = "done";

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: String,
    /// The later stages that may follow it. By default, any.
    pub next: Option<Vec<String>>,
    /// An artifact that a task needs, to enter or pass this stage.
    pub artifact: Option<String>,
    /// Whether it needs a human's approval for that.
    #[serde(default)]
    pub approval: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stages(Vec<Stage>);

impl Default for Stages {
    fn default() -> Self {
        Self::new(Vec::new()).expect("the usual stages are sound")
    }
}

impl Stages {
    pub fn new(mut stages: Vec<Stage>) -> Result<Self, Denial> {
        let plain = |name: &str| Stage {
            name: name.into(),
            ..Stage::default()
        };
        if stages.is_empty() {
            stages.extend(DEFAULT.map(plain));
        }
        if stages.last().is_none_or(|last| last.name != DONE) {
            stages.push(plain(DONE));
        }
        let this = Self(stages);
        for (index, stage) in this.0.iter().enumerate() {
            if this.find(&stage.name)? != index || this.0.len() == 1 {
                return Err(Denial::invalid(format!(
                    "`{}` cannot be there: each stage comes once, and `done` comes after the others",
                    stage.name
                )));
            }
            stage
                .next
                .iter()
                .flatten()
                .try_for_each(|next| this.find(next).map(drop))?;
        }
        Ok(this)
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().map(|stage| &*stage.name)
    }

    pub fn first(&self) -> &str {
        &self.0[0].name
    }

    pub fn has_gates(&self) -> bool {
        self.0
            .iter()
            .any(|stage| stage.approval || stage.artifact.is_some())
    }

    pub(super) fn find(&self, name: &str) -> Result<usize, Denial> {
        let unknown = || {
            Denial::invalid(format!(
                "there is no stage `{name}`; there are {}",
                Vec::from_iter(self.names()).join(", ")
            ))
        };
        self.names().position(|own| own == name).ok_or_else(unknown)
    }

    /// A card in a stage that is gone counts as in the first.
    pub(super) fn place(&self, card: &Card) -> usize {
        self.find(&card.stage).unwrap_or(0)
    }

    /// Whether the card may go forward to the stage named `to`. No gate on the way can be skipped.
    pub(super) fn check(&self, card: &Card, to: &str, artifacts: &[String]) -> Result<(), Denial> {
        let (id, from) = (card.id, &self.0[self.place(card)]);
        if let Some(next) = from
            .next
            .as_ref()
            .filter(|next| !next.iter().any(|name| name == to))
        {
            return Err(Denial::refused(format!(
                "from `{}`, task {id} can go to {}; set its `stage` first",
                from.name,
                next.join(" or ")
            )));
        }
        self.check_gates(card, self.find(to)?, artifacts)
    }

    pub(super) fn check_gates(
        &self,
        card: &Card,
        up_to: usize,
        artifacts: &[String],
    ) -> Result<(), Denial> {
        let id = card.id;
        for Stage {
            name,
            artifact,
            approval,
            ..
        } in &self.0[..=up_to]
        {
            if let Some(artifact) = artifact
                .as_ref()
                .filter(|wanted| !artifacts.contains(wanted))
            {
                return Err(Denial::refused(format!(
                    "the stage `{name}` needs an artifact named `{artifact}`; put one on task {id}"
                )));
            }
            if *approval && !card.approvals.contains(name) {
                return Err(Denial::refused(format!(
                    "the stage `{name}` needs the user's approval: `proctor approve {id} --stage {name}`"
                )));
            }
        }
        Ok(())
    }
}
