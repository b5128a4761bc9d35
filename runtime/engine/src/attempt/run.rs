//! Runs the worker in its workspace, behind the gateway or with its own login.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use proctor_kernel::{Code, Patch, Reason};
use proctor_sandbox::confine::Exit;
use proctor_sandbox::host::Turnstile;
use proctor_sandbox::workspace::{self, Command, Workspace};
use proctor_workers::gateway::{self, Accounts, Gateway, Tally};
use proctor_workers::{Adapter, BRIDGE_PORT, Login};
use tokio_util::sync::CancellationToken;

use super::memory::Memory;
use super::words::LastWords;
use super::{Context, Desk, environment_error};
use crate::Outcome;
use crate::payer::Payer;

/// How long a subscription rests when its agent does not say when the limit lifts.
const UNKNOWN_PAUSE: Duration = Duration::from_mins(15);

/// How a run of the worker ended.
pub(super) struct Ending {
    pub(super) failure: Option<Reason>,
    pub(super) claim: Option<String>,
    pub(super) checkpoint: Option<Patch>,
    pub(super) worked: Duration,
}

impl Context {
    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) async fn run_worker(
        &self,
        desk: &Arc<Desk>,
        payer: Payer,
        (adapter, mut command, token): (&Adapter, Command, String),
        (workspace, memory): (&Workspace, &Memory),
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
                desk.trace.hear(&activity);
                if let Some(statement) = words.hear(activity, &self.transcript, memory)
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
