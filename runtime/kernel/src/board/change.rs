//! The one place that decides what becomes of a card while the supervisor does not have it.

use std::time::Duration;

use super::stages::{DONE, WORK};
use super::{Actor, Card, Denial, Edit, Ground, Kind, Stages, State};
use crate::{Code, Reason, Spec, TaskId};

const SUMMARY_LIMIT: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// With the version that the actor has seen, which an agent must give.
    Edit(Option<u32>, Box<Edit>),
    /// A card of code needs a pin.
    Claim {
        lease: Option<Duration>,
        pin: Option<Box<Spec>>,
    },
    /// A note is then done. Code may then be handed to the gate.
    Finish(String),
    Block(String),
    Release(String),
    /// Its owner has gone silent or away.
    Stall,
    Cancel,
    Reopen,
    ApproveStage(String),
    Vet,
    Delete(Option<u32>),
    Restore,
}

/// What a decision needs to know beside the card. Deleted cards are no part of it.
#[derive(Debug, Clone)]
pub struct Surroundings<'a> {
    pub stages: &'a Stages,
    pub prerequisites: Vec<(TaskId, State)>,
    pub children: Vec<(TaskId, State)>,
    pub dependents: Vec<(TaskId, State)>,
    pub artifacts: Vec<String>,
}

impl Change {
    /// What the journal calls it, and any words that go with it.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Edit(_, edit) => match &edit.stage {
                Some(stage) => (
                    "moved",
                    edit.reason
                        .iter()
                        .fold(stage.clone(), |stage, why| format!("{stage}: {why}")),
                ),
                None => ("updated", String::new()),
            },
            Self::Claim { .. } => ("claimed", String::new()),
            Self::Finish(summary) => ("finished", summary.clone()),
            Self::Block(summary) => ("blocked", summary.clone()),
            Self::Release(summary) => ("released", summary.clone()),
            Self::Stall => ("stalled", String::new()),
            Self::Cancel => ("cancelled", String::new()),
            Self::Reopen => ("reopened", String::new()),
            Self::ApproveStage(stage) => ("approved", stage.clone()),
            Self::Vet => ("vetted", String::new()),
            Self::Delete(_) => ("deleted", String::new()),
            Self::Restore => ("restored", String::new()),
        }
    }
}

impl Surroundings<'_> {
    /// Only a prerequisite that is done is out of the way.
    pub fn check_prerequisites(&self, id: TaskId) -> Result<(), Denial> {
        match self
            .prerequisites
            .iter()
            .find(|(_, state)| *state != State::Done)
        {
            Some((other, state)) => Err(Denial::refused(format!(
                "task {id} depends on task {other}, which is {state}; that comes first"
            ))),
            None => Ok(()),
        }
    }

    pub fn check_children(&self, id: TaskId) -> Result<(), Denial> {
        match self.children.iter().find(|(_, state)| !state.is_settled()) {
            Some((child, state)) => Err(Denial::refused(format!(
                "task {id} has the subtask {child}, which is {state}; finish that first"
            ))),
            None => Ok(()),
        }
    }

    /// A worker is not moved from stage to stage, but meets every gate.
    pub fn check_gates(&self, card: &Card) -> Result<(), Denial> {
        self.stages
            .check_gates(card, self.stages.find(DONE)?, &self.artifacts)
    }
}

impl Card {
    pub fn decide(
        &self,
        change: Change,
        actor: &Actor,
        around: &Surroundings<'_>,
    ) -> Result<Self, Denial> {
        let (mut card, id) = (self.clone(), self.id);
        if let Change::Edit(seen, _) | Change::Delete(seen) = &change {
            self.check_version(*seen, actor, matches!(change, Change::Edit(..)))?;
        }
        if let Change::Finish(summary) | Change::Block(summary) | Change::Release(summary) = &change
        {
            Denial::unless_within("`summary`", summary.len(), SUMMARY_LIMIT, "bytes")?;
            // An owner who was only slow has lost nothing, if nobody has taken it since.
            let was_slow = self.is_stalled
                && self.state == State::Open
                && self.owner.as_deref() == Some(actor.name());
            let is_users = !actor.is_agent()
                && (self.state == State::Claimed
                    || (self.state == State::Open && self.kind == Kind::Note));
            if !self.is_claimed_by(actor) && !was_slow && !is_users {
                return Err(self.wrong_state());
            }
            (card.state, card.is_stalled, card.summary) = (State::Claimed, false, summary.clone());
        }
        match (change, self.state) {
            (
                Change::Stall
                | Change::Cancel
                | Change::Reopen
                | Change::Vet
                | Change::ApproveStage(_)
                | Change::Restore,
                _,
            ) if actor.is_agent() => {
                return Err(Denial::forbidden("only the user can do that"));
            }
            (Change::Restore, _) => card.is_deleted = false,
            _ if self.is_deleted => return Err(Denial::no_task(id)),
            // The only attempt that can write on it is its planner.
            (_, State::Proposed) if !actor.name().starts_with("attempt-") => {
                return Err(Denial::refused(format!(
                    "task {id} is part of a plan, which the user accepts whole or rejects with a note"
                )));
            }
            (Change::Edit(_, edit), _) => card.edit(*edit, actor, around)?,
            (Change::Claim { .. }, _) if self.is_claimed_by(actor) => {}
            (Change::Claim { .. }, _) if actor.is_agent() && self.is_unvetted => {
                return Err(self.unvetted());
            }
            (Change::Vet, _) => card.is_unvetted = false,
            (Change::Claim { lease, pin }, State::Open | State::Failed | State::Blocked) => {
                card.claim(actor, lease, pin, around)?
            }
            (Change::Finish(_), _) => {
                around.check_prerequisites(id)?;
                around.check_children(id)?;
                around.stages.check(self, DONE, &around.artifacts)?;
                if self.kind == Kind::Note {
                    (card.state, card.stage) = (State::Done, DONE.into());
                }
            }
            (Change::Block(why), _) => {
                (card.state, card.reasons) = (State::Blocked, vec![Reason::new(Code::Blocked, why)])
            }
            (Change::Release(_), _) => card.state = State::Open,
            (Change::Stall, State::Claimed) => (card.state, card.is_stalled) = (State::Open, true),
            (Change::Cancel, State::Open | State::Claimed | State::Blocked | State::Failed) => {
                (card.state, card.reasons) = (
                    State::Cancelled,
                    vec![Reason::new(Code::Cancelled, "cancelled by the user")],
                );
            }
            (Change::Reopen, state)
                if !state.is_supervised() && (state != State::Done || self.kind == Kind::Note) =>
            {
                card = Self {
                    state: State::Open,
                    stage: around.stages.first().into(),
                    reasons: Vec::new(),
                    pin: None,
                    is_stalled: false,
                    approvals: Vec::new(),
                    ..card
                };
            }
            (Change::ApproveStage(stage), _) => {
                around.stages.find(&stage)?;
                card.approvals
                    .extend((!self.approvals.contains(&stage)).then_some(stage));
            }
            (Change::Delete(_), state)
                if !state.is_supervised()
                    && (state != State::Claimed
                        || self.is_claimed_by(actor)
                        || !actor.is_agent()) =>
            {
                if let Some((other, _)) = around
                    .dependents
                    .iter()
                    .find(|(_, state)| !state.is_settled())
                {
                    return Err(Denial::refused(format!(
                        "task {other} depends on task {id}; change or delete that first"
                    )));
                }
                card.is_deleted = true;
                card.state = if state == State::Claimed {
                    State::Open
                } else {
                    state
                };
            }
            _ => return Err(self.wrong_state()),
        }
        Ok(card)
    }

    pub fn unvetted(&self) -> Denial {
        let id = self.id;
        Denial::forbidden(format!(
            "task {id} was imported, and waits for the user's `proctor approve {id}`"
        ))
    }

    fn check_version(
        &self,
        seen: Option<u32>,
        actor: &Actor,
        is_required: bool,
    ) -> Result<(), Denial> {
        let Self { id, version, .. } = self;
        match seen {
            Some(seen) if seen != *version => Err(Denial::new(
                Ground::Conflict,
                format!(
                    "task {id} is at version {version}, not {seen}; get it again, and redo the change"
                ),
            )),
            None if is_required && actor.is_agent() && *version > 0 => Err(Denial::invalid(
                "an update needs the `version` that you last saw",
            )),
            _ => Ok(()),
        }
    }

    /// The first checks stand for good. The base does for its owner and its checkout, or else what was
    /// committed since would escape judgement, such as a change to the tests.
    fn claim(
        &mut self,
        actor: &Actor,
        lease: Option<Duration>,
        pin: Option<Box<Spec>>,
        around: &Surroundings<'_>,
    ) -> Result<(), Denial> {
        around.check_prerequisites(self.id)?;
        let is_back = |first: &Spec, new: &Spec| {
            self.owner
                .as_ref()
                .is_some_and(|owner| owner == actor.name() || first.checkout == new.checkout)
        };
        self.pin = match (self.pin.take(), pin) {
            (Some(first), Some(new)) if is_back(&first, &new) => Some(
                Spec {
                    checkout: new.checkout,
                    ..*first
                }
                .into(),
            ),
            (Some(first), Some(new)) => Some(
                Spec {
                    checks: first.checks,
                    ..*new
                }
                .into(),
            ),
            (None, None) if self.kind == Kind::Code => {
                return Err(Denial::invalid("a task of code needs a base and checks"));
            }
            (first, new) => first.or(new),
        };
        if around.stages.place(self) == 0
            && around.stages.check(self, WORK, &around.artifacts).is_ok()
        {
            self.stage = WORK.into();
        }
        (self.state, self.owner, self.lease, self.is_stalled) =
            (State::Claimed, Some(actor.name().into()), lease, false);
        self.reasons.clear();
        self.is_unvetted = false;
        Ok(())
    }
}
