//! The actor through which every change to a task passes: decide, commit, then act.
//!
//! It waits for nothing but the database. Whatever takes time happens in a linked
//! [attempt](crate::attempt), which reports back by message.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use proctor_kernel::{
    Code, Command, Decision, Effect, Event, Phase, Reason, Spec, Step, Task, TaskId,
};
use proctor_store::{Kind, Store, Transcript, Transcripts};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};

use crate::attempt::{self, Attempt, Context, Order};
use crate::session::{Session, Site};
use crate::{Activity, Busy, Problem, ProblemKind};

type Reply = RpcReplyPort<Result<Task, Problem>>;

pub(crate) struct Supervisor {
    pub(crate) site: Arc<Site>,
    pub(crate) store: Store,
    pub(crate) transcripts: Arc<Transcripts>,
    /// Running tasks count in each of these.
    pub(crate) activities: [Activity; 2],
}

pub(crate) enum Message {
    Create(Box<Spec>, Arc<Session>, Reply),
    /// A session must come with any command that sets a task running.
    Decide(TaskId, Box<Command>, Option<Arc<Session>>, Option<Reply>),
    /// Interrupt every task, and start no more.
    Drain(RpcReplyPort<()>),
}

pub(crate) struct State {
    last_id: TaskId,
    running: HashMap<TaskId, Running>,
    is_draining: bool,
}

struct Running {
    task: Task,
    /// Absent for a task found running after a crash, which is only brought to rest.
    session: Option<Arc<Session>>,
    transcript: Arc<Transcript>,
    attempt: Option<ActorRef<attempt::Message>>,
    _busy: [Busy; 2],
}

pub(crate) fn interruption() -> Command {
    Command::Halt(Reason::new(Code::Interrupted, "the supervisor stopped"))
}

impl Actor for Supervisor {
    type Msg = Message;
    type State = State;
    type Arguments = TaskId;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        last_id: TaskId,
    ) -> Result<State, ActorProcessingErr> {
        Ok(State {
            last_id,
            running: HashMap::new(),
            is_draining: false,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (decision, session, reply) = match message {
            Message::Create(spec, session, reply) => {
                state.last_id.0 += 1;
                (
                    Ok(Task::create(state.last_id, *spec, Timestamp::now())),
                    Some(session),
                    Some(reply),
                )
            }
            Message::Decide(id, command, session, reply) => {
                (self.decide(id, *command, state).await, session, reply)
            }
            Message::Drain(reply) => {
                state.is_draining = true;
                for &id in state.running.keys() {
                    myself.cast(Message::Decide(id, interruption().into(), None, None))?;
                }
                let _ = reply.send(());
                return Ok(());
            }
        };
        let (result, is_fatal) = match decision {
            Ok(_) if state.is_draining && session.is_some() => (
                Err(Problem::refused("the supervisor is stopping").hint("try again")),
                false,
            ),
            Ok(decision) => {
                let result = self.carry_out(&myself, decision, session, state).await;
                let is_fatal = result.is_err();
                (result, is_fatal)
            }
            Err(refusal) => (Err(refusal), false),
        };
        if let Some(reply) = reply {
            let _ = reply.send(result.clone());
        }
        // Nothing may run unrecorded. Failing here ends every worker, and the next start saves
        // their work, just as after a crash.
        match result {
            Err(problem) if is_fatal => {
                tracing::error!("{problem}");
                Err(problem.into())
            }
            _ => Ok(()),
        }
    }

    /// The default would stop the supervisor whenever a child ends.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let SupervisionEvent::ActorFailed(child, error) = event else {
            return Ok(());
        };
        let is_parent = |running: &&mut Running| {
            running
                .attempt
                .as_ref()
                .is_some_and(|attempt| attempt.get_id() == child.get_id())
        };
        if let Some(running) = state.running.values_mut().find(is_parent) {
            running.attempt = None;
            let halt = Command::Halt(Reason::new(
                Code::InternalError,
                format!("Proctor itself failed: {error}"),
            ));
            myself.cast(Message::Decide(running.task.id, halt.into(), None, None))?;
        }
        Ok(())
    }
}

impl Supervisor {
    async fn decide(
        &self,
        id: TaskId,
        command: Command,
        state: &State,
    ) -> Result<Decision, Problem> {
        let now = Timestamp::now();
        Ok(match state.running.get(&id) {
            Some(running) => running.task.decide(command, now)?,
            None => stored(&self.store, id).await?.decide(command, now)?,
        })
    }

    async fn carry_out(
        &self,
        myself: &ActorRef<Message>,
        decision: Decision,
        session: Option<Arc<Session>>,
        state: &mut State,
    ) -> Result<Task, Problem> {
        let id = decision.task.id;
        let mut running = match state.running.remove(&id) {
            Some(running) => running,
            None => Running {
                task: decision.task.clone(),
                session,
                transcript: self.transcripts.of(id)?,
                attempt: None,
                _busy: self.activities.each_ref().map(Activity::begin),
            },
        };
        // Told first, so that a follower who sees the task at rest has heard everything.
        for line in decision
            .events
            .iter()
            .filter_map(|event| narrate(&running.task, event))
        {
            running.transcript.append(Kind::Stage, &line);
        }
        self.store.commit(&decision).await?;
        running.transcript.announce_revision();

        let Decision {
            task,
            events,
            effect,
            ..
        } = decision;
        if events
            .iter()
            .any(|event| matches!(event, Event::WorkSaved { patch: Some(_), .. }))
        {
            attempt::discard_workspace(&self.site.depot, id, running.task.attempt_number());
        }
        if !task.is_running() || effect == Some(Effect::Start(Step::Implement)) {
            running.attempt.take().inspect(|attempt| attempt.stop(None));
        }
        running.task = task.clone();
        if let Some(effect) = effect {
            self.order(myself, &mut running, effect).await?;
        }
        if task.is_running() {
            state.running.insert(id, running);
        }
        Ok(task)
    }

    async fn order(
        &self,
        myself: &ActorRef<Message>,
        running: &mut Running,
        effect: Effect,
    ) -> Result<(), Problem> {
        let order = match (effect, &running.attempt, running.session.clone()) {
            (Effect::Start(step), _, Some(session)) => Order::Perform(step, session),
            (Effect::Stop, Some(attempt), _) => {
                // If it has just failed, its supervision event is on the way.
                let _ = attempt.cast(attempt::Message::Stop);
                return Ok(());
            }
            (_, _, session) => Order::Rescue(session),
        };
        let attempt = match running.attempt.take() {
            Some(attempt) => attempt,
            None => {
                Actor::spawn_linked(None, Attempt, (), myself.get_cell())
                    .await
                    .map_err(Problem::internal)?
                    .0
            }
        };
        let context = Context {
            site: self.site.clone(),
            task: running.task.clone(),
            transcript: running.transcript.clone(),
            supervisor: myself.clone(),
        };
        let _ = attempt.cast(attempt::Message::Begin(order, Box::new(context)));
        running.attempt = Some(attempt);
        Ok(())
    }
}

pub(crate) async fn stored(store: &Store, id: TaskId) -> Result<Task, Problem> {
    let unknown = || {
        Problem::new(ProblemKind::NotFound, format!("there is no task {id}"))
            .hint("`proctor status --all` lists them")
    };
    store.task(id).await?.ok_or_else(unknown)
}

/// What a follower is told of an event, given the task as it was before.
fn narrate(task: &Task, event: &Event) -> Option<String> {
    let attempt = task.attempt_number();
    Some(match event {
        Event::HaltRequested(reason) => format!("stopping: {}", reason.message),
        Event::WorkSaved {
            patch: Some(patch), ..
        } if patch.files_changed > 0 => format!("work saved as {}", patch.reference),
        Event::Checked(evidence) if evidence.failure().is_none() => "the checks passed".into(),
        Event::AttemptFailed(reason) if task.halting.as_ref() != Some(reason) => {
            format!(
                "attempt {attempt} failed: {}",
                reason.message.lines().next().unwrap_or_default()
            )
        }
        Event::Entered(Phase::Done { branch }) => format!("created {branch}"),
        _ => return None,
    })
}
