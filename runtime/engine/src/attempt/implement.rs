//! Runs the worker in its workspace, behind the gateway or with its own login.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use proctor_kernel::{Code, Patch, Program, Reason, Report, Worker};
use proctor_sandbox::blocking;
use proctor_sandbox::confine::Exit;
use proctor_sandbox::git::Oid;
use proctor_sandbox::host::Turnstile;
use proctor_sandbox::workspace::{self, Command, Unsaved, Workspace};

use proctor_workers::gateway::{self, Accounts, Gateway, Tally};
use proctor_workers::{Adapter, Assignment, BRIDGE_PORT, Login};
use tokio_util::sync::CancellationToken;

use super::save::{discard_workspace, workspace_name};
use super::shift::Brake;
use super::words::LastWords;
use super::{Context, Desk, billing, environment_error, stopped};
use crate::payer::Payer;
use crate::session::Session;
use crate::{Outcome, object_id, oid, worker};

/// How long a subscription rests when its agent does not say when the limit lifts.
const UNKNOWN_PAUSE: Duration = Duration::from_mins(15);

/// The most that is saved, in new files, of a workspace that has outgrown its cap.
const KEPT_OF_AN_OVERRUN: u64 = 8 << 20;

/// How a run of the worker ended.
struct Ending {
    failure: Option<Reason>,
    claim: Option<String>,
    checkpoint: Option<Patch>,
    worked: Duration,
}

impl Context {
    #[tracing::instrument(skip_all)]
    pub(super) async fn implement(
        &self,
        session: &Arc<Session>,
        stop: &CancellationToken,
    ) -> Result<Report, Reason> {
        let worker = self.worker();
        let adapter = match &worker.program {
            Program::Submitted(commit) => return self.take_in(session, oid(commit)).await,
            program => worker::adapter(program).expect("any other has one"),
        };
        let payer = Payer::of(worker, &session.user, &session.caller)
            .map_err(|problem| Reason::new(Code::KeyRejected, problem.message))?;
        self.introduce(&payer);
        stop.run_until_cancelled(self.await_account(&payer, session))
            .await
            .ok_or_else(stopped)??;

        let (context, repo, notes) = (self.clone(), session.repo.clone(), adapter.guidance_files());
        let mut start = blocking(move || context.start(&repo, notes))
            .await
            .map_err(environment_error)?;
        let (provided, news) = self.provide(session, &start.base, stop).await?;
        if let Some(commit) = provided {
            let repo = session.repo.clone();
            start = blocking(move || start.lift(&repo, commit).map(|()| start))
                .await
                .map_err(environment_error)?;
        }
        let based = self.commit(vec![self.about(Report::Based(object_id(&start.base)))]);
        let (is_recorded, lab) = tokio::join!(based, self.lab(session, &start.base, stop));
        let lab = is_recorded.then_some(lab).ok_or_else(stopped)??;
        if self.task.current()[0].number == self.number {
            self.check_base(session, &lab, &start.base);
        }
        let (commit, name) = (
            start.commit.clone(),
            workspace_name(self.task.id, self.number),
        );
        let prepare = move || {
            let mut workspace = Workspace::create(lab.depot, lab.snapshot, &commit)?;
            Ok::<_, workspace::Error>((workspace.keep(&name)?, workspace))
        };
        let (unsaved, workspace) = blocking(prepare).await.map_err(environment_error)?;

        self.say(&format!(
            "attempt {}: {} is working",
            self.number, worker.name
        ));
        let token = format!("proctor-{}", uuid::Uuid::new_v4().simple());
        let command = adapter.command(Assignment {
            token: &token,
            brief: &self.brief(&start, self.answers(news).await, &session.user),
            model: worker.model.as_deref(),
            guidance: start.guidance.as_deref(),
            depth: self.task.spec.limits.depth,
            has_login: worker.subscription,
        });
        let outcome = self
            .run_worker(
                &self.desk(session, &workspace, &unsaved, &start.base, stop),
                payer,
                (&adapter, command, token),
                &workspace,
            )
            .await;
        let Ending {
            mut failure,
            claim,
            checkpoint,
            worked,
        } = outcome.unwrap_or_else(|error| Ending {
            failure: Some(environment_error(error)),
            claim: None,
            checkpoint: None,
            worked: Duration::ZERO,
        });

        let (context, repo) = (self.clone(), session.repo.clone());
        blocking(move || {
            let is_bloated = failure
                .as_ref()
                .is_some_and(|failure| failure.code == Code::DiskLimit);
            let allowance = if is_bloated {
                KEPT_OF_AN_OVERRUN.min(context.task.spec.limits.disk / 10)
            } else {
                u64::MAX
            };
            let (patch, omission) =
                context.save(&repo, &start.base, &unsaved, checkpoint.as_ref(), allowance)?;
            match (&mut failure, omission) {
                (Some(failure), Some(omission)) => {
                    failure.message += &format!("\n{}", omission.message)
                }
                (None, omission) => failure = omission,
                _ => {}
            }
            if !start
                .is_unresolved(&repo, &oid(&patch.tree))
                .map_err(environment_error)?
            {
                return Ok(Report::Implemented {
                    patch: Some(patch),
                    claim,
                    failure,
                    worked,
                });
            }
            // With no patch of its own, this attempt leaves the next one the same conflict.
            discard_workspace(&context.site.depot, context.task.id, context.number);
            let unresolved = Reason::new(
                Code::Conflict,
                "the changes that conflicted were not made again",
            );
            let failure = failure
                .filter(|failure| !failure.uses_an_attempt())
                .or(Some(unresolved));
            Ok(Report::Implemented {
                patch: None,
                claim,
                failure,
                worked,
            })
        })
        .await
    }

    /// An agent that a person runs has done the work already.
    async fn take_in(&self, session: &Session, commit: Oid) -> Result<Report, Reason> {
        self.report(Report::Based(self.task.spec.base.clone()));
        let (context, repo, id) = (self.clone(), session.repo.clone(), self.task.id);
        let patch = blocking(move || context.adopt(&repo, &commit))
            .await
            .map_err(environment_error)?;
        let card = self
            .site
            .store
            .read(move |tables| tables.card(id))
            .await
            .ok()
            .flatten();
        Ok(Report::Implemented {
            patch: Some(patch),
            claim: card.map(|card| card.summary),
            failure: None,
            worked: Duration::ZERO,
        })
    }

    async fn answers(&self, news: Option<String>) -> Vec<String> {
        let id = self.task.id;
        let questions = self
            .site
            .store
            .read(move |tables| tables.questions(Some(id)))
            .await
            .unwrap_or_default();
        let answered = questions.iter().filter_map(|question| {
            Some(format!(
                "{}\n  {}",
                question.text(),
                question.answer.as_ref()?
            ))
        });
        answered.chain(news).collect()
    }

    fn desk(
        &self,
        session: &Arc<Session>,
        workspace: &Workspace,
        unsaved: &Unsaved,
        base: &Oid,
        stop: &CancellationToken,
    ) -> Arc<Desk> {
        let brake = Brake::under(stop);
        Arc::new(Desk {
            context: self.clone(),
            session: session.clone(),
            meter: self.meter(session, unsaved, &brake).into(),
            redactor: workspace.redactor.clone(),
            brake,
            base: base.clone(),
            unsaved: unsaved.clone(),
            hosts: Default::default(),
            notes: Default::default(),
        })
    }

    fn worker(&self) -> &Worker {
        &self.task.spec.workers[self.attempt().worker]
    }

    /// Says who works and who pays, unless this only repairs an attempt that has said so.
    fn introduce(&self, payer: &Payer) {
        let parent = self
            .attempt()
            .parent
            .and_then(|parent| self.task.attempt(parent));
        if !parent.is_some_and(|parent| parent.needs_repair()) {
            let Worker { name, model, .. } = self.worker();
            let model = model
                .as_ref()
                .map(|model| format!(" with {model}"))
                .unwrap_or_default();
            self.say(&format!(
                "worker: {name}{model}; {payer}; budget {}",
                self.task.spec.limits.budget.usd
            ));
        }
    }

    /// No worker starts on an account that is paused, nor unmetered on a budget that is spent.
    async fn await_account(&self, payer: &Payer, session: &Session) -> Result<(), Reason> {
        while let Some(length) = payer
            .ids()
            .into_iter()
            .filter_map(|id| self.site.pauses.remaining(id))
            .max()
        {
            self.pause("the account", length);
            tokio::time::sleep(length).await;
        }
        let spent = self
            .funds(session)
            .exhausted()
            .filter(|_| self.worker().subscription);
        spent.map_or(Ok(()), |budget| Err(billing::exhausted(budget)))
    }

    #[tracing::instrument(skip_all)]
    async fn run_worker(
        &self,
        desk: &Arc<Desk>,
        payer: Payer,
        (adapter, mut command, token): (&Adapter, Command, String),
        workspace: &Workspace,
    ) -> Result<Ending, workspace::Error> {
        let (
            worker,
            Desk {
                session,
                meter,
                brake,
                ..
            },
        ) = (self.worker(), &**desk);
        command.reach.granted = Some(desk.hosts.clone());
        command.reach.hosts.extend(
            self.task
                .hosts
                .iter()
                .filter_map(|host| host.clone().try_into().ok()),
        );
        let own_hosts = session
            .user
            .workers
            .get(&worker.name)
            .into_iter()
            .flat_map(|named| &named.hosts);
        command
            .reach
            .hosts
            .extend(session.user.sandbox.hosts.iter().chain(own_hosts).cloned());
        let (accounts, login) = match payer {
            Payer::Keys(accounts) => (accounts, None),
            Payer::Subscription(login) => (
                Vec::new(),
                Some((login.lend(&mut command, self.site.renewals.clone())?, login)),
            ),
        };
        let gateway = Gateway::new(
            Accounts::new(&session.caller, accounts).into(),
            meter.clone(),
            self.site.pauses.clone(),
        );
        command.env.extend(gateway.variables());
        command.ports.extend([gateway::PORT, BRIDGE_PORT]);

        let mut process = workspace.spawn(command).await?;
        let [listener, bridge] = std::mem::take(&mut process.listeners)
            .try_into()
            .expect("two ports were asked for");
        let traffic = process.traffic.clone();
        let (heard, over) = (
            Mutex::new((LastWords::default(), Tally::default())),
            CancellationToken::new(),
        );
        self.site.board.admit(desk, token, bridge, over.clone());
        let running = process.finish(Duration::MAX, &brake.stop, |stream, line| {
            meter.pulse.beat();
            let (words, tally) = &mut *heard.lock().expect("nothing panics under this lock");
            for activity in adapter.read(stream, line) {
                if let Some(statement) = words.hear(activity, &self.transcript)
                    && login.is_some()
                {
                    tally.add(meter, statement, worker.model.as_deref());
                }
            }
        });
        let running = async {
            let _over = over.drop_guard_ref();
            gateway.serve(listener, running).await
        };
        let (exit, checkpoint) = tokio::join!(running, desk.watch(&traffic, &over));

        let (words, _) = heard.into_inner().expect("nothing panics under this lock");
        let failure = match exit {
            Ok(exit @ Exit::Overran(_)) => words.judge(exit),
            Ok(exit) => brake.reason().or_else(|| {
                let failure = words.judge(exit)?;
                let excuse = login
                    .filter(|_| failure.code == Code::WorkerFailed)
                    .and_then(|(turnstile, login)| self.excuse(&words, &login, &turnstile));
                excuse.or(Some(failure))
            }),
            Err(error) => Some(environment_error(error)),
        };
        let (failure, claim) = match desk.conclusion() {
            Some((Outcome::Blocked | Outcome::Release, why)) => (
                Some(Reason::new(
                    Code::Blocked,
                    format!("the agent gave up: {why}"),
                )),
                Some(why),
            ),
            Some((Outcome::Done, summary)) if !summary.is_empty() => (failure, Some(summary)),
            _ => (failure, words.claim()),
        };
        Ok(Ending {
            failure,
            claim,
            checkpoint,
            worked: meter.pulse.worked(),
        })
    }

    /// Why an agent on a subscription failed, if that was through no fault of its own.
    fn excuse(&self, words: &LastWords, login: &Login, turnstile: &Turnstile) -> Option<Reason> {
        if words.is_rate_limited {
            let length = words
                .limited_until
                .and_then(|until| until.duration_since(SystemTime::now()).ok());
            self.site
                .pauses
                .pause(login.id(), length.unwrap_or(UNKNOWN_PAUSE));
            return Some(Reason::new(
                Code::RateLimited,
                "the subscription has reached its limit",
            ));
        }
        words.is_logged_out.then(|| {
            if turnstile.has_changed() {
                Reason::new(Code::LoginRenewed, "its login was renewed elsewhere")
            } else {
                Reason::new(
                    Code::KeyRejected,
                    format!("the login was rejected; run `{}`", login.sign_in()),
                )
            }
        })
    }
}
