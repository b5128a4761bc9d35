//! All that the board has about each task, for files that can be imported again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::Stream;
use proctor_kernel::TaskId;
use proctor_kernel::board::{Card, Entry, TEAM};
use proctor_store::{Artifact, Filter, Reading, Tables};

use super::Visitor;
use crate::{Engine, Problem};

const PAGE: u32 = 32;

#[derive(Debug, Clone, Default)]
pub struct Dossier {
    pub card: Card,
    /// Those to the team, by time, and numbered from 1.
    pub comments: Vec<Entry>,
    /// Each name's versions are in order.
    pub artifacts: Vec<Artifact>,
    /// The key of each id that the card names, since ids differ from board to board.
    pub links: BTreeMap<TaskId, String>,
}

impl Engine {
    /// Every card of the user's repository, newest first, and then the deleted ones.
    pub fn export(
        self: Arc<Self>,
        user: &Visitor,
    ) -> Result<impl Stream<Item = Result<Dossier, Problem>> + use<>, Problem> {
        user.only_user()?;
        let all = Filter {
            repository: Some(user.repository()?.to_owned()),
            limit: PAGE,
            ..Filter::default()
        };
        Ok(async_stream::try_stream! {
            for is_deleted in [false, true] {
                let mut filter = Filter { is_deleted, ..all.clone() };
                loop {
                    let page = self.dossiers(filter.clone()).await?;
                    let Some(last) = page.last() else { break };
                    filter.after = Some((0, last.card.id));
                    for dossier in page {
                        yield dossier;
                    }
                }
            }
        })
    }

    async fn dossiers(&self, filter: Filter) -> proctor_store::Result<Vec<Dossier>> {
        let read = move |tables: Tables<'_>| {
            tables
                .find(&filter)?
                .into_iter()
                .map(|(card, _)| dossier(tables, card))
                .collect()
        };
        self.site.store.read(read).await
    }
}

fn dossier(tables: Tables<'_>, mut card: Card) -> proctor_store::Result<Dossier> {
    // While it waits, they may quote a question to the supervisor.
    card.reasons.retain(|_| card.state.has_ended());
    if card.is_deleted {
        let card = Card {
            id: card.id,
            key: card.key,
            updated: card.updated,
            is_deleted: true,
            ..Card::default()
        };
        return Ok(Dossier {
            card,
            ..Dossier::default()
        });
    }
    let mut comments = comments(tables, card.id)?;
    comments.sort_by(|a, b| (a.at, &a.from).cmp(&(b.at, &b.from)));
    let numbers: HashMap<_, _> = comments
        .iter()
        .map(|comment| comment.seq)
        .zip(1..)
        .collect();
    for comment in &mut comments {
        (comment.seq, comment.reply_to) = (
            numbers[&comment.seq],
            comment.reply_to.and_then(|seq| numbers.get(&seq).copied()),
        );
    }
    let mut links = BTreeMap::new();
    for &id in card.parent.iter().chain(&card.depends_on) {
        links.extend(tables.card(id)?.map(|other| (id, other.key)));
    }
    Ok(Dossier {
        artifacts: artifacts(tables, card.id)?,
        card,
        comments,
        links,
    })
}

pub(super) fn comments(tables: Tables<'_>, id: TaskId) -> proctor_store::Result<Vec<Entry>> {
    let (mut comments, mut reading) = (
        Vec::new(),
        Reading {
            task: Some(id),
            only_messages: true,
            limit: u32::MAX,
            ..Reading::default()
        },
    );
    while let page @ [.., last] = &tables.entries(&reading)?[..] {
        reading.after = last.seq;
        comments.extend(
            page.iter()
                .filter(|comment| comment.to.as_deref() == Some(TEAM))
                .cloned(),
        );
    }
    Ok(comments)
}

pub(super) fn artifacts(tables: Tables<'_>, id: TaskId) -> proctor_store::Result<Vec<Artifact>> {
    let versions = tables
        .artifacts(id)?
        .into_iter()
        .flat_map(|(name, newest)| (1..=newest).map(move |version| (name.clone(), version)));
    versions
        .filter_map(|(name, version)| tables.artifact(id, &name, Some(version)).transpose())
        .collect()
}
