//! What agents have asked that only the human can settle. The supervisor puts it to them.

use std::str::FromStr;

use proctor_kernel::board::{Denial, Entry, Ground, MessageKind, Question, SUPERVISOR};
use proctor_kernel::{Command, TaskId};
use proctor_store::Tables;

use super::messages::BODY_LIMIT;
use super::{Posted, Visitor};
use crate::session::Session;
use crate::{Engine, Problem};

/// So that one agent cannot bury the others' questions.
const OPEN_LIMIT: usize = 20;

/// A task, such as `7`, or a question by itself, such as `q12`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Task(TaskId),
    Question(u64),
}

#[derive(Debug, Clone)]
pub enum Verdict {
    /// To a request, this is a no with a reason.
    Answer(String),
    Grant,
    Deny(Option<String>),
}

impl FromStr for Subject {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix('q') {
            Some(seq) => seq.parse().map(Self::Question),
            None => text.parse().map(Self::Task),
        }
    }
}

impl Engine {
    /// Those that are open, oldest first.
    pub async fn questions(
        &self,
        user: &Visitor,
        everywhere: bool,
    ) -> Result<Vec<Question>, Problem> {
        user.only_user()?;
        let (scope, mut open) = (
            user.scope(everywhere)?,
            self.site
                .store
                .read(|tables| tables.questions(None))
                .await?,
        );
        open.retain(|question| {
            scope
                .as_ref()
                .is_none_or(|scope| *scope == question.message.repository)
        });
        Ok(open)
    }

    pub(super) async fn put_to_user(
        &self,
        asker: &Visitor,
        question: Question,
    ) -> Result<Posted, Problem> {
        let (seq, asked) = (question.message.seq, question.clone());
        let ask = move |tables: Tables<'_>| {
            let own = tables
                .questions(None)?
                .iter()
                .filter(|other| other.message.from == asked.message.from)
                .count();
            Denial::unless_within("the user's inbox", own + 1, OPEN_LIMIT, "of your questions")?;
            tables.record(&Entry {
                to: None,
                kind: "asked".into(),
                body: asked.text(),
                from: SUPERVISOR.into(),
                ..asked.message.clone()
            })?;
            tables.ask(&asked)
        };
        self.site.store.write(ask).await?;
        if let Some(desk) = &asker.desk {
            desk.ask(Some(&question)).await;
        }
        Ok(Posted {
            seq,
            answer: None,
            is_pending: true,
        })
    }

    /// Settles the oldest open question of a task, or the one that is named. A grant or a denial is for
    /// requests alone: for a task that has none open, or whose patch is held, it returns `None`.
    pub async fn settle(
        &self,
        user: &Visitor,
        subject: Subject,
        verdict: Verdict,
    ) -> Result<Option<Question>, Problem> {
        match (&verdict, subject) {
            (Verdict::Answer(text), _) if text.trim().is_empty() => {
                return Err(Problem::invalid("the answer is empty"));
            }
            (Verdict::Grant | Verdict::Deny(_), Subject::Task(id))
                if self
                    .site
                    .store
                    .task(id)
                    .await?
                    .is_some_and(|task| task.held().is_some()) =>
            {
                return Ok(None);
            }
            _ => {}
        }
        let _alone = self.site.board.settling.lock().await;
        let leader = match subject {
            Subject::Task(id) => self
                .site
                .store
                .task(id)
                .await?
                .filter(|task| task.leads_team())
                .map(|task| task.id),
            Subject::Question(_) => None,
        };
        let mut open = self.questions(user, true).await?;
        open.retain(|Question { message, wants, .. }| {
            (subject == Subject::Question(message.seq)
                || Some(subject) == message.task.map(Subject::Task)
                || (matches!(verdict, Verdict::Answer(_))
                    && Some(subject)
                        == leader
                            .filter(|leader| message.run == Some(*leader))
                            .map(Subject::Task)))
                && (wants.is_some() || matches!(verdict, Verdict::Answer(_)))
        });
        if open.len() > 1 && matches!(verdict, Verdict::Grant) {
            let requests: String = open
                .iter()
                .map(|request| format!("\n  q{}: {}", request.message.seq, request.text()))
                .collect();
            return Err(Problem::refused(format!("several requests wait{requests}"))
                .hint("approve one by its own number"));
        }
        let Some(question) = open.into_iter().next() else {
            return match (verdict, subject) {
                (Verdict::Grant | Verdict::Deny(_), Subject::Task(_)) => Ok(None),
                _ => Err(
                    Problem::from(Denial::new(Ground::Unknown, "no such question is open"))
                        .hint("`proctor status` lists those that are"),
                ),
            };
        };
        let task = match question
            .message
            .task
            .filter(|_| question.message.run.is_some())
        {
            Some(id) => self
                .site
                .store
                .task(id)
                .await?
                .filter(|task| !task.has_ended()),
            None => None,
        };
        let session = match &task {
            Some(task) => Some(
                Session::reopen(&self.site, vec![task.spec.clone()], user.caller.env.clone())
                    .await?,
            ),
            None => None,
        };
        let answer = match verdict {
            Verdict::Answer(text) if question.wants.is_none() => text,
            Verdict::Answer(why) | Verdict::Deny(Some(why)) => format!("denied: {why}"),
            Verdict::Deny(None) => "denied".into(),
            Verdict::Grant => {
                self.grant(
                    &question,
                    task.as_ref()
                        .map_or(super::visitor::OUTSIDE_ROLE, |task| &task.spec.role),
                    &user.caller,
                )
                .await?
            }
        };
        Denial::unless_within("the answer", answer.len(), BODY_LIMIT, "bytes")?;
        self.reply(&question, &answer).await?;
        if let Some(task) = task {
            let id = task.id;
            let next = self
                .site
                .store
                .read(move |tables| tables.questions(Some(id)))
                .await?
                .into_iter()
                .find(|other| other.answer.is_none());
            for desk in self.site.board.desks_of(id) {
                desk.ask(
                    next.as_ref()
                        .filter(|next| next.message.from == desk.name()),
                )
                .await;
            }
            if next.is_none() {
                // It may have gone on and ended meanwhile, and then this is refused.
                let _ = self.release_with(&task, Command::Answered, session).await;
                self.resume_interrupted(&[id], user.caller.clone()).await?;
            }
        }
        Ok(Some(Question {
            answer: Some(answer),
            ..question
        }))
    }

    /// Answers in the supervisor's name, to the asker alone.
    pub(super) async fn reply(&self, question: &Question, answer: &str) -> Result<(), Problem> {
        let asked = &question.message;
        let entry = Entry {
            from: SUPERVISOR.into(),
            to: Some(asked.from.clone()),
            kind: MessageKind::Answer.to_string(),
            body: answer.into(),
            reply_to: Some(asked.seq),
            at: Default::default(),
            ..asked.clone()
        };
        let seq = asked.seq;
        Ok(self
            .site
            .store
            .write(move |tables| {
                tables
                    .answer(seq, &entry.body)
                    .and_then(|_| tables.record(&entry).map(drop))
            })
            .await?)
    }
}
