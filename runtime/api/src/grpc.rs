//! `proctor.v1.SupervisorService`.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use proctor_engine::{Engine, Landed, Since, Sweep, Update};
use proctor_proto::v1::supervisor_service_server::{SupervisorService, SupervisorServiceServer};
use proctor_proto::v1::{self, follow_response, land_response};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{UnboundedReceiverStream, UnixListenerStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::convert::{self, status};
use crate::socket::Connection;

const DIFF_PIECE: usize = 1 << 20;
const LISTED_PATHS: usize = 100;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Serves until `close` completes and the calls under way have ended. A client's request to stop
/// cancels `stop`.
pub async fn serve(
    engine: Arc<Engine>,
    listener: UnixListener,
    stop: CancellationToken,
    close: impl Future<Output = ()>,
) -> Result<(), tonic::transport::Error> {
    let activity = engine.activity().clone();
    let connections = UnixListenerStream::new(listener).map_ok(move |stream| Connection {
        stream,
        _busy: activity.begin(),
    });
    let service = SupervisorServiceServer::new(Service { engine, stop });
    tonic::transport::Server::builder()
        .serve_with_incoming_shutdown(service, connections, close)
        .await
}

struct Service {
    engine: Arc<Engine>,
    stop: CancellationToken,
}

fn task(
    result: Result<proctor_kernel::Task, proctor_engine::Problem>,
) -> Result<Option<v1::Task>, Status> {
    result.map(convert::task).map(Some).map_err(status)
}

fn tasks(
    result: Result<Vec<proctor_kernel::Task>, proctor_engine::Problem>,
) -> Result<Vec<v1::Task>, Status> {
    Ok(result
        .map_err(status)?
        .into_iter()
        .map(convert::task)
        .collect())
}

#[tonic::async_trait]
impl SupervisorService for Service {
    type ListTasksStream = Replies<v1::ListTasksResponse>;
    type FollowStream = Replies<v1::FollowResponse>;
    type DiffStream = Replies<v1::DiffResponse>;
    type LandStream = Replies<v1::LandResponse>;

    async fn ping(&self, _: Request<v1::PingRequest>) -> Reply<v1::PingResponse> {
        Ok(v1::PingResponse {
            version: proctor_proto::VERSION.into(),
            pid: std::process::id(),
            is_stopping: self.stop.is_cancelled(),
        }
        .into())
    }

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let mut request = request.into_inner();
        let caller = convert::caller(request.caller.take())?;
        let submitted = self.engine.submit(convert::request(request), caller);
        Ok(v1::SubmitResponse {
            tasks: tasks(submitted.await)?,
        }
        .into())
    }

    async fn resume_interrupted(
        &self,
        request: Request<v1::ResumeInterruptedRequest>,
    ) -> Reply<v1::ResumeInterruptedResponse> {
        let v1::ResumeInterruptedRequest { caller, ids } = request.into_inner();
        let ids = ids
            .iter()
            .map(|id| convert::id(id))
            .collect::<Result<Vec<_>, _>>()?;
        self.engine
            .resume_interrupted(&ids, convert::caller(caller)?)
            .await
            .map_err(status)?;
        Ok(v1::ResumeInterruptedResponse {}.into())
    }

    async fn approve(&self, request: Request<v1::ApproveRequest>) -> Reply<v1::ApproveResponse> {
        let v1::ApproveRequest {
            caller,
            id,
            commit,
            as_known,
        } = request.into_inner();
        let approved = self.engine.approve(
            convert::id(&id)?,
            commit,
            as_known,
            convert::caller(caller)?,
        );
        Ok(v1::ApproveResponse {
            tasks: tasks(approved.await)?,
        }
        .into())
    }

    async fn reject(&self, request: Request<v1::RejectRequest>) -> Reply<v1::RejectResponse> {
        let v1::RejectRequest { caller, id, note } = request.into_inner();
        Ok(v1::RejectResponse {
            tasks: tasks(
                self.engine
                    .reject(convert::id(&id)?, note, convert::caller(caller)?)
                    .await,
            )?,
        }
        .into())
    }

    async fn update_known_failures(
        &self,
        request: Request<v1::UpdateKnownFailuresRequest>,
    ) -> Reply<v1::UpdateKnownFailuresResponse> {
        let v1::UpdateKnownFailuresRequest {
            caller,
            add_from,
            forget,
        } = request.into_inner();
        let known = self.engine.known_failures(
            add_from.as_deref().map(convert::id).transpose()?,
            forget,
            convert::caller(caller)?,
        );
        Ok(v1::UpdateKnownFailuresResponse {
            tests: Vec::from_iter(known.await.map_err(status)?),
        }
        .into())
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Reply<v1::ResumeResponse> {
        let v1::ResumeRequest { caller, id, budget } = request.into_inner();
        let resumed = self.engine.resume(
            convert::id(&id)?,
            convert::budget(budget),
            convert::caller(caller)?,
        );
        Ok(v1::ResumeResponse {
            tasks: tasks(resumed.await)?,
        }
        .into())
    }

    async fn cancel(&self, request: Request<v1::CancelRequest>) -> Reply<v1::CancelResponse> {
        Ok(v1::CancelResponse {
            tasks: tasks(
                self.engine
                    .cancel(convert::id(&request.get_ref().id)?)
                    .await,
            )?,
        }
        .into())
    }

    async fn get_task(&self, request: Request<v1::GetTaskRequest>) -> Reply<v1::GetTaskResponse> {
        Ok(v1::GetTaskResponse {
            task: task(self.engine.task(convert::id(&request.get_ref().id)?).await)?,
        }
        .into())
    }

    async fn list_tasks(
        &self,
        request: Request<v1::ListTasksRequest>,
    ) -> Reply<Self::ListTasksStream> {
        let v1::ListTasksRequest { caller, limit } = request.into_inner();
        let caller = caller
            .map(|caller| convert::caller(Some(caller)))
            .transpose()?;
        let ids = self
            .engine
            .list(caller, limit.unwrap_or(u32::MAX))
            .await
            .map_err(status)?;
        let engine = self.engine.clone();
        let read = move |id| {
            let engine = engine.clone();
            async move {
                Ok(v1::ListTasksResponse {
                    task: task(engine.task(id).await)?,
                })
            }
        };
        Ok(stream::iter(ids).then(read).boxed().into())
    }

    async fn follow(&self, request: Request<v1::FollowRequest>) -> Reply<Self::FollowStream> {
        let v1::FollowRequest {
            id,
            from_start,
            wait,
        } = request.into_inner();
        let since = if from_start { Since::Start } else { Since::Now };
        let updates = self
            .engine
            .follow(convert::id(&id)?, since, wait)
            .await
            .map_err(status)?;
        let updates = updates.map_err(status).map_ok(|update| match update {
            Update::Task(task) => follow_response::Update::Task(convert::task(*task).into()),
            Update::Entries(entries) => {
                follow_response::Update::Entries(follow_response::Entries {
                    entries: entries.into_iter().map(convert::entry).collect(),
                })
            }
        });
        Ok(updates
            .map_ok(|update| v1::FollowResponse {
                update: Some(update),
            })
            .boxed()
            .into())
    }

    async fn diff(&self, request: Request<v1::DiffRequest>) -> Reply<Self::DiffStream> {
        let v1::DiffRequest {
            caller,
            id,
            attempt,
        } = request.into_inner();
        let patch = self
            .engine
            .diff(convert::id(&id)?, attempt, convert::caller(caller)?)
            .await
            .map_err(status)?;
        let pieces: Vec<_> = patch
            .chunks(DIFF_PIECE)
            .map(|piece| Ok(v1::DiffResponse { data: piece.into() }))
            .collect();
        Ok(stream::iter(pieces).boxed().into())
    }

    /// Landing runs as a task of its own, so that a client who hangs up cannot cut it short
    /// between moving the branch and recording that.
    async fn land(&self, request: Request<v1::LandRequest>) -> Reply<Self::LandStream> {
        let v1::LandRequest { caller, id } = request.into_inner();
        let (id, caller, engine) = (
            convert::id(&id)?,
            convert::caller(caller)?,
            self.engine.clone(),
        );
        let (updates, received) = mpsc::unbounded_channel();
        let stop = self.stop.child_token();
        let on_hang_up = stop.clone().drop_guard();
        tokio::spawn(async move {
            let entries = updates.clone();
            let progress = move |entry| {
                drop(entries.send(Ok(land_response::Update::Entry(convert::entry(entry)))))
            };
            let landed = engine.land(id, caller, &stop, progress).await.map(
                |Landed {
                     task,
                     onto,
                     was_there_already,
                 }| {
                    land_response::Update::Landed(
                        land_response::Landed {
                            task: Some(convert::task(task)),
                            onto,
                            was_there_already,
                        }
                        .into(),
                    )
                },
            );
            drop(updates.send(landed.map_err(status)));
        });
        let respond = move |update| {
            let _held = &on_hang_up;
            v1::LandResponse {
                update: Some(update),
            }
        };
        Ok(UnboundedReceiverStream::new(received)
            .map_ok(respond)
            .boxed()
            .into())
    }

    async fn list_uncommitted(
        &self,
        request: Request<v1::ListUncommittedRequest>,
    ) -> Reply<v1::ListUncommittedResponse> {
        let paths = self
            .engine
            .uncommitted(convert::caller(request.into_inner().caller)?)
            .await
            .map_err(status)?;
        Ok(v1::ListUncommittedResponse {
            count: paths.len() as u64,
            paths: paths.into_iter().take(LISTED_PATHS).collect(),
        }
        .into())
    }

    async fn get_spend(
        &self,
        request: Request<v1::GetSpendRequest>,
    ) -> Reply<v1::GetSpendResponse> {
        let v1::GetSpendRequest {
            caller,
            everywhere,
            days,
        } = request.into_inner();
        let spending = self
            .engine
            .spending(convert::caller(caller)?, everywhere, days)
            .await;
        Ok(convert::spending(spending.map_err(status)?).into())
    }

    async fn collect(&self, request: Request<v1::CollectRequest>) -> Reply<v1::CollectResponse> {
        let v1::CollectRequest {
            caller,
            older_than_ms,
            unlanded,
            dry_run,
        } = request.into_inner();
        let sweep = Sweep {
            older_than: older_than_ms.map(std::time::Duration::from_millis),
            unlanded,
            is_dry: dry_run,
        };
        Ok(convert::collected(
            self.engine
                .collect(sweep, convert::caller(caller)?)
                .await
                .map_err(status)?,
        )
        .into())
    }

    async fn diagnose(&self, request: Request<v1::DiagnoseRequest>) -> Reply<v1::DiagnoseResponse> {
        let findings = self
            .engine
            .diagnose(convert::caller(request.into_inner().caller)?)
            .await;
        Ok(v1::DiagnoseResponse {
            findings: findings.into_iter().map(convert::finding).collect(),
        }
        .into())
    }

    async fn stop(&self, _: Request<v1::StopRequest>) -> Reply<v1::StopResponse> {
        self.stop.cancel();
        Ok(v1::StopResponse {}.into())
    }
}
