//! An agent asks for something that it cannot do itself. Policy or the human decides, and the
//! supervisor does it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::OptionFuture;
use proctor_kernel::board::{self, Actor, Capability, Card, Denial, Question};
use proctor_kernel::{Budget, Checks, Command, Grant, Limits, Money, Spec, Task, TaskId};
use proctor_sandbox::host::{HostPattern, PROXY_PORT};
use proctor_sandbox::{Redactor, blocking};
use proctor_workers::gateway::{Amount, Purse};
use proctor_workers::http;
use proctor_workers::outside::Server;
use secrecy::ExposeSecret;

use super::messages::BODY_LIMIT;
use super::{Message, Posted, Visitor, handover};
use crate::attempt::{amount, limit, package_command};
use crate::config::{Config, Handle, Ruling};
use crate::session::Session;
use crate::{Caller, Engine, Problem, Request, intake};

const TOOL_PATIENCE: Duration = Duration::from_mins(2);
/// Of a tool's result. It leaves room for a remark within a message.
const RESULT_LIMIT: usize = BODY_LIMIT / 2;

/// What a request asks for, if that is something that can be asked for.
pub(super) fn read(asker: &Visitor, message: &Message) -> Result<(Capability, String), Problem> {
    let nothing_else = |denial| {
        Denial::forbidden(format!(
            "`capability`: {denial}. No agent is ever given a secret, a push or an approval"
        ))
    };
    let (capability, value) = (
        board::parse(&message.capability).map_err(nothing_else)?,
        message.value.trim(),
    );
    let checks = asker
        .desk
        .as_ref()
        .map(|desk| &desk.context.task.spec.checks);
    let desk = asker.desk.as_ref();
    let value = match (capability, checks) {
        (Capability::Agent, _)
            if desk.is_some_and(|desk| desk.context.task.spec.team().is_some()) =>
        {
            return Err(Problem::refused("in a team, only a plan starts agents"));
        }
        (Capability::Package | Capability::Owns | Capability::Agent, _)
            if desk
                .is_some_and(|desk| desk.context.is_consultation() || !desk.role.can_write()) =>
        {
            return Err(Denial::forbidden(format!("your role has no use for {capability}")).into());
        }
        (Capability::Host | Capability::Package | Capability::Budget, None) => {
            return Err(Problem::refused(format!(
                "you run outside the sandbox, so the supervisor has no {capability} to give you"
            )));
        }
        (Capability::Host, _) => HostPattern::try_from(value.to_owned())
            .map_err(Problem::invalid)?
            .to_string(),
        (Capability::Package, Some(checks)) => package_command(checks, value)
            .map(|_| value.into())
            .map_err(Problem::invalid)?,
        (Capability::Budget, _) => dollars(value).map(|more| more.usd().to_string())?,
        (Capability::Owns, _) if value.is_empty() || value.split('/').any(|part| part == "..") => {
            return Err(Problem::invalid(
                "`value` is a glob from the top of the repository",
            ));
        }
        (Capability::Owns, _) => intake::globs("value", &[value.into()])?.concat(),
        (Capability::Agent, _) => subtask(value)?.to_string(),
        (Capability::Tool, _) => value.into(),
    };
    Ok((capability, value))
}

fn dollars(text: &str) -> Result<Money, Problem> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .and_then(Money::from_usd)
        .ok_or(Problem::invalid(
            "`value` is how many more dollars you need",
        ))
}

fn subtask(text: &str) -> Result<TaskId, Problem> {
    text.parse().map_err(|_| Problem::invalid("`value` is the id of the subtask that the other agent is to do; make one with `task_create`"))
}

impl Engine {
    pub(super) async fn rule_on(
        &self,
        asker: &Visitor,
        request: Question,
    ) -> Result<Posted, Problem> {
        let (user, seq) = (Config::of_user(&asker.caller.env)?, request.message.seq);
        let (capability, value) = request.wants.clone().expect("it is a request");
        // What a budget comes to is judged and granted in one step.
        let _alone = OptionFuture::from(
            matches!(capability, Capability::Budget | Capability::Agent)
                .then(|| self.site.board.granting.lock()),
        )
        .await;
        let ruling = match (capability, value.split_once('/').unwrap_or((&value, ""))) {
            (Capability::Tool, (server, tool)) => match user.mcp.get(server) {
                Some(server)
                    if tool.is_empty() && server.tools_of(asker.role()).next().is_some() =>
                {
                    Ruling::Allow
                }
                Some(server) => server.rule(asker.role(), tool),
                None => Ruling::Deny,
            },
            (Capability::Budget, _) => {
                let total = self.family_budget(self.subject(asker, None).await?).await?
                    + dollars(&value)?.usd();
                user.policy.rule(capability, &total.to_string())
            }
            _ => user.policy.rule(capability, &value),
        };
        let answer = match ruling {
            Ruling::Ask => return self.put_to_user(asker, request).await,
            Ruling::Deny => Err(Denial::forbidden(format!("the user's policy denies {capability} {value}; do without it, or finish as `blocked`")).into()),
            Ruling::Allow => self.grant(&request, asker.role(), &asker.caller).await,
        };
        self.reply(
            &request,
            answer.as_ref().unwrap_or_else(|problem| &problem.message),
        )
        .await?;
        Ok(Posted {
            seq,
            answer: Some(answer?),
            is_pending: false,
        })
    }

    /// In dollars: that of the task that the user started, and of all the helpers under it.
    async fn family_budget(&self, mut top: TaskId) -> Result<f64, Problem> {
        let spec = self.task(top).await?.spec;
        let run = spec.run;
        if spec.team().is_some() {
            return Ok(self.task(run.first).await?.spec.limits.budget.usd.usd());
        }
        let sum = move |tables: proctor_store::Tables<'_>| {
            let in_run = |id| {
                tables
                    .task(id)
                    .map(|task| task.filter(|task| task.spec.run == run))
            };
            while let Some(parent) = tables.card(top)?.and_then(|card| card.parent)
                && in_run(parent)?.is_some()
            {
                top = parent;
            }
            tables
                .family(top)?
                .into_iter()
                .map(|id| Ok(in_run(id)?.map_or(0.0, |task| task.spec.limits.budget.usd.usd())))
                .sum()
        };
        Ok(self.site.store.read(sum).await?)
    }

    /// Does what was asked for, and returns what to tell the asker.
    pub(super) async fn grant(
        &self,
        request: &Question,
        asker_role: &str,
        caller: &Caller,
    ) -> Result<String, Problem> {
        let (capability, value) = request.wants.as_ref().expect("it is a request");
        let is_attempts = request.message.run.is_some();
        if *capability == Capability::Tool {
            return call_tool(value, &request.arguments, asker_role, caller).await;
        }
        let id = request
            .message
            .task
            .ok_or(Problem::invalid("say which `task` it is for"))?;
        let desks = self.site.board.desks_of(id);
        let give = async |grant| {
            self.decide(vec![(id, Command::Grant(grant))], None)
                .await
                .map(drop)
        };
        match capability {
            Capability::Host => {
                give(Grant::Host(value.clone())).await?;
                desks.iter().for_each(|desk| desk.allow(value));
                Ok(format!(
                    "granted: {value} can be reached through the proxy http://127.0.0.1:{PROXY_PORT}"
                ))
            }
            Capability::Package => {
                give(Grant::Package(value.clone())).await?;
                Ok(format!(
                    "granted: you are stopped while {value} is installed, and then go on from your work"
                ))
            }
            Capability::Budget => {
                let task = self.task(id).await?;
                let payer = if task.is_subtask() {
                    self.task(task.spec.run.first).await?
                } else {
                    task
                };
                let mut budget = payer.spec.limits.budget;
                budget.usd.0 = budget.usd.0.saturating_add(dollars(value)?.0);
                self.decide(
                    Vec::from_iter(
                        [payer.id, id].map(|id| (id, Command::Grant(Grant::Budget(budget)))),
                    ),
                    None,
                )
                .await?;
                desks
                    .iter()
                    .for_each(|desk| desk.purse.set_limit(limit(budget)));
                Ok(format!("granted: the task's budget is now {}", budget.usd))
            }
            Capability::Owns if is_attempts => give(Grant::Owns(value.clone()))
                .await
                .map(|()| format!("granted: you may change {value}")),
            Capability::Owns => self.widen(id, value.clone()).await,
            Capability::Agent => {
                self.delegate(id, subtask(value)?, is_attempts, caller)
                    .await
            }
            Capability::Tool => unreachable!("it has been called"),
        }
    }

    async fn widen(&self, id: TaskId, glob: String) -> Result<String, Problem> {
        let answer = format!("granted: you may change {glob}");
        self.site
            .store
            .write(move |tables| {
                let before = tables.card(id)?.ok_or(Denial::no_task(id))?;
                let mut card = before.clone();
                card.owns
                    .extend((!before.owns.is_empty()).then(|| glob.clone()));
                tables.save(Some(&before), card, &Actor::Supervisor, ("updated", glob))
            })
            .await?;
        Ok(answer)
    }

    /// Starts a worker on a subtask. An attempt's helper gets half of what its task has left.
    async fn delegate(
        &self,
        parent: TaskId,
        id: TaskId,
        is_attempts: bool,
        caller: &Caller,
    ) -> Result<String, Problem> {
        let card = self.overview(id).await?.card;
        if card.parent != Some(parent) || card.is_deleted {
            return Err(Denial::refused(format!("task {parent} has no subtask {id}")).into());
        }
        if card.is_unvetted {
            return Err(card.unvetted().into());
        }
        if !is_attempts {
            self.submit(
                Request {
                    tasks: vec![id],
                    ..Request::default()
                },
                caller.clone(),
            )
            .await?;
            return Ok(format!("granted: a worker has task {id}"));
        }
        let (task, stages, helper) = (
            self.task(parent).await?,
            self.stages(&card.repository, &caller.env).await?,
            card.clone(),
        );
        self.site
            .store
            .read(move |tables| {
                handover::waits_for(tables, &helper, &stages, &BTreeMap::<_, ()>::new())
            })
            .await?;
        if task.spec.limits.depth <= 1 {
            return Err(Problem::refused(
                "there may be no deeper agent (`limits.depth`)",
            ));
        }
        let whole = limit(task.spec.limits.budget);
        let purse = self.site.board.desks_of(parent).first().map_or_else(
            || Purse::having_spent(amount(task.spend())),
            |desk| desk.purse.clone(),
        );
        let share = purse.halve(whole);
        let spec = helper_spec(&task, &card, budget(share))?;
        let session = Session::reopen(&self.site, vec![spec.clone()], caller.env.clone()).await?;
        self.decide(
            vec![(
                parent,
                Command::Grant(Grant::Budget(budget(whole.minus(share)))),
            )],
            None,
        )
        .await?;
        if let Err(problem) = self.set_going(vec![(id, spec)], session).await {
            purse.set_limit(whole);
            self.decide(
                vec![(parent, Command::Grant(Grant::Budget(budget(whole))))],
                None,
            )
            .await?;
            return Err(problem);
        }
        Ok(format!(
            "granted: another agent has task {id}, with {} of your budget",
            budget(share).usd
        ))
    }
}

fn budget(amount: Amount) -> Budget {
    Budget {
        usd: Money(amount.nanodollars),
        tokens: amount.tokens,
    }
}

/// A helper may change no file that its parent may not.
fn helper_spec(parent: &Task, card: &Card, budget: Budget) -> Result<Spec, Problem> {
    let spec = parent.spec.clone();
    Ok(Spec {
        goal: card.goal(),
        name: None,
        after: Vec::new(),
        destination: None,
        traceparent: Some(crate::telemetry::Spot::of(parent, None).traceparent()),
        owns: if spec.owns.is_empty() {
            intake::globs("owns", &card.owns)?
        } else {
            spec.owns
        },
        workers: parent.workers()[..1].to_vec(),
        checks: Checks {
            must_pass: Vec::new(),
            hidden: None,
            ..spec.checks
        },
        limits: Limits {
            best_of: 1,
            budget,
            depth: spec.limits.depth - 1,
            ..spec.limits
        },
        ..spec
    })
}

/// `name` is `server/tool`, or the server alone for the definitions of its tools.
async fn call_tool(
    name: &str,
    arguments: &str,
    role: &str,
    caller: &Caller,
) -> Result<String, Problem> {
    let (server, tool) = name.split_once('/').unwrap_or((name, ""));
    let arguments = serde_json::from_str(if arguments.is_empty() {
        "{}"
    } else {
        arguments
    })
    .map_err(|_| Problem::invalid("`arguments` is a JSON object"))?;
    let (env, wanted) = (caller.env.clone(), server.to_owned());
    let (configured, server, redactor) = blocking(move || {
        let configured = Config::of_user(&env)?
            .mcp
            .remove(&wanted)
            .ok_or(Problem::invalid(format!("there is no server `{wanted}`")))?;
        let mut redactor = Redactor::default();
        env.iter()
            .for_each(|(name, value)| redactor.add_setting(name, value));
        let mut resolve = |handle: &Handle| {
            handle
                .resolve(&env)
                .inspect(|secret| redactor.add(secret.expose_secret()))
                .cloned()
                .map_err(Problem::refused)
        };
        let server = match (&configured.command, &configured.url) {
            (Some(script), None) => Server::Command(
                script.clone(),
                configured
                    .env
                    .iter()
                    .map(|(name, handle)| Ok((name.clone(), resolve(handle)?)))
                    .collect::<Result<_, Problem>>()?,
            ),
            (None, Some(url)) => Server::Url(
                url.clone(),
                configured.token.as_ref().map(resolve).transpose()?,
            ),
            _ => {
                return Err(Problem::invalid(format!(
                    "the server `{wanted}` needs either `command` or `url`"
                )));
            }
        };
        Ok((configured, server, redactor))
    })
    .await?;
    let call = async {
        let connection = server.connect(&caller.env).await?;
        match tool {
            "" => {
                connection
                    .describe(|tool| configured.rule(role, tool) != Ruling::Deny)
                    .await
            }
            tool => connection.call(tool, arguments).await,
        }
    };
    let text = match tokio::time::timeout(TOOL_PATIENCE, call).await {
        Ok(Ok(text)) => text,
        Ok(Err(error)) => format!("the tool failed: {}", http::cause(&*error)),
        Err(_) => format!(
            "the tool gave no answer within {} seconds",
            TOOL_PATIENCE.as_secs()
        ),
    };
    let text = redactor.redact(&text);
    let kept = &text[..text.floor_char_boundary(RESULT_LIMIT)];
    Ok(if kept.len() < text.len() {
        format!("{kept}\n[cut off at {} KiB]", RESULT_LIMIT >> 10)
    } else {
        text.into_owned()
    })
}
