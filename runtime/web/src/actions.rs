//! What the buttons do. Each answers with the words for a toast, and perhaps the page to go to.

use std::path::PathBuf;

use axum::Form;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use proctor_engine::{
    BudgetRequest, Caller, Message, Outcome, Problem, ProblemKind, Request, Subject, Verdict,
};
use proctor_kernel::TaskId;
use proctor_kernel::board::{Change, Edit, Kind};
use proctor_store::Rights;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::failure::Result;
use crate::visit::Visit;

pub(crate) struct Done {
    pub(crate) said: String,
    pub(crate) go: Option<String>,
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        serde_json::json!({"said": self.said, "go": self.go})
            .to_string()
            .into_response()
    }
}

fn done(said: impl Into<String>) -> Result<Done> {
    Ok(Done {
        said: said.into(),
        go: None,
    })
}

#[derive(Deserialize)]
pub(crate) struct Order {
    #[serde(rename = "do")]
    action: Action,
    #[serde(default)]
    text: String,
    /// The patch that the page has shown, or none for a plan.
    #[serde(default)]
    commit: String,
    /// For a plan: how many had been dropped before the one that the page has shown.
    revision: Option<usize>,
    stage: Option<String>,
    usd: Option<f64>,
    tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Approve,
    Merge,
    Vet,
    ApproveStage,
    Reject,
    Steer,
    Retry,
    Cancel,
    Land,
    Start,
    Finish,
    Move,
    Comment,
    Reopen,
    Delete,
    Restore,
}

pub(crate) async fn on_task(
    visit: Visit,
    Path(id): Path<TaskId>,
    Form(order): Form<Order>,
) -> Result<Done> {
    // A browser that hangs up must not cut anything short, least of all a landing.
    let busy = visit.engine.activity().begin();
    tokio::spawn(async move { (order.carry_out(visit, id).await, busy).0 })
        .await
        .map_err(Problem::internal)?
}

impl Order {
    async fn carry_out(self, visit: Visit, id: TaskId) -> Result<Done> {
        let (engine, overview) = (&visit.engine, visit.engine.overview(id).await?);
        let user = visit.user.within(&overview.card.repository)?;
        let (caller, text) = (user.caller(), self.text.replace("\r\n", "\n"));
        let change = async |change| engine.change_card(&user, id, change).await;
        let is_as_shown = overview.task.as_ref().is_some_and(|task| {
            match task.held().and_then(|held| held.patch.as_ref()) {
                Some(patch) => patch.commit.0 == self.commit,
                None => task.awaits_acceptance() && self.revision == Some(task.revisions.len()),
            }
        });
        match self.action {
            Action::Approve | Action::Reject if !is_as_shown => Err(Problem::new(
                ProblemKind::Conflict,
                "what waits is not what the page showed; look again",
            )
            .into()),
            Action::Approve => engine
                .approve(id, self.commit, false, caller)
                .await
                .map(|_| done("Approved"))?,
            Action::Merge if self.commit.is_empty() => {
                Err(Problem::invalid("name the commit to merge").into())
            }
            Action::Merge => engine
                .approve(id, self.commit, false, caller)
                .await
                .map(|_| done("Merged"))?,
            Action::Vet => change(Change::Vet)
                .await
                .map(|_| done("Agents may claim it"))?,
            Action::ApproveStage => change(Change::ApproveStage(self.stage.unwrap_or_default()))
                .await
                .map(|_| done("Approved"))?,
            Action::Reject => engine
                .reject(id, Some(text), caller)
                .await
                .map(|_| done("Rejected"))?,
            Action::Steer => engine
                .tell(id, text)
                .await
                .map(|_| done("The agents have your note"))?,
            Action::Retry => engine
                .resume(
                    id,
                    BudgetRequest {
                        usd: self.usd,
                        tokens: self.tokens,
                    },
                    caller,
                )
                .await
                .map(|_| done("It goes on"))?,
            Action::Cancel => engine
                .cancel(id)
                .await
                .map(|_| done("Cancelled; its work is kept"))?,
            Action::Land => {
                let caller = Caller {
                    cwd: engine.task(id).await?.spec.checkout,
                    ..caller
                };
                let landed = engine
                    .land(id, caller, &CancellationToken::new(), drop)
                    .await?;
                let onto = landed.onto.as_deref().unwrap_or("HEAD");
                done(if landed.was_there_already {
                    format!("{onto} has this work already")
                } else {
                    format!("Landed on {onto}")
                })
            }
            Action::Start => engine
                .submit(
                    Request {
                        tasks: vec![id],
                        ..Request::default()
                    },
                    caller,
                )
                .await
                .map(|_| done("An agent has it"))?,
            Action::Move
                if self.stage.as_deref() != Some("done") || overview.card.kind == Kind::Code =>
            {
                let edit = Edit {
                    stage: self.stage,
                    reason: Some(text).filter(|why| !why.trim().is_empty()),
                    ..Edit::default()
                };
                done(format!(
                    "Moved to {}",
                    change(Change::Edit(None, edit.into())).await?.stage
                ))
            }
            Action::Move | Action::Finish => engine
                .finish(&user, id, Outcome::Done, text, None)
                .await
                .map(|_| done("Finished"))?,
            Action::Comment => engine
                .post(
                    &user,
                    Message {
                        body: text,
                        task: Some(id),
                        ..Message::default()
                    },
                )
                .await
                .map(|_| done("Posted"))?,
            Action::Reopen => change(Change::Reopen).await.map(|_| done("Reopened"))?,
            Action::Delete => change(Change::Delete(None))
                .await
                .map(|_| done("Deleted; it can be restored"))?,
            Action::Restore => change(Change::Restore).await.map(|_| done("Restored"))?,
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Reply {
    #[serde(default)]
    grants: bool,
    #[serde(default)]
    denies: bool,
    #[serde(default)]
    text: String,
}

pub(crate) async fn settle(
    visit: Visit,
    Path(seq): Path<u64>,
    Form(reply): Form<Reply>,
) -> Result<Done> {
    let (verdict, said) = match reply {
        Reply { grants: true, .. } => (Verdict::Grant, "Granted"),
        Reply {
            denies: true, text, ..
        } => (
            Verdict::Deny(Some(text).filter(|why| !why.trim().is_empty())),
            "Denied",
        ),
        Reply { text, .. } => (Verdict::Answer(text), "Answered"),
    };
    let open = visit.engine.questions(&visit.user, true).await?;
    let asked = open.iter().find(|question| question.message.seq == seq);
    let user = asked.map_or(Ok(visit.user.clone()), |question| {
        visit.user.within(&question.message.repository)
    })?;
    visit
        .engine
        .settle(&user, Subject::Question(seq), verdict)
        .await?;
    done(said)
}

#[derive(Deserialize)]
pub(crate) struct Judgement {
    repository: PathBuf,
    approves: bool,
}

pub(crate) async fn judge_knowledge(
    visit: Visit,
    Path(id): Path<u32>,
    Form(Judgement {
        repository,
        approves,
    }): Form<Judgement>,
) -> Result<Done> {
    visit
        .engine
        .judge_knowledge(&visit.within(&repository)?, id, approves)
        .await?;
    done(if approves {
        "Agents will be told this"
    } else {
        "Removed"
    })
}

pub(crate) async fn sign_out(visit: Visit) -> Result<Done> {
    if visit.token.rights == Rights::Browser {
        visit.engine.revoke_token(visit.token.name).await?;
    }
    Ok(Done {
        said: "Signed out".into(),
        go: Some("/sign-in".into()),
    })
}
