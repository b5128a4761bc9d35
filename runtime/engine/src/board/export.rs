//! All that the board has about each task, for files that can be imported again.

use std::sync::Arc;

use futures_util::Stream;
use proctor_kernel::board::{Card, Entry};
use proctor_store::{Artifact, Filter, Reading, Tables};

use super::Visitor;
use crate::{Engine, Problem};

const PAGE: u32 = 32;

#[derive(Debug, Clone, Default)]
pub struct Dossier {
    pub card: Card,
    pub comments: Vec<Entry>,
    /// Each name's versions are in order.
    pub artifacts: Vec<Artifact>,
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

fn dossier(tables: Tables<'_>, card: Card) -> proctor_store::Result<Dossier> {
    let (mut comments, mut artifacts) = (Vec::new(), Vec::new());
    let mut reading = Reading {
        task: Some(card.id),
        only_messages: true,
        limit: u32::MAX,
        ..Reading::default()
    };
    while let page @ [.., last] = &tables.entries(&reading)?[..] {
        reading.after = last.seq;
        comments.extend_from_slice(page);
    }
    for (name, newest) in tables.artifacts(card.id)? {
        for version in 1..=newest {
            artifacts.extend(tables.artifact(card.id, &name, Some(version))?);
        }
    }
    Ok(Dossier {
        card,
        comments,
        artifacts,
    })
}
