//! The actor of one attempt. It carries out one step at a time and reports how it went.
//!
//! A step runs as a task of its own, so that the actor can always hear `Stop`. If the step panics,
//! the actor fails, and the supervisor ends this attempt alone.

mod implement;
mod save;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use proctor_kernel::{Code, Command, Reason, Report, Step, Task};
use proctor_sandbox::blocking;
use proctor_sandbox::workspace::Snapshot;
use proctor_store::{Kind, Transcript};
use proctor_verifier::{Candidate, Verdict, VerifiedPatch};
use ractor::{Actor, ActorProcessingErr, ActorRef};
pub(crate) use save::{discard_workspace, parse_workspace_name};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::session::{Session, Site};
use crate::{oid, supervisor};

pub(crate) struct Attempt;

pub(crate) enum Message {
    Begin(Order, Box<Context>),
    Stop,
    Ended(Box<(Context, Ending)>),
    Panicked(String),
}

pub(crate) enum Order {
    Perform(Step, Arc<Session>),
    /// Save whatever an actor that is gone has left behind.
    Rescue(Option<Arc<Session>>),
}

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) site: Arc<Site>,
    pub(crate) task: Task,
    pub(crate) transcript: Arc<Transcript>,
    pub(crate) supervisor: ActorRef<supervisor::Message>,
}

type Ending = Result<(Report, Option<VerifiedPatch>), Reason>;

#[derive(Default)]
pub(crate) struct State {
    stop: CancellationToken,
    /// Dropping it ends the step's sandbox, even if the actor is killed.
    step: Option<AbortOnDropHandle<()>>,
    verified: Option<VerifiedPatch>,
}

impl Actor for Attempt {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<State, ActorProcessingErr> {
        Ok(State::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Begin(order, context) => {
                let span = tracing::info_span!("attempt", task = %context.task.id, number = context.task.attempt_number());
                let (stop, verified) = (state.stop.clone(), state.verified.take());
                let step = async move {
                    let ending = AssertUnwindSafe(context.obey(order, verified, &stop))
                        .catch_unwind()
                        .await;
                    let _ = myself.cast(match ending {
                        Ok(ending) => Message::Ended(Box::new((*context, ending))),
                        Err(panic) => Message::Panicked(
                            panic
                                .downcast_ref::<String>()
                                .cloned()
                                .unwrap_or("a step panicked".into()),
                        ),
                    });
                };
                state.step = Some(AbortOnDropHandle::new(tokio::spawn(step.instrument(span))));
            }
            Message::Stop => state.stop.cancel(),
            Message::Ended(ended) => {
                let (context, ending) = *ended;
                let (report, verified) =
                    ending.unwrap_or_else(|reason| (Report::Aborted(reason), None));
                state.verified = verified;
                context.report(report);
            }
            Message::Panicked(message) => return Err(message.into()),
        }
        Ok(())
    }
}

impl Context {
    async fn obey(
        &self,
        order: Order,
        verified: Option<VerifiedPatch>,
        stop: &CancellationToken,
    ) -> Ending {
        let report = match order {
            Order::Perform(Step::Implement, session) => self.implement(&session, stop).await?,
            Order::Perform(Step::Verify, session) => {
                let Verdict { evidence, verified } = self.verify(&session, stop).await?;
                return Ok((Report::Verified(evidence), verified));
            }
            Order::Perform(Step::Integrate, session) => {
                self.integrate(
                    session,
                    verified.expect("only a verified patch is integrated"),
                )
                .await?
            }
            Order::Rescue(session) => self.rescue(session).await?,
        };
        Ok((report, None))
    }

    #[tracing::instrument(skip_all)]
    async fn verify(&self, session: &Session, stop: &CancellationToken) -> Result<Verdict, Reason> {
        let spec = &self.task.spec;
        let candidate = Candidate {
            commit: oid(&self
                .task
                .patch()
                .expect("only a saved patch is verified")
                .commit),
            base: spec.base.clone(),
            command: spec.checks.command(),
            time_limit: spec.limits.timeout,
        };
        let snapshot = self.snapshot(session, stop).await?;
        self.say(&format!(
            "verifying in a fresh sandbox: {}",
            candidate.command
        ));
        let on_line = |line: &str| self.transcript.append(Kind::Check, line);
        let verdict =
            proctor_verifier::verify(self.site.depot.clone(), snapshot, candidate, stop, on_line)
                .await;
        verdict.map_err(environment_error)?.ok_or_else(stopped)
    }

    #[tracing::instrument(skip_all)]
    async fn integrate(
        &self,
        session: Arc<Session>,
        patch: VerifiedPatch,
    ) -> Result<Report, Reason> {
        let wanted = format!("refs/heads/{}", self.task.branch_name());
        let created =
            blocking(move || session.project.repo.create_ref(&wanted, patch.commit())).await;
        Ok(Report::Integrated {
            branch: created
                .map_err(environment_error)?
                .replacen("refs/heads/", "", 1),
        })
    }

    async fn snapshot(
        &self,
        session: &Session,
        stop: &CancellationToken,
    ) -> Result<Arc<Snapshot>, Reason> {
        let (base, cold) = (oid(&self.task.spec.base), self.task.spec.cold);
        let say = |kind, text: &str| self.transcript.append(kind, text);
        session
            .snapshot
            .get_or_try_init(|| self.site.snapshot(&session.project, &base, cold, stop, say))
            .await
            .cloned()
    }

    fn say(&self, text: &str) {
        self.transcript.append(Kind::Stage, text);
    }

    fn report(&self, report: Report) {
        self.tell(Command::Report(self.task.attempt_number(), report));
    }

    fn tell(&self, command: Command) {
        // If the supervisor is gone, this actor is about to be too.
        let _ = self.supervisor.cast(supervisor::Message::Decide(
            self.task.id,
            command.into(),
            None,
            None,
        ));
    }
}

fn environment_error(error: impl ToString) -> Reason {
    Reason::new(Code::EnvironmentError, error.to_string())
}

/// The kernel knows why it asked for the stop, and puts that reason in place of this one.
fn stopped() -> Reason {
    Reason::new(Code::Interrupted, "the attempt was stopped")
}
