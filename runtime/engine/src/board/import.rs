//! Takes cards in from files: all of them, or none. No file can make a task of code done.

use std::collections::HashMap;

use jiff::Timestamp;
use proctor_kernel::TaskId;
use proctor_kernel::board::{Card, Change, Denial, Edit, Entry, Kind, Stages, State, TEAM};
use proctor_sandbox::blocking;
use proctor_sandbox::git::{Oid, Repo};
use proctor_store::{Artifact, Filter, Tables};

use super::cards::apply;
use super::{Dossier, Visitor, artifacts};
use crate::site::Site;
use crate::{Engine, Problem, oid};

/// A card as a file has it. Its ids are those that the files use among themselves.
#[derive(Debug, Clone, Default)]
pub struct Import {
    pub file: String,
    pub dossier: Dossier,
    /// Whether a person has changed the file since it was written.
    pub is_edited: bool,
}

#[derive(Debug, Clone)]
pub struct Imported {
    pub id: TaskId,
    /// `created`, `updated` or `unchanged`.
    pub outcome: &'static str,
    pub remark: Option<String>,
}

impl Engine {
    /// With `force`, a file's edits are taken even if its card has changed since.
    pub async fn import(
        &self,
        user: &Visitor,
        imports: Vec<Import>,
        force: bool,
    ) -> Result<Vec<Imported>, Problem> {
        user.only_user()?;
        let repository = user.repository()?.to_owned();
        let (stages, caller) = (
            self.stages(&repository, &user.caller.env).await?,
            user.caller.clone(),
        );
        let (imports, has_landed) = blocking(move || {
            let repo = Repo::open(&caller.cwd, &caller.env)?;
            let is_on_head = |card: &Card| {
                card.result.as_ref().is_some_and(|result| {
                    result.commit.0.bytes().all(|byte| byte.is_ascii_hexdigit())
                        && repo
                            .is_ancestor(&oid(&result.commit), &Oid::new("HEAD"))
                            .unwrap_or(false)
                })
            };
            let has_landed: Vec<_> = imports
                .iter()
                .map(|import| is_on_head(&import.dossier.card))
                .collect();
            Ok::<_, Problem>((imports, has_landed))
        })
        .await?;

        let (user, site) = (user.clone(), self.site.clone());
        let write = move |tables: Tables<'_>| {
            let mut known = HashMap::new();
            for is_deleted in [false, true] {
                let all = Filter {
                    repository: Some(repository.clone()),
                    is_deleted,
                    limit: u32::MAX,
                    ..Filter::default()
                };
                known.extend(
                    tables
                        .find(&all)?
                        .into_iter()
                        .map(|(card, _)| (card.key, card.id)),
                );
            }
            let ids = number(&imports, &known, &site)?;
            let own: HashMap<_, _> = imports
                .iter()
                .zip(&ids)
                .filter(|(import, _)| import.dossier.card.id.0 != 0)
                .map(|(import, (id, _))| (import.dossier.card.id, *id))
                .collect();
            let (mut results, mut order) =
                (vec![None; imports.len()], Vec::from_iter(0..imports.len()));
            // New cards first, so that the others can refer to them.
            order.sort_by_key(|&index| !ids[index].1);
            let mut fresh = Vec::new();
            for index in order {
                let (import, (id, is_new)) = (&imports[index], ids[index]);
                let link = |other: TaskId| {
                    own.get(&other)
                        .copied()
                        .or(known.values().copied().find(|id| *id == other))
                        .ok_or(Denial::no_task(other))
                };
                let mut take = || {
                    let card = Card {
                        id,
                        repository: repository.clone(),
                        parent: import.dossier.card.parent.map(link).transpose()?,
                        depends_on: import
                            .dossier
                            .card
                            .depends_on
                            .iter()
                            .copied()
                            .map(link)
                            .collect::<Result<_, _>>()?,
                        ..import.dossier.card.clone()
                    };
                    if !is_new {
                        return update(tables, &user, card, (import.is_edited, force), &stages);
                    }
                    fresh.push(id);
                    create(tables, &user, card, import, has_landed[index], &stages)
                };
                results[index] = Some(take().map_err(|error| {
                    match error {
                        proctor_store::Error::Denied(denial) => Denial {
                            message: format!("{}: {denial}", import.file),
                            ..denial
                        }
                        .into(),
                        error => error,
                    }
                })?);
            }
            fresh
                .into_iter()
                .try_for_each(|id| tables.refresh_readiness(id))?;
            Ok(results.into_iter().flatten().collect())
        };
        Ok(self.site.store.write(write).await?)
    }
}

/// Each card's id on this board, and whether it is new there. A new one keeps its id if it can.
fn number(
    imports: &[Import],
    known: &HashMap<String, TaskId>,
    site: &Site,
) -> Result<Vec<(TaskId, bool)>, Denial> {
    let (mut ids, mut seen) = (vec![Default::default(); imports.len()], HashMap::new());
    let mut order = Vec::from_iter(0..imports.len());
    order.sort_by_key(|&index| imports[index].dossier.card.id.0.wrapping_sub(1));
    for index in order {
        let Import {
            file,
            dossier: Dossier { card, .. },
            ..
        } = &imports[index];
        for name in [card.key.clone(), card.id.to_string()]
            .into_iter()
            .filter(|name| !name.is_empty() && name != "0")
        {
            if let Some(other) = seen.insert(name, file) {
                return Err(Denial::invalid(format!(
                    "{file} and {other} are the same task; remove `id` and `key` from the copy"
                )));
            }
        }
        ids[index] = known
            .get(&card.key)
            .map_or_else(|| (site.reserve_id_near(card.id), true), |id| (*id, false));
    }
    Ok(ids)
}

fn edit(card: &Card) -> Edit {
    let card = card.clone();
    Edit {
        title: Some(card.title),
        description: Some(card.description),
        priority: Some(card.priority),
        labels: Some(card.labels),
        checklist: Some(card.checklist),
        parent: Some(card.parent.unwrap_or_default()),
        depends_on: Some(card.depends_on),
        owns: Some(card.owns),
        collaborators: Some(card.collaborators),
        source: card.source,
        stage: None,
        reason: None,
    }
}

fn create(
    tables: Tables<'_>,
    user: &Visitor,
    card: Card,
    import: &Import,
    has_landed: bool,
    stages: &Stages,
) -> proctor_store::Result<Imported> {
    let is_unproven = card.kind == Kind::Code && card.state == State::Done && !has_landed;
    let blank = Card {
        state: State::Open,
        is_filed: true,
        is_gated: stages.has_gates(),
        ..card.clone()
    };
    let mut new = blank.decide(
        Change::Edit(None, edit(&card).into()),
        &user.actor,
        &tables.surroundings(card.id, stages)?,
    )?;
    new.state = if card.state.has_ended() && !is_unproven {
        card.state
    } else {
        State::Open
    };
    if new.state == State::Done {
        new.stage = "done".into();
    } else if new.stage.is_empty() || new.stage == "done" {
        (new.stage, new.result) = (stages.first().into(), None);
    }
    if new.creator.is_empty() {
        (new.creator, new.created) = (user.name().into(), Timestamp::now());
    }
    let new = tables.restore(
        Card {
            version: card.version.max(1),
            ..new
        },
        &user.actor,
    )?;
    let mut seqs = HashMap::new();
    for comment in &import.dossier.comments {
        let reply_to = comment.reply_to.and_then(|seq| seqs.get(&seq).copied());
        let entry = Entry {
            repository: new.repository.clone(),
            task: Some(new.id),
            reply_to,
            to: comment.to.clone().or(Some(TEAM.into())),
            run: None,
            ..comment.clone()
        };
        seqs.insert(comment.seq, tables.record(&entry)?);
    }
    for Artifact { name, content, .. } in &import.dossier.artifacts {
        tables.add_artifact(new.id, &artifacts::new(name.clone(), content.clone())?)?;
    }
    Ok(Imported {
        id: new.id,
        outcome: "created",
        remark: is_unproven
            .then(|| "it is open here, since its verified commit is not on this branch".into()),
    })
}

fn update(
    tables: Tables<'_>,
    user: &Visitor,
    card: Card,
    (is_edited, force): (bool, bool),
    stages: &Stages,
) -> proctor_store::Result<Imported> {
    let (id, before) = (card.id, user.card(tables, card.id)?);
    let unchanged = |remark| {
        Ok(Imported {
            id,
            outcome: "unchanged",
            remark,
        })
    };
    if before.is_deleted {
        return unchanged(Some("it is deleted on the board".into()));
    }
    let stage = Some(card.stage.clone())
        .filter(|stage| !stage.is_empty() && stage != "done" && before.state != State::Done);
    let edit = Edit {
        stage,
        reason: Some("edited in its file".into()),
        ..edit(&card)
    };
    let ending = match (card.state, before.kind) {
        (state, _) if state == before.state => None,
        (State::Done, Kind::Code) if is_edited => {
            return Err(Denial::refused("only the verifier can make a task of code done").into());
        }
        (State::Done, Kind::Note) => Some(Change::Finish(card.summary)),
        (State::Cancelled, _) => Some(Change::Cancel),
        (State::Open, kind)
            if before.state.has_ended() && (before.state, kind) != (State::Done, Kind::Code) =>
        {
            Some(Change::Reopen)
        }
        _ => None,
    };
    let around = tables.surroundings(id, stages)?;
    // A file that nobody has edited may have come from another board, through git.
    if (!is_edited && card.updated <= before.updated)
        || (ending.is_none()
            && before.decide(
                Change::Edit(None, edit.clone().into()),
                &user.actor,
                &around,
            )? == before)
    {
        return unchanged(None);
    }
    if is_edited && card.version < before.version && !force {
        return Err(Denial::refused(format!("task {id} has changed on the board too; --force takes the file's version, and `export --force` the board's")).into());
    }
    let edit = Edit {
        stage: edit.stage.filter(|stage| *stage != before.stage),
        ..edit
    };
    let edited = apply(
        tables,
        user,
        &before,
        Change::Edit(None, edit.into()),
        stages,
    )?;
    ending
        .map(|change| apply(tables, user, &edited, change, stages))
        .transpose()?;
    Ok(Imported {
        id,
        outcome: "updated",
        remark: None,
    })
}
