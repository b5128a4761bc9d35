//! An agent ends its part in a task, or asks how its work stands. Code from an agent that a person
//! runs goes through the same gate as a worker's.

use std::sync::Arc;
use std::time::Duration;

use proctor_agents::Tool;
use proctor_kernel::board::{Card, Change, Denial, Kind, State};
use proctor_kernel::{Evidence, Program, Run, Spec, TaskId, Worker};
use proctor_sandbox::blocking;

use proctor_store::Tables;

use serde::Deserialize;

use super::Visitor;
use super::cards::apply;
use super::work::Ground;
use crate::session::Session;
use crate::{Engine, Problem, intake, object_id, oid};

/// MCP clients give up on a call after a minute.
const VERDICT_PATIENCE: Duration = Duration::from_secs(50);
/// How many of the tasks that were last done in a checkout its work may go on from.
const EARLIER_TASKS: u32 = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Done,
    Blocked,
    Release,
}

impl Engine {
    /// For code, the work is `patch` if there is one, and else all that is in the visitor's checkout.
    /// If the verdict takes long, the card is returned while it is still running.
    pub async fn finish(
        &self,
        visitor: &Visitor,
        id: TaskId,
        outcome: Outcome,
        summary: String,
        patch: Option<Vec<u8>>,
    ) -> Result<Card, Problem> {
        if let Some(desk) = &visitor.desk {
            self.claim(visitor, Some(id)).await?;
            self.site
                .store
                .write(move |tables| tables.withdraw_questions(id))
                .await?;
            desk.conclude(outcome, &summary).await;
            return Ok(self.card(visitor, id).await?.card);
        }
        let change = match outcome {
            Outcome::Done => Change::Finish(summary),
            Outcome::Blocked => Change::Block(summary),
            Outcome::Release => Change::Release(summary),
        };
        let (stages, owner) = (self.stages_of(visitor, id).await?, visitor.clone());
        let card = self
            .site
            .store
            .write(move |tables: Tables<'_>| {
                apply(tables, &owner, &owner.card(tables, id)?, change, &stages)
            })
            .await?;
        if (card.kind, outcome) != (Kind::Code, Outcome::Done) {
            return Ok(card);
        }
        let (spec, session) = self.submission(visitor, card, patch).await?;
        self.set_going(vec![(id, spec)], session).await?;
        let verdict = self.outlast(id, |state| matches!(state, State::Queued | State::Running));
        let _ = tokio::time::timeout(VERDICT_PATIENCE, verdict).await;
        Ok(self.card(visitor, id).await?.card)
    }

    /// Judges the work as it is now. Nothing is recorded, and nothing follows from it.
    pub async fn verify(
        &self,
        visitor: &Visitor,
        id: TaskId,
        patch: Option<Vec<u8>>,
    ) -> Result<Evidence, Problem> {
        let _busy = self.activity().begin();
        if let Some(desk) = &visitor.desk {
            self.claim(visitor, Some(id)).await?;
            desk.needs(Tool::Verify)?;
            return desk.rehearse(&self.task(id).await?.spec).await;
        }
        let card = self.card(visitor, id).await?.card;
        if !card.is_claimed_by(&visitor.actor) {
            return Err(Denial::refused(format!("task {id} is not yours; claim it first")).into());
        }
        let (spec, session) = self.submission(visitor, card, patch).await?;
        let Program::Submitted(commit) = &spec.workers[0].program else {
            unreachable!("it has just been submitted")
        };
        session
            .rehearse(&spec, (oid(&spec.base), oid(commit)), false)
            .await
    }

    async fn ground(&self, id: TaskId, pin: &Spec) -> Result<Ground, Problem> {
        let (prerequisites, mut subtasks) = (
            self.results_before(vec![id], false).await?,
            self.results_before(vec![id], true).await?,
        );
        subtasks.retain(|result| !prerequisites.contains(result));
        let checkout = pin.checkout.clone();
        let earlier = self
            .site
            .store
            .read(move |tables| tables.last_handed_in(&checkout, EARLIER_TASKS))
            .await?;
        let earlier = earlier
            .into_iter()
            .filter_map(|card| Some((oid(&card.pin?.base), (card.id, card.result?))))
            .collect();
        Ok(Ground {
            pinned: oid(&pin.base),
            prerequisites,
            subtasks,
            earlier,
        })
    }

    /// The pinned spec, with the work as one commit on its base.
    async fn submission(
        &self,
        visitor: &Visitor,
        card: Card,
        patch: Option<Vec<u8>>,
    ) -> Result<(Spec, Arc<Session>), Problem> {
        let pin = card.pin.clone().ok_or(Denial::refused(format!(
            "task {} is a note, which has no checks",
            card.id
        )))?;
        let place = visitor.place.clone()?;
        if place.repository != card.repository {
            return Err(
                Denial::refused(format!("task {} belongs to another repository", card.id)).into(),
            );
        }
        if patch.is_none() && place.checkout != pin.checkout {
            let problem = Problem::refused(format!(
                "task {} was claimed in {}",
                card.id,
                pin.checkout.display()
            ));
            return Err(problem.hint("hand it in from there, or release it and claim it here"));
        }
        let ground = self.ground(card.id, &pin).await?;
        let spec = Spec {
            goal: card.goal(),
            owns: intake::globs("owns", &card.owns)?,
            run: Run {
                first: card.id,
                ..pin.run
            },

            ..*pin
        };
        let session =
            Session::reopen(&self.site, vec![spec.clone()], visitor.caller.env.clone()).await?;
        let shared = session.clone();
        let (base, commit) = blocking(move || {
            ground.take_work(&shared.repo, patch, shared.site.depot.scratch_dir()?.path())
        })
        .await?;
        let worker = Worker {
            name: card.owner.unwrap_or_default(),
            program: Program::Submitted(object_id(&commit)),
            model: None,
            subscription: false,
        };
        Ok((
            Spec {
                workers: vec![worker],
                crew: None,
                role: proctor_kernel::IMPLEMENTER.into(),
                base: object_id(&base),
                ..spec
            },
            session,
        ))
    }
}
