//! Runs the worker in its workspace, behind the gateway.

use std::sync::Mutex;

use proctor_agents::{Allowance, Brief, Findings, Role};
use proctor_kernel::{Budget, Code, Command, Money, Reason, Report, Spend, Task};
use proctor_sandbox::confine::Exit;
use proctor_sandbox::workspace::{self, Workspace};
use proctor_sandbox::{blocking, git};
use proctor_store::Kind;
use proctor_workers::gateway::{self, Charge, Funds, Gateway, Notice};
use proctor_workers::{Activity, Assignment};
use tokio_util::sync::CancellationToken;

use super::save::workspace_name;
use super::{Context, environment_error, stopped};
use crate::session::Session;
use crate::{oid, worker};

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
        session: &Session,
        stop: &CancellationToken,
    ) -> Result<Report, Reason> {
        let task = &self.task;
        let worker = &task.spec.worker;
        if session.snapshot.get().is_none() {
            let model = worker
                .model
                .as_ref()
                .map(|model| format!(" with {model}"))
                .unwrap_or_default();
            let budget = task.spec.limits.budget.usd;
            self.say(&format!(
                "worker: {}{model}; {}; budget {budget}",
                worker.name,
                worker::payer(&session.accounts)
            ));
        }
        let snapshot = self.snapshot(session, stop).await?;

        let start = oid(task.patch().map_or(&task.spec.base, |patch| &patch.commit));
        let (depot, name) = (
            self.site.depot.clone(),
            workspace_name(task.id, task.attempt_number()),
        );
        let (base, notes) = (oid(&task.spec.base), session.adapter.guidance_files());
        let prepare = move || {
            let guidance = guidance(&snapshot.project().repo, base, notes)?;
            let mut workspace = Workspace::create(depot, snapshot, &start)?;
            Ok::<_, workspace::Error>((workspace.keep(&name)?, workspace, guidance))
        };
        let (unsaved, workspace, guidance) = blocking(prepare).await.map_err(environment_error)?;

        self.say(&format!(
            "attempt {}: {} is working",
            task.attempt_number(),
            worker.name
        ));
        let assignment = Assignment {
            brief: &brief(task),
            model: worker.model.as_deref(),
            guidance: guidance.as_deref(),
        };
        let words = Mutex::default();
        let exit = self
            .run_worker(session, &workspace, assignment, stop, &words)
            .await;
        let words: LastWords = words.into_inner().expect("nothing panics under this lock");

        let patch = self.save(session.project.clone(), unsaved).await?;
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
        session: &Session,
        workspace: &Workspace,
        assignment: Assignment<'_>,
        stop: &CancellationToken,
        words: &Mutex<LastWords>,
    ) -> Result<Exit, workspace::Error> {
        let Budget { usd, tokens } = remaining(&self.task);
        let (funds, context) = (
            Funds {
                nanodollars: usd.0,
                tokens,
            },
            self.clone(),
        );
        let gateway = Gateway::new(
            session.accounts.clone(),
            session.prices.clone(),
            funds,
            move |notice| context.heed(notice),
        );
        let mut command = session.adapter.command(assignment);
        command.env.extend(gateway.variables());
        command.ports.push(gateway::PORT);

        let mut process = workspace.spawn(command).await?;
        let listener = process
            .listeners
            .pop()
            .expect("the gateway's port was asked for");
        let worker = process.finish(self.task.spec.limits.timeout, stop, |stream, line| {
            for activity in session.adapter.read(stream, line) {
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

fn remaining(task: &Task) -> Budget {
    task.spec.limits.budget.less(task.spend())
}

fn brief(task: &Task) -> Brief {
    let Budget { usd, tokens } = remaining(task);
    let findings = task
        .attempts
        .iter()
        .rev()
        .find(|attempt| attempt.needs_repair())
        .and_then(|attempt| {
            let failure = attempt.failure.as_ref()?;
            let output = attempt
                .evidence
                .as_ref()
                .map(|evidence| evidence.output.clone())
                .unwrap_or_default();
            Some(Findings {
                code: failure.code.to_string(),
                message: failure.message.clone(),
                output,
            })
        });
    Brief {
        task: task.id.to_string(),
        goal: task.spec.goal.clone(),
        role: Role::IMPLEMENTER,
        attempt: task.attempt_number(),
        owns: vec!["**".into()],
        verify: task.spec.checks.command(),
        budget: Allowance {
            usd: usd.usd(),
            tokens,
            seconds: task.spec.limits.timeout.as_secs(),
        },
        findings,
    }
}

/// Read from the base, so that one attempt cannot write the next one's instructions.
fn guidance(repo: &git::Repo, base: git::Oid, files: &[&str]) -> git::Result<Option<String>> {
    if files.is_empty() {
        return Ok(None);
    }
    let mut base = repo.objects()?.at(repo, base);
    let notes = files
        .iter()
        .filter_map(|file| base.file(file).transpose())
        .collect::<git::Result<Vec<_>>>()?;
    Ok((!notes.is_empty()).then(|| String::from_utf8_lossy(&notes.join(&b'\n')).into_owned()))
}
