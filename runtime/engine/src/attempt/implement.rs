//! Runs the worker in its workspace, behind the gateway.

use std::sync::{Arc, Mutex};

use proctor_kernel::{Budget, Code, Command, Money, Reason, Report, Spend, Task};
use proctor_sandbox::blocking;
use proctor_sandbox::confine::Exit;
use proctor_sandbox::workspace::{self, Workspace};
use proctor_store::Kind;
use proctor_workers::gateway::{self, Charge, Funds, Gateway, Notice};
use proctor_workers::{Activity, Adapter, Assignment};
use tokio_util::sync::CancellationToken;

use super::save::{discard_workspace, workspace_name};
use super::{Context, environment_error, stopped};
use crate::session::Session;
use crate::{object_id, oid, worker};

/// How much of a worker's last words is kept with its attempt. The transcript has the rest.
const CLAIM_LIMIT: usize = 2000;
/// The shell's exit code for a command that does not exist.
const NOT_FOUND: u8 = 127;

/// The last things of each kind that a worker said.
#[derive(Default)]
struct LastWords {
    message: Option<String>,
    output: Option<String>,
    failure: Option<String>,
}

impl Context {
    #[tracing::instrument(skip_all)]
    pub(super) async fn implement(
        &self,
        session: &Arc<Session>,
        stop: &CancellationToken,
    ) -> Result<Report, Reason> {
        let (task, attempt) = (&self.task, self.attempt());
        let worker = &task.spec.workers[attempt.worker];
        let adapter = worker::adapter(&worker.program);
        let accounts = worker::accounts(&worker.program, &session.caller)
            .map_err(|problem| Reason::new(Code::KeyRejected, problem.message))?;
        let is_repair = attempt
            .parent
            .and_then(|parent| task.attempt(parent))
            .is_some_and(|parent| parent.needs_repair());
        if !is_repair {
            let model = worker
                .model
                .as_ref()
                .map(|model| format!(" with {model}"))
                .unwrap_or_default();
            self.say(&format!(
                "worker: {}{model}; {}; budget {}",
                worker.name,
                worker::payer(&accounts),
                task.spec.limits.budget.usd
            ));
        }
        let (context, repo, notes) = (self.clone(), session.repo.clone(), adapter.guidance_files());
        let start = blocking(move || context.start(&repo, notes))
            .await
            .map_err(environment_error)?;
        self.report(Report::Based(object_id(&start.base)));
        let lab = self.lab(session, &start.base, stop).await?;
        if self.number == 1 {
            self.check_base(session, &lab, &start.base);
        }

        let (commit, name) = (start.commit.clone(), workspace_name(task.id, self.number));
        let prepare = move || {
            let mut workspace = Workspace::create(lab.depot, lab.snapshot, &commit)?;
            Ok::<_, workspace::Error>((workspace.keep(&name)?, workspace))
        };
        let (unsaved, workspace) = blocking(prepare).await.map_err(environment_error)?;

        self.say(&format!(
            "attempt {}: {} is working",
            self.number, worker.name
        ));
        let Budget { usd, tokens } = self.remaining();
        let (funds, context) = (
            session.funds(
                task.id,
                Funds {
                    nanodollars: usd.0,
                    tokens,
                },
            ),
            self.clone(),
        );
        let gateway = Gateway::new(
            accounts.into(),
            session.prices.clone(),
            funds,
            move |notice| context.heed(notice),
        );
        let assignment = Assignment {
            brief: &self.brief(&start),
            model: worker.model.as_deref(),
            guidance: start.guidance.as_deref(),
        };
        let words = Mutex::default();
        let exit = self
            .run_worker(&adapter, assignment, gateway, &workspace, stop, &words)
            .await;
        let words: LastWords = words.into_inner().expect("nothing panics under this lock");

        let patch = self
            .save(Some(session.repo.clone()), start.base.clone(), unsaved)
            .await?;
        let (repo, tree) = (session.repo.clone(), oid(&patch.tree));
        if blocking(move || start.is_unresolved(&repo, &tree))
            .await
            .map_err(environment_error)?
        {
            // With no patch of its own, this attempt leaves the next one the same conflict.
            discard_workspace(&self.site.depot, task.id, self.number);
            let failure = Reason::new(
                Code::Conflict,
                "the changes that conflicted were not made again",
            );
            return Ok(Report::Implemented {
                patch: None,
                claim: words.message.or(words.output),
                failure: Some(failure),
            });
        }
        let failure = exit.map_or_else(
            |error| Some(environment_error(error)),
            |exit| words.judge(exit, task),
        );
        Ok(Report::Implemented {
            patch: Some(patch),
            claim: words.message.or(words.output),
            failure,
        })
    }

    #[tracing::instrument(skip_all)]
    async fn run_worker(
        &self,
        adapter: &Adapter,
        assignment: Assignment<'_>,
        gateway: Gateway,
        workspace: &Workspace,
        stop: &CancellationToken,
        words: &Mutex<LastWords>,
    ) -> Result<Exit, workspace::Error> {
        let mut command = adapter.command(assignment);
        command.env.extend(gateway.variables());
        command.ports.push(gateway::PORT);

        let mut process = workspace.spawn(command).await?;
        let listener = process
            .listeners
            .pop()
            .expect("the gateway's port was asked for");
        let worker = process.finish(self.task.spec.limits.timeout, stop, |stream, line| {
            for activity in adapter.read(stream, line) {
                self.record(
                    activity,
                    &mut words.lock().expect("nothing panics under this lock"),
                );
            }
        });
        Ok(gateway.serve(listener, worker).await?)
    }

    fn record(&self, activity: Activity, words: &mut LastWords) {
        let (kind, text, last) = match &activity {
            Activity::Message(text) => (Kind::Message, text, Some(&mut words.message)),
            Activity::Output(text) => (Kind::Output, text, Some(&mut words.output)),
            Activity::Failure(text) => (Kind::Output, text, Some(&mut words.failure)),
            Activity::ToolCall(text) => (Kind::ToolCall, text, None),
            Activity::ToolResult(text) => (Kind::ToolResult, text, None),
        };
        self.transcript.append(kind, text);
        if let Some(last) = last.filter(|_| !text.trim().is_empty()) {
            *last = Some(
                text[..text.floor_char_boundary(CLAIM_LIMIT)]
                    .trim()
                    .to_owned(),
            );
        }
    }

    fn heed(&self, notice: Notice) {
        match notice {
            Notice::Charged(Charge {
                nanodollars,
                tokens,
                estimated,
            }) => {
                self.report(Report::Spent(Spend {
                    tokens,
                    usd: Money(nanodollars),
                    estimated,
                }));
            }
            Notice::KeyRejected(why) => {
                self.tell(Command::Halt(Reason::new(Code::KeyRejected, why)))
            }
            Notice::Failed(why) => self
                .transcript
                .append(Kind::Output, &format!("gateway: {why}")),
        }
    }
}

impl LastWords {
    /// Whether the worker itself failed. Success is the verifier's to declare.
    fn judge(&self, exit: Exit, task: &Task) -> Option<Reason> {
        let message = match (exit, &self.failure) {
            (Exit::Stopped, _) => return Some(stopped()),
            (Exit::TimedOut, _) => {
                let limit = humantime::format_duration(task.spec.limits.timeout);
                return Some(Reason::new(
                    Code::TimedOut,
                    format!("the worker was still running after {limit}"),
                ));
            }
            (_, Some(why)) => format!("the worker gave up: {why}"),
            (Exit::Code(0), None) => return None,
            (Exit::Code(code), None) => {
                let last = self
                    .output
                    .as_ref()
                    .map(|line| format!(": {line}"))
                    .unwrap_or_default();
                let advice = "\nonly the checkout, PATH and `sandbox.read` in config.toml exist in the sandbox";
                format!(
                    "the worker exited with code {code}{last}{}",
                    if code == NOT_FOUND { advice } else { "" }
                )
            }
        };
        Some(Reason::new(Code::WorkerFailed, message))
    }
}
