//! Cards in words.

use console::style;
use proctor_proto::v1::{Card, Details, Event, VerifyCardResponse};
use serde_json::{Value, json};

use crate::report::Block;
use crate::terminal::inert;

fn state(card: &Card) -> &str {
    match card {
        Card { deleted: true, .. } => "deleted",
        Card { stalled: true, .. } => "stalled",
        Card { unvetted: true, .. } => "unvetted",
        Card { ready: true, .. } => "ready",
        _ => &card.state,
    }
}

fn listed<A: std::fmt::Display, B: std::fmt::Display>(
    pairs: impl IntoIterator<Item = (A, B)>,
) -> String {
    Vec::from_iter(
        pairs
            .into_iter()
            .map(|(name, remark)| format!("{name} ({remark})")),
    )
    .join(", ")
}

pub(crate) fn table(cards: &[Card]) -> String {
    if cards.is_empty() {
        return "no such tasks; add one with: proctor task create \"<title>\"".into();
    }
    let row = |card: &Card| {
        let remarks = card
            .labels
            .iter()
            .map(|label| format!(" #{label}"))
            .chain(card.parent.iter().map(|parent| format!(" under {parent}")))
            .chain(card.owner.iter().map(|owner| format!(" @{owner}")));
        format!(
            "\n{:>5}  {:<9}  {:<9}  {:>4}  {}{}",
            card.id,
            state(card),
            inert(&card.stage),
            card.priority,
            inert(&card.title),
            style(inert(&remarks.collect::<String>())).dim()
        )
    };
    format!(
        "{:>5}  {:<9}  {:<9}  {:>4}  TITLE",
        "ID", "STATE", "STAGE", "PRIO"
    ) + &String::from_iter(cards.iter().map(row))
}

pub(crate) fn summary(card: &Card) -> Block {
    let id = &card.id;
    let mut block = Block(format!(
        "task {id} {}: {}",
        style(state(card)).bold(),
        inert(&card.title)
    ));
    card.reasons
        .iter()
        .for_each(|reason| block.row("why", &reason.message));
    card.result.iter().for_each(|result| {
        block.row(
            "branch",
            &format!("{} at {:.10}", result.branch, result.commit),
        )
    });
    block.row(
        "next",
        &match &*card.state {
            _ if card.deleted => format!("proctor task restore {id}"),
            "open" if card.ready && card.kind == "code" => format!("proctor run --task {id}"),
            "claimed" if card.owner() == "user" => format!("proctor task finish {id}"),
            "queued" | "running" => format!("proctor wait {id}"),
            "done" if card.result.is_some() => format!("proctor land {id}"),
            "waiting" => format!("proctor show {id}"),
            "failed" | "blocked" => format!("proctor show {id}\nproctor task reopen {id}"),
            _ => String::new(),
        },
    );
    block
}

pub(crate) fn details(details: &Details) -> String {
    let card = details.card.clone().unwrap_or_default();
    let mut block = summary(&card);
    let rows = [
        (
            "is",
            format!(
                "{} in {}, priority {}, version {}",
                card.kind, card.stage, card.priority, card.version
            ),
        ),
        (
            "filed",
            format!("by {} on {:.10}", card.creator, card.created),
        ),
        ("source", card.source().into()),
        ("role", card.role().into()),
        ("owner", card.owner().into()),
        ("with", listed(&card.collaborators)),
        ("labels", card.labels.join(", ")),
        ("owns", card.owns.join(", ")),
        ("under", card.parent().into()),
        ("after", listed(&details.prerequisites)),
        ("subtasks", listed(&details.subtasks)),
        (
            "pinned",
            card.base
                .iter()
                .map(|base| format!("`{}` on {base:.10}", card.verify()))
                .collect(),
        ),
        (
            "files",
            listed(
                details
                    .artifacts
                    .iter()
                    .map(|(name, version)| (name, format!("version {version}"))),
            ),
        ),
        ("about", card.description.clone()),
        ("to do", card.checklist.join("\n")),
        ("said", card.summary.clone()),
    ];
    rows.iter().for_each(|(label, text)| block.row(label, text));
    details.comments.iter().fold(block.0, |text, comment| {
        format!("{text}\n\n{}", event(comment))
    })
}

/// The card's fields, and beside them what is around it.
pub(crate) fn as_json(details: &Details) -> Value {
    let mut all = json!(details.card);
    for (name, value) in json!(details)
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name != "card")
    {
        all[name] = value.clone();
    }
    all
}

pub(crate) fn event(event: &Event) -> String {
    let remarks = event
        .task
        .iter()
        .map(|task| format!(" task {task}"))
        .chain(event.to.iter().map(|to| format!(" to {to}")))
        .chain(
            event
                .reply_to
                .iter()
                .map(|seq| format!(", in reply to {seq}")),
        );
    let heading = inert(&format!(
        "{}: {}{}",
        event.from,
        event.kind,
        remarks.collect::<String>()
    ))
    .replace('\n', " ");
    let mut block = Block(format!(
        "{} {heading}",
        style(format!("{:>5}  {:.19}Z ", event.seq, event.at)).dim()
    ));
    block.row("", &event.body);
    block.0
}

pub(crate) fn findings(findings: &VerifyCardResponse) -> String {
    let mut block = Block(
        if findings.reasons.is_empty() {
            "it would pass"
        } else {
            "it would not pass as it is"
        }
        .into(),
    );
    findings
        .reasons
        .iter()
        .for_each(|reason| block.row("why", &reason.message));
    findings
        .evidence
        .iter()
        .for_each(|evidence| block.evidence(evidence));
    block.0
}
