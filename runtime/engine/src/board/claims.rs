//! Claims. Each is one write, so of any number who race for a task exactly one gets it.

use std::time::Duration;

use proctor_kernel::board::{Card, Change, Denial, Kind};
use proctor_kernel::{Spec, TaskId};
use proctor_sandbox::blocking;
use proctor_store::{Filter, Tables};

use super::cards::apply;
use super::{Visitor, presence};
use crate::config::Config;
use crate::{Engine, Problem, intake};

const LEASE: Duration = Duration::from_mins(30);

enum Try {
    Claimed(Card),
    /// It can be had, once git has been asked for its base and checks.
    NeedsPin(Card),
}

impl Engine {
    /// Without an id, the best task that is ready. An attempt has its task already.
    pub async fn claim(&self, visitor: &Visitor, id: Option<TaskId>) -> Result<Card, Problem> {
        if let Some(own) = visitor.task() {
            if id.is_some_and(|id| id != own) {
                return Err(Denial::forbidden(format!(
                    "you have task {own}, and an attempt claims no other"
                ))
                .into());
            }
            return Ok(self.card(visitor, own).await?.card);
        }
        let repository = visitor.repository()?.to_owned();
        let stages = self.stages(&repository, &visitor.caller.env).await?;
        let lease = Config::of_user(&visitor.caller.env)?.lease.unwrap_or(LEASE);
        let mut pinned: Option<(TaskId, Box<Spec>)> = None;
        loop {
            let (claimant, stages, repository, pin) = (
                visitor.clone(),
                stages.clone(),
                repository.clone(),
                pinned.take(),
            );
            let attempt = move |tables: Tables<'_>| {
                let best = Filter {
                    repository: Some(repository.clone()),
                    is_ready: true,
                    limit: 1,
                    ..Filter::default()
                };
                let card = match id {
                    Some(id) => Some(claimant.card(tables, id)?)
                        .filter(|card| card.repository == repository)
                        .ok_or(Denial::no_task(id))?,
                    None => tables
                        .find(&best)?
                        .pop()
                        .ok_or(Denial::refused(
                            "no task is ready; create one, or `read` with `wait_s` and try again",
                        ))?
                        .0,
                };
                let pin = pin.filter(|(id, _)| *id == card.id).map(|(_, pin)| pin);
                let lacks_pin = pin.is_none()
                    && card.kind == Kind::Code
                    && !card.is_claimed_by(&claimant.actor);
                let claim = Change::Claim {
                    lease: claimant.actor.is_agent().then_some(lease),
                    pin,
                };
                if lacks_pin {
                    // Whatever would refuse a note refuses this too, and git need not be asked.
                    Card {
                        kind: Kind::Note,
                        ..card.clone()
                    }
                    .decide(
                        claim,
                        &claimant.actor,
                        &tables.surroundings(card.id, &stages)?,
                    )?;
                    return Ok(Try::NeedsPin(card));
                }
                apply(tables, &claimant, &card, claim, &stages).map(Try::Claimed)
            };
            match self.site.store.write(attempt).await? {
                Try::NeedsPin(card) => {
                    pinned = Some((card.id, self.pin(visitor, card).await?.into()))
                }
                Try::Claimed(card) => {
                    if lease < presence::ROUND {
                        self.site.board.presence.short_lease.notify_one();
                    }
                    return Ok(card);
                }
            }
        }
    }

    async fn pin(&self, visitor: &Visitor, card: Card) -> Result<Spec, Problem> {
        let (needs, site, visitor) = (
            self.results_before(vec![card.id], false).await?,
            self.site.clone(),
            visitor.clone(),
        );
        blocking(move || intake::pin(&site, card, needs, visitor.name(), &visitor.caller)).await
    }

    /// The task that a call is about: the one named, else an attempt's own, else the agent's one claim.
    pub async fn subject(&self, visitor: &Visitor, id: Option<TaskId>) -> Result<TaskId, Problem> {
        if let Some(id) = id.or(visitor.task()) {
            return Ok(id);
        }
        match &self
            .claims(
                Some(visitor.repository()?.to_owned()),
                Some(visitor.name().into()),
            )
            .await?[..]
        {
            [only] => Ok(only.id),
            _ => Err(Problem::invalid("say which task, by its `id`")),
        }
    }
}
