//! `proctor.v1.BoardService`.

use futures_util::{StreamExt, TryStreamExt, stream};
use proctor_engine::{Message, Problem};
use proctor_kernel::board::{self, Card, Change, Edit};
use proctor_proto::v1::board_service_server::BoardService;
use proctor_proto::v1::{self, Action};
use proctor_store::Filter;
use serde::Deserialize;
use tonic::{Request, Status};

use super::{Replies, Reply, Service};
use crate::convert::{self, optional_id, status};

const PAGE: u32 = 50;
const PAGE_LIMIT: u32 = 1000;

fn named<'a, T: Deserialize<'a>>(name: &'a str) -> Result<T, Status> {
    board::parse(name).map_err(|denial| status(denial.into()))
}

impl Service {
    /// As it stands after a change.
    async fn changed(&self, result: Result<Card, Problem>) -> Result<Option<v1::Card>, Status> {
        let card = result.map_err(status)?;
        let is_ready = self.engine.is_ready(card.id).await.map_err(status)?;
        Ok(Some(convert::listed((card, is_ready))))
    }
}

#[tonic::async_trait]
impl BoardService for Service {
    type WatchStream = Replies<v1::WatchResponse>;
    type ExportStream = Replies<v1::ExportResponse>;

    async fn create_card(
        &self,
        request: Request<v1::CreateCardRequest>,
    ) -> Reply<v1::CreateCardResponse> {
        let v1::CreateCardRequest { caller, card } = request.into_inner();
        let kind = card
            .as_ref()
            .filter(|card| !card.kind.is_empty())
            .map(|card| named(&card.kind))
            .transpose()?;
        let edit = convert::edit(card, &[]).map_err(status)?;
        let created = self
            .engine
            .create_card(&self.user(caller).await?, kind.unwrap_or_default(), edit)
            .await;
        Ok(v1::CreateCardResponse {
            card: self.changed(created).await?,
        }
        .into())
    }

    async fn get_card(&self, request: Request<v1::GetCardRequest>) -> Reply<v1::GetCardResponse> {
        let v1::GetCardRequest { caller, id } = request.into_inner();
        let details = self
            .engine
            .card(&self.user(caller).await?, convert::id(&id)?)
            .await
            .map_err(status)?;
        Ok(v1::GetCardResponse {
            details: Some(convert::details(details)),
        }
        .into())
    }

    async fn list_cards(
        &self,
        request: Request<v1::ListCardsRequest>,
    ) -> Reply<v1::ListCardsResponse> {
        let request = request.into_inner();
        let limit = if request.page_size == 0 {
            PAGE
        } else {
            request.page_size.min(PAGE_LIMIT)
        };
        let filter = Filter {
            repository: None,
            query: request.query,
            is_unfinished: false,
            state: request
                .state
                .as_deref()
                .filter(|state| *state != "ready")
                .map(named)
                .transpose()?,
            label: request.label,
            owner: request.owner,
            parent: optional_id(request.parent)?,
            is_ready: request.ready || request.state.as_deref() == Some("ready"),
            is_deleted: request.deleted,
            after: convert::page_end(&request.page_token).map_err(status)?,
            limit,
        };
        let cards = self
            .engine
            .find_cards(
                &self.user(request.caller).await?,
                filter,
                request.everywhere,
            )
            .await
            .map_err(status)?;
        Ok(v1::ListCardsResponse {
            next_page_token: cards
                .get(limit as usize - 1)
                .map(|(last, _)| convert::page_token(last))
                .unwrap_or_default(),
            cards: cards.into_iter().map(convert::listed).collect(),
        }
        .into())
    }

    async fn update_card(
        &self,
        request: Request<v1::UpdateCardRequest>,
    ) -> Reply<v1::UpdateCardResponse> {
        let v1::UpdateCardRequest {
            caller,
            id,
            version,
            card,
            clear,
            reason,
        } = request.into_inner();
        let edit = Edit {
            reason,
            ..convert::edit(card, &clear).map_err(status)?
        };
        let updated = self
            .engine
            .change_card(
                &self.user(caller).await?,
                convert::id(&id)?,
                Change::Edit(version, edit.into()),
            )
            .await;
        Ok(v1::UpdateCardResponse {
            card: self.changed(updated).await?,
        }
        .into())
    }

    async fn change_card(
        &self,
        request: Request<v1::ChangeCardRequest>,
    ) -> Reply<v1::ChangeCardResponse> {
        let request = request.into_inner();
        let (action, id, user) = (
            request.action(),
            convert::id(&request.id)?,
            self.user(request.caller).await?,
        );
        let change = match action {
            Action::Unspecified => return Err(Status::invalid_argument("choose an `action`")),
            Action::Purge => {
                self.engine.purge_card(&user, id).await.map_err(status)?;
                return Ok(v1::ChangeCardResponse::default().into());
            }
            Action::Delete => Change::Delete(None),
            Action::Restore => Change::Restore,
            Action::Reopen => Change::Reopen,
        };
        Ok(v1::ChangeCardResponse {
            card: self
                .changed(self.engine.change_card(&user, id, change).await)
                .await?,
        }
        .into())
    }

    async fn claim_card(
        &self,
        request: Request<v1::ClaimCardRequest>,
    ) -> Reply<v1::ClaimCardResponse> {
        let v1::ClaimCardRequest { caller, id } = request.into_inner();
        let claimed = self
            .engine
            .claim(&self.user(caller).await?, optional_id(id)?)
            .await;
        Ok(v1::ClaimCardResponse {
            card: self.changed(claimed).await?,
        }
        .into())
    }

    async fn finish_card(
        &self,
        request: Request<v1::FinishCardRequest>,
    ) -> Reply<v1::FinishCardResponse> {
        let v1::FinishCardRequest {
            caller,
            id,
            outcome,
            summary,
        } = request.into_inner();
        let outcome = outcome
            .as_deref()
            .map(named)
            .transpose()?
            .unwrap_or_default();
        let finished = self
            .engine
            .finish(
                &self.user(caller).await?,
                convert::id(&id)?,
                outcome,
                summary,
                None,
            )
            .await;
        Ok(v1::FinishCardResponse {
            card: self.changed(finished).await?,
        }
        .into())
    }

    async fn verify_card(
        &self,
        request: Request<v1::VerifyCardRequest>,
    ) -> Reply<v1::VerifyCardResponse> {
        let v1::VerifyCardRequest { caller, id } = request.into_inner();
        let evidence = self
            .engine
            .verify(&self.user(caller).await?, convert::id(&id)?, None)
            .await
            .map_err(status)?;
        Ok(convert::findings(evidence).into())
    }

    async fn post(&self, request: Request<v1::PostRequest>) -> Reply<v1::PostResponse> {
        let v1::PostRequest {
            caller,
            kind,
            body,
            to,
            task,
            reply_to,
        } = request.into_inner();
        let message = Message {
            kind: kind.as_deref().map(named).transpose()?.unwrap_or_default(),
            body,
            to,
            task: optional_id(task)?,
            reply_to,
            ..Message::default()
        };
        let posted = self
            .engine
            .post(&self.user(caller).await?, message)
            .await
            .map_err(status)?;
        Ok(v1::PostResponse { seq: posted.seq }.into())
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let v1::WatchRequest {
            caller,
            everywhere,
            task,
            after,
            stop_at_end,
        } = request.into_inner();
        let entries = self
            .engine
            .clone()
            .watch(
                &self.user(caller).await?,
                after,
                optional_id(task)?,
                everywhere,
                !stop_at_end,
            )
            .await
            .map_err(status)?;
        let events = entries.map_err(status).map_ok(|entry| v1::WatchResponse {
            event: Some(convert::event(entry)),
        });
        let stop = self.stop.clone();
        let farewell = stream::iter([()]).filter_map(move |()| {
            std::future::ready(
                stop.is_cancelled()
                    .then(|| Err(Status::unavailable("the supervisor is stopping"))),
            )
        });
        Ok(events
            .take_until(self.stop.clone().cancelled_owned())
            .chain(farewell)
            .boxed()
            .into())
    }

    async fn list_questions(
        &self,
        request: Request<v1::ListQuestionsRequest>,
    ) -> Reply<v1::ListQuestionsResponse> {
        let v1::ListQuestionsRequest { caller, everywhere } = request.into_inner();
        let questions = self
            .engine
            .questions(&self.user(caller).await?, everywhere)
            .await
            .map_err(status)?;
        Ok(v1::ListQuestionsResponse {
            questions: questions.into_iter().map(convert::question).collect(),
        }
        .into())
    }

    async fn put_artifact(
        &self,
        request: Request<v1::PutArtifactRequest>,
    ) -> Reply<v1::PutArtifactResponse> {
        let v1::PutArtifactRequest {
            caller,
            id,
            name,
            content,
        } = request.into_inner();
        let version = self
            .engine
            .put_artifact(&self.user(caller).await?, convert::id(&id)?, name, content)
            .await
            .map_err(status)?;
        Ok(v1::PutArtifactResponse { version }.into())
    }

    async fn get_artifact(
        &self,
        request: Request<v1::GetArtifactRequest>,
    ) -> Reply<v1::GetArtifactResponse> {
        let v1::GetArtifactRequest {
            caller,
            id,
            name,
            version,
        } = request.into_inner();
        let artifact = self
            .engine
            .artifact(&self.user(caller).await?, convert::id(&id)?, name, version)
            .await
            .map_err(status)?;
        Ok(v1::GetArtifactResponse {
            artifact: Some(convert::artifact(artifact)),
        }
        .into())
    }

    async fn export(&self, request: Request<v1::ExportRequest>) -> Reply<Self::ExportStream> {
        let dossiers = self
            .engine
            .clone()
            .export(&self.user(request.into_inner().caller).await?)
            .map_err(status)?;
        Ok(dossiers
            .map_err(status)
            .map_ok(|dossier| v1::ExportResponse {
                dossier: Some(convert::dossier(dossier)),
            })
            .boxed()
            .into())
    }

    async fn import_issues(
        &self,
        request: Request<v1::ImportIssuesRequest>,
    ) -> Reply<v1::ImportIssuesResponse> {
        let v1::ImportIssuesRequest { caller, labels } = request.into_inner();
        let cards = self
            .engine
            .import_issues(&self.user(caller).await?, None, &labels)
            .await
            .map_err(status)?;
        let (new, known): (Vec<_>, Vec<_>) = cards.into_iter().partition(|(_, is_new)| *is_new);
        Ok(v1::ImportIssuesResponse {
            cards: new
                .into_iter()
                .map(|(card, _)| convert::card(card))
                .collect(),
            known: known.len() as u64,
        }
        .into())
    }

    async fn import(&self, request: Request<v1::ImportRequest>) -> Reply<v1::ImportResponse> {
        let v1::ImportRequest {
            caller,
            files,
            force,
        } = request.into_inner();
        let imports = files
            .into_iter()
            .map(convert::import)
            .collect::<Result<_, _>>()
            .map_err(status)?;
        let results = self
            .engine
            .import(&self.user(caller).await?, imports, force)
            .await
            .map_err(status)?;
        let results = results
            .into_iter()
            .map(|own| v1::import_response::Imported {
                id: own.id.map(|id| id.to_string()).unwrap_or_default(),
                outcome: own.outcome.into(),
                remark: own.remark,
            });
        Ok(v1::ImportResponse {
            results: results.collect(),
        }
        .into())
    }
}
