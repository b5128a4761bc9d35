//! Which agents are there, and when each was last heard from. A heartbeat writes nothing to disk.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use proctor_kernel::board::{Actor, Card, Change, Stages, State};
use proctor_store::{Filter, Tables};
use tokio::sync::Notify;

use super::{Visitor, lock};
use crate::{Engine, Problem};

/// Leases are looked at this often at least. A claim with a shorter one asks for a look.
pub(super) const ROUND: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Presence {
    agents: Mutex<HashMap<(PathBuf, String), Agent>>,
    pub(super) short_lease: Notify,
}

#[derive(Debug, Default)]
struct Agent {
    heard: Timestamp,
    /// The process that started each of its bridges.
    connections: Vec<u32>,
}

impl Presence {
    fn with<T>(&self, visitor: &Visitor, change: impl FnOnce(&mut Agent) -> T) -> Option<T> {
        let key = (
            visitor
                .repository()
                .ok()
                .filter(|_| visitor.desk.is_none())?
                .to_owned(),
            visitor.name().to_owned(),
        );
        let mut agents = lock(&self.agents);
        let agent = agents.entry(key).or_default();
        agent.heard = Timestamp::now();
        Some(change(agent))
    }

    pub(super) fn heard(&self, repository: &Path, name: &str) -> Option<Timestamp> {
        lock(&self.agents)
            .get(&(repository.to_owned(), name.to_owned()))
            .map(|agent| agent.heard)
    }
}

impl Engine {
    /// Any call keeps an agent's claims alive.
    pub fn heartbeat(&self, visitor: &Visitor) {
        self.site.board.presence.with(visitor, |_| ());
        visitor.desk.iter().for_each(|desk| desk.meter.pulse.beat());
    }

    pub fn connect(&self, visitor: &Visitor, process: u32) {
        self.site
            .board
            .presence
            .with(visitor, |agent| agent.connections.push(process));
    }

    /// With an agent's last connection go its claims, unless it is the supervisor that is leaving.
    pub async fn disconnect(&self, visitor: &Visitor, process: u32) -> Result<(), Problem> {
        let is_gone = self.site.board.presence.with(visitor, |agent| {
            let own = agent.connections.iter().position(|other| *other == process);
            own.map(|own| agent.connections.remove(own));
            agent.connections.is_empty()
        });
        if is_gone != Some(true) || self.site.stopping.is_cancelled() {
            return Ok(());
        }
        let (repository, name) = (visitor.repository()?.to_owned(), visitor.name().to_owned());
        lock(&self.site.board.presence.agents).remove(&(repository.clone(), name.clone()));
        self.stall(self.claims(Some(repository), Some(name)).await?)
            .await
    }

    /// The agents whose bridges were started by the first of these processes that started any.
    pub fn agents_of(&self, processes: &[u32]) -> Vec<String> {
        let agents = lock(&self.site.board.presence.agents);
        let of = |process| {
            agents
                .iter()
                .filter(|(_, agent)| agent.connections.contains(process))
                .map(|((_, name), _)| name.clone())
                .collect::<Vec<_>>()
        };
        processes
            .iter()
            .map(of)
            .find(|names| !names.is_empty())
            .unwrap_or_default()
    }

    pub(super) async fn claims(
        &self,
        repository: Option<PathBuf>,
        owner: Option<String>,
    ) -> Result<Vec<Card>, Problem> {
        let filter = Filter {
            repository,
            owner,
            state: Some(State::Claimed),
            limit: u32::MAX,
            ..Filter::default()
        };
        Ok(self
            .site
            .store
            .find(filter)
            .await?
            .into_iter()
            .map(|(card, _)| card)
            .collect())
    }

    pub(super) async fn keep_leases(&self) {
        let presence = &self.site.board.presence;
        loop {
            let left = |card: &Card| {
                let heard = presence
                    .heard(&card.repository, card.owner.as_deref()?)
                    .unwrap_or_default();
                let silence = Timestamp::now().duration_since(heard.max(card.updated));
                Some(
                    card.lease?
                        .saturating_sub(silence.try_into().unwrap_or_default()),
                )
            };
            let claims = self.claims(None, None).await.unwrap_or_default();
            let (over, running): (Vec<_>, Vec<_>) = claims
                .into_iter()
                .partition(|card| left(card) == Some(Duration::ZERO));
            if let Err(problem) = self.stall(over).await {
                tracing::warn!("cannot end a lease: {problem}");
            }
            let next = running.iter().filter_map(left).fold(ROUND, Duration::min);
            let _ = tokio::time::timeout(next, presence.short_lease.notified()).await;
        }
    }

    /// A card that has changed since it was read is left alone.
    async fn stall(&self, cards: Vec<Card>) -> Result<(), Problem> {
        if cards.is_empty() {
            return Ok(());
        }
        let stall = move |tables: Tables<'_>| {
            let stages = Stages::default();
            for before in cards {
                if tables.card(before.id)?.as_ref() == Some(&before) {
                    let card = before.decide(
                        Change::Stall,
                        &Actor::Supervisor,
                        &tables.surroundings(before.id, &stages)?,
                    )?;
                    tables.save(
                        Some(&before),
                        card,
                        &Actor::Supervisor,
                        Change::Stall.describe(),
                    )?;
                }
            }
            Ok(())
        };
        Ok(self.site.store.write(stall).await?)
    }
}
