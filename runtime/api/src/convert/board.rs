//! Cards, and all else that is on the board.

use proctor_engine::{Details, Dossier, Import, Problem};
use proctor_kernel::TaskId;
use proctor_kernel::board::{Card, Edit, Entry, Question, State};
use proctor_proto::v1;
use proctor_store::{Artifact, Learning};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{reason, without_blanks};

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn pairs<A: ToString, B: ToString, C: FromIterator<(String, String)>>(
    pairs: impl IntoIterator<Item = (A, B)>,
) -> C {
    pairs
        .into_iter()
        .map(|(a, b)| (a.to_string(), b.to_string()))
        .collect()
}

pub(crate) fn card(card: Card) -> v1::Card {
    let (base, verify) = card.pin.map(|pin| (pin.base.0, pin.checks.verify)).unzip();
    v1::Card {
        id: card.id.to_string(),
        title: card.title,
        kind: card.kind.to_string(),
        state: card.state.to_string(),
        stage: card.stage,
        priority: card.priority,
        labels: card.labels,
        parent: card.parent.map(|id| id.to_string()),
        depends_on: texts(card.depends_on),
        owns: card.owns,
        description: card.description,
        checklist: texts(card.checklist),
        collaborators: pairs(card.collaborators),
        source: card.source,
        owner: card
            .owner
            .filter(|_| card.state != State::Open || card.is_stalled),
        stalled: card.is_stalled,
        unvetted: card.is_unvetted,
        ready: false,
        deleted: card.is_deleted,
        reasons: card.reasons.into_iter().map(reason).collect(),
        summary: card.summary,
        base,
        verify,
        result: card.result.map(|result| v1::Integration {
            branch: result.branch,
            commit: result.commit.0,
            tip: result.tip.0,
        }),
        approvals: card.approvals,
        repository: card.repository.display().to_string(),
        creator: card.creator,
        created: card.created.to_string(),
        updated: card.updated.to_string(),
        version: card.version,
        key: card.key,
        role: card.role,
    }
}

pub(crate) fn listed((own, ready): (Card, bool)) -> v1::Card {
    v1::Card { ready, ..card(own) }
}

pub(crate) fn details(details: Details) -> v1::Details {
    v1::Details {
        card: Some(listed((details.card, details.is_ready))),
        prerequisites: pairs(details.prerequisites),
        subtasks: pairs(details.children),
        artifacts: details.artifacts.into_iter().collect(),
        comments: details.comments.into_iter().map(event).collect(),
    }
}

pub(crate) fn event(entry: Entry) -> v1::Event {
    v1::Event {
        seq: entry.seq,
        at: entry.at.to_string(),
        from: entry.from,
        to: entry.to,
        kind: entry.kind,
        task: entry.task.map(|id| id.to_string()),
        reply_to: entry.reply_to,
        body: entry.body,
    }
}

pub(crate) fn question(question: Question) -> v1::Question {
    v1::Question {
        id: format!("q{}", question.message.seq),
        task: question.message.task.map(|id| id.to_string()),
        text: question.text(),
        is_request: question.wants.is_some(),
    }
}

pub(crate) fn learning(
    Learning {
        id,
        standing,
        author,
        text,
        cites,
        remark,
        ..
    }: Learning,
) -> v1::Learning {
    v1::Learning {
        id,
        standing: json!(standing).as_str().unwrap_or_default().into(),
        author,
        text,
        cites,
        remark,
    }
}

pub(crate) fn artifact(
    Artifact {
        name,
        version,
        media_type,
        content,
    }: Artifact,
) -> v1::Artifact {
    v1::Artifact {
        name,
        version,
        media_type,
        content,
    }
}

pub(crate) fn dossier(dossier: Dossier) -> v1::Dossier {
    v1::Dossier {
        card: Some(card(dossier.card)),
        links: pairs(dossier.links),
        comments: dossier.comments.into_iter().map(event).collect(),
        artifacts: dossier.artifacts.into_iter().map(artifact).collect(),
    }
}

/// The kernel's types have the same names for their fields as the messages.
pub(crate) fn read<T: DeserializeOwned>(value: Value) -> Result<T, Problem> {
    serde_json::from_value(value).map_err(|error| {
        Problem::invalid(error.to_string().replace("unknown variant", "there is no"))
    })
}

pub(crate) fn edit(card: Option<v1::Card>, clear: &[String]) -> Result<Edit, Problem> {
    let mut fields = without_blanks(card.unwrap_or_default());
    for name in clear {
        fields[name] = match &**name {
            "description" | "role" => json!(""),
            "priority" | "parent" => json!(0),
            "labels" | "checklist" | "depends_on" | "owns" => json!([]),
            "collaborators" => json!({}),
            _ => {
                return Err(Problem::invalid(format!(
                    "a task has no `{name}` that can be emptied"
                )));
            }
        };
    }
    read(fields)
}

pub(crate) fn import(file: v1::import_request::File) -> Result<Import, Problem> {
    let v1::Dossier {
        card,
        comments,
        artifacts,
        links,
    } = file.dossier.unwrap_or_default();
    let comment = |event: v1::Event| {
        let at = Some(&event.at)
            .filter(|at| !at.is_empty())
            .map(|at| at.parse())
            .transpose()
            .map_err(Problem::invalid)?;
        Ok(Entry {
            seq: event.seq,
            at: at.unwrap_or_default(),
            from: event.from,
            to: event.to,
            kind: event.kind,
            reply_to: event.reply_to,
            body: event.body,
            ..Entry::default()
        })
    };
    let dossier = || {
        Ok(Dossier {
            card: read(without_blanks(card.unwrap_or_default()))?,
            links: read(json!(links))?,
            comments: comments
                .into_iter()
                .map(comment)
                .collect::<Result<_, Problem>>()?,
            artifacts: artifacts
                .into_iter()
                .map(|own| Artifact {
                    name: own.name,
                    content: own.content,
                    ..Artifact::default()
                })
                .collect(),
        })
    };
    let dossier = dossier()
        .map_err(|problem: Problem| Problem::invalid(format!("{}: {problem}", file.name)))?;
    Ok(Import {
        file: file.name,
        dossier,
        is_edited: file.edited,
    })
}

/// Where a page of cards ended.
pub(crate) fn page_token(last: &Card) -> String {
    format!("{}_{}", last.priority, last.id)
}

pub(crate) fn page_end(token: &str) -> Result<Option<(i32, TaskId)>, Problem> {
    let parse = || {
        token
            .split_once('_')
            .and_then(|(priority, id)| priority.parse().ok().zip(id.parse().ok()))
    };
    (!token.is_empty())
        .then(|| parse().ok_or(Problem::invalid("that is not a page's token")))
        .transpose()
}
