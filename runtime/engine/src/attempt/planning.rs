//! A team's plan: checking what the planner has proposed, and putting the subtasks' work together.

use std::sync::Arc;

use proctor_agents::Occasion;
use proctor_kernel::board::{Actor, Card, Kind, State};
use proctor_kernel::{Checks, Code, IMPLEMENTER, Phase, Plan, Reason, Report, Spec, Task, TaskId};
use proctor_sandbox::blocking;
use proctor_sandbox::git::{self, Graft, Oid, Repo};
use proctor_store::Tables;
use proctor_verifier::Globs;

use super::run::Ending;
use super::{Context, environment_error};
use crate::roles::Roles;
use crate::session::Session;
use crate::{intake, oid};

const SUBTASK_LIMIT: usize = 30;
const CHANGELOG: &str = "CHANGELOG.md";
/// How a line of a subtask's last words begins that is meant for the changelog.
pub(super) const CHANGELOG_MARK: &str = "Changelog:";

fn subtasks(tables: Tables<'_>, leader: TaskId) -> proctor_store::Result<Vec<Card>> {
    let cards = tables
        .family(leader)?
        .into_iter()
        .rev()
        .filter(|id| *id != leader)
        .filter_map(|id| tables.card(id).transpose());
    cards
        .filter(|card| !card.as_ref().is_ok_and(|card| card.is_deleted))
        .collect()
}

impl Context {
    /// A new plan supersedes all of the last one that is not done. A planner that was cut off keeps its own.
    pub(super) async fn clear_the_table(&self) -> Result<(), Reason> {
        let (id, goes_on) = (self.task.id, self.interrupted_predecessor().is_some());
        let clear = move |tables: Tables<'_>| {
            for card in subtasks(tables, id)?
                .into_iter()
                .filter(|card| matches!(card.state, State::Failed | State::Blocked))
            {
                tables.save(
                    Some(&card),
                    Card {
                        state: State::Cancelled,
                        ..card.clone()
                    },
                    &Actor::Supervisor,
                    ("superseded", String::new()),
                )?;
            }
            if goes_on {
                Ok(())
            } else {
                tables.drop_proposals(id)
            }
        };
        self.site
            .store
            .write(clear)
            .await
            .map_err(environment_error)
    }

    pub(super) async fn conclude_planning(
        &self,
        roles: &Roles,
        Ending {
            failure,
            claim,
            worked,
            ..
        }: Ending,
    ) -> Result<Report, Reason> {
        let (id, run) = (self.task.id, self.task.spec.run);
        let (cards, team) = self
            .site
            .store
            .read(move |tables| Ok((subtasks(tables, id)?, tables.run(run)?)))
            .await
            .map_err(environment_error)?;
        let proposed: Vec<_> = cards
            .iter()
            .filter(|card| card.state == State::Proposed)
            .collect();
        let is_done = |id: TaskId| {
            cards
                .iter()
                .any(|card| card.id == id && card.state == State::Done)
        };
        let check = || {
            if proposed.len() > SUBTASK_LIMIT {
                return Err(format!(
                    "it has {} subtasks, and the limit is {SUBTASK_LIMIT}",
                    proposed.len()
                ));
            }
            let specify = |card: &&Card| {
                let spec = self
                    .specify(card, roles, &proposed, is_done)
                    .map_err(|why| format!("the subtask \"{}\" {why}", card.title));
                spec.map(|spec| (card.id, spec))
            };
            proposed.iter().map(specify).collect()
        };
        let subtasks = match (failure, check()) {
            (None, Ok(subtasks)) => subtasks,
            (failure, checked) => {
                let invalid = checked.err().map(|why| {
                    Reason::new(Code::PlanInvalid, format!("the plan is not valid: {why}"))
                });
                return Ok(Report::Implemented {
                    patch: None,
                    claim,
                    failure: failure.or(invalid),
                    worked,
                });
            }
        };
        let carried = team
            .iter()
            .filter(|task| task.spec.team() == self.task.spec.team() && is_done(task.id))
            .map(|task| task.id)
            .collect();
        Ok(Report::Planned(
            Plan {
                summary: claim.unwrap_or_default(),
                subtasks,
                carried,
                is_accepted: false,
            }
            .into(),
            worked,
        ))
    }

    /// The board has refused cycles and broken globs already. A plan can widen nothing that the user has set.
    fn specify(
        &self,
        card: &Card,
        roles: &Roles,
        plan: &[&Card],
        is_done: impl Fn(TaskId) -> bool,
    ) -> Result<Spec, String> {
        let (leader, name) = (
            self.task.spec.clone(),
            card.role.as_deref().unwrap_or(IMPLEMENTER),
        );
        let known =
            || Vec::from_iter(roles.called_on(Occasion::Plan).map(|role| &*role.name)).join(", ");
        let role = roles
            .called_on(Occasion::Plan)
            .find(|role| role.name == name)
            .ok_or_else(|| format!("names the role `{name}`, which is none of {}", known()))?;
        let owns = intake::globs("owns", &card.owns)
            .map_err(|problem| format!("has a fault: {problem}"))?;
        let (after, outside): (Vec<_>, Vec<_>) = card
            .depends_on
            .iter()
            .filter(|id| !is_done(**id))
            .partition(|id| plan.iter().any(|other| other.id == **id));
        let allowed = Globs::new(&leader.owns).map_err(|error| error.to_string())?;
        let is_within = |glob: &String| {
            leader.owns.is_empty()
                || leader.owns.contains(glob)
                || (allowed.matches(glob)
                    && allowed.matches(&glob.replace("**", "a/b").replace(['*', '?'], "a"))
                    && !glob.contains(['{', '[']))
        };
        let faults = [
            (
                card.parent != Some(self.task.id),
                "is under another subtask".into(),
            ),
            (
                card.kind == Kind::Note && role.can_write(),
                "is a note; give it a role that only reads".into(),
            ),
            (owns.is_empty() && role.can_write(), "has no `owns`".into()),
            (
                !owns.iter().all(is_within),
                format!(
                    "owns more than the task, which has {}",
                    leader.owns.join(", ")
                ),
            ),
            (
                !outside.is_empty(),
                "depends on a task that is no part of the plan".into(),
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(fault);
        }
        let cast = leader
            .crew
            .as_ref()
            .and_then(|crew| crew.player(name))
            .filter(|_| name != IMPLEMENTER);
        Ok(Spec {
            goal: card.goal(),
            role: name.into(),
            after,
            destination: None,
            traceparent: Some(crate::telemetry::Spot::of(&self.task, None).traceparent()),
            owns,
            target: leader.team().map(|team| team.branch.clone()),
            workers: cast.map_or(self.task.workers().to_vec(), |worker| vec![worker.clone()]),
            checks: Checks {
                must_pass: Vec::new(),
                hidden: None,
                ..leader.checks.clone()
            },
            limits: proctor_kernel::Limits {
                best_of: if cast.is_some() {
                    1
                } else {
                    leader.limits.best_of
                },
                ..leader.limits
            },
            ..leader
        })
    }

    /// The tip of the team's branch, once a subtask has put something there.
    pub(super) fn team_tip(&self, repo: &Repo) -> git::Result<Option<Oid>> {
        self.task
            .spec
            .team()
            .map_or(Ok(None), |team| repo.tip(&team.branch))
    }

    /// A leader's first patch is its subtasks' work, and their lines for the changelog.
    pub(super) async fn assemble(&self, session: &Arc<Session>) -> Result<Option<Report>, Reason> {
        let has_patch = self
            .task
            .lineage(Some(self.attempt()))
            .any(|attempt| attempt.patch.is_some());
        let Some(plan) = self
            .task
            .plan
            .clone()
            .filter(|plan| !self.is_consultation() && !has_patch && !plan.subtasks.is_empty())
        else {
            return Ok(None);
        };
        let run = self.task.spec.run;
        let mut parts = self
            .site
            .store
            .read(move |tables| tables.run(run))
            .await
            .map_err(environment_error)?;
        parts.retain(|task| plan.ids().any(|id| id == task.id));
        let (context, repo) = (self.clone(), session.repo.clone());
        let assemble = move || {
            // Only what a subtask has put there is taken from the branch, whoever has moved that since.
            let mut tips = parts.iter().filter_map(|task| {
                if let Phase::Done(result) = &task.phase {
                    Some(oid(&result.tip))
                } else {
                    None
                }
            });
            let Some(first) = tips.next() else {
                return Ok(None);
            };
            let tip = tips.try_fold(first, |newest, tip| {
                repo.is_ancestor(&newest, &tip)
                    .map(|is_newer| if is_newer { tip } else { newest })
            })?;
            context.report(Report::Based(context.task.spec.base.clone()));
            context.report(Report::Assembled(
                parts.iter().flat_map(approved_holds).collect(),
            ));
            let patch = context.adopt(
                &repo,
                &context.base(),
                &with_changelog(&repo, tip, &parts, &context.task.spec)?,
            )?;
            Ok::<_, git::Error>(Some(Report::Implemented {
                patch: Some(patch),
                claim: None,
                failure: None,
                worked: Default::default(),
            }))
        };
        blocking(assemble).await.map_err(environment_error)
    }
}

/// Old failures are not among them: only the whole can show whether those are mended.
fn approved_holds(task: &Task) -> Vec<Code> {
    let approval = task.work().and_then(|attempt| attempt.approval.as_ref());
    let codes = approval
        .into_iter()
        .flat_map(|approval| &approval.covers)
        .map(|hold| hold.code);
    codes
        .chain(task.provided.as_ref().map(|_| Code::ApprovalRequired))
        .filter(|code| *code != Code::OldFailures)
        .collect()
}

fn with_changelog(repo: &Repo, tip: Oid, parts: &[Task], spec: &Spec) -> git::Result<Oid> {
    let words = parts
        .iter()
        .filter_map(|task| task.work()?.claim.as_deref());
    let lines: String = words
        .flat_map(str::lines)
        .filter_map(|line| line.trim().strip_prefix(CHANGELOG_MARK))
        .map(|line| format!("- {:.300}\n", line.trim()))
        .collect();
    let is_owned =
        spec.owns.is_empty() || Globs::new(&spec.owns).is_ok_and(|owns| owns.matches(CHANGELOG));
    let Some(old) = repo
        .objects()?
        .at(repo, tip.clone())
        .file(CHANGELOG)?
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .filter(|_| is_owned && !lines.is_empty())
    else {
        return Ok(tip);
    };
    let mut graft = Graft::default();
    graft.write(repo, CHANGELOG, &add_unreleased(&old, &lines))?;
    graft.commit(repo, &tip, &tip)
}

/// At the top of the section for what is not released, which is made if there is none.
fn add_unreleased(changelog: &str, lines: &str) -> String {
    let text = changelog.replace("\r\n", "\n");
    let section = if text.starts_with("## ") {
        Some(0)
    } else {
        text.find("\n## ").map(|at| at + 1)
    };
    let (head, rest) = text.split_at(section.unwrap_or(text.len()));
    let (heading, body) = rest.split_once('\n').unwrap_or((rest, ""));
    let (heading, body) = if heading.to_lowercase().contains("unreleased") {
        (heading, body.trim_start_matches('\n'))
    } else {
        ("## Unreleased", rest)
    };
    let gap = if body.is_empty() || body.starts_with(['-', '*']) {
        ""
    } else {
        "\n"
    };
    let new = format!("{}\n\n{heading}\n\n{lines}{gap}{body}", head.trim_end())
        .trim_start()
        .to_owned();
    if changelog.contains("\r\n") {
        new.replace('\n', "\r\n")
    } else {
        new
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_go_under_the_unreleased_heading() {
        for (old, new) in [
            ("# Log\n", "# Log\n\n## Unreleased\n\n- a\n"),
            (
                "# Log\r\n\r\n## 1.0\r\n",
                "# Log\r\n\r\n## Unreleased\r\n\r\n- a\r\n\r\n## 1.0\r\n",
            ),
            (
                "## [Unreleased]\n\n- b\n\n## 1.0\n",
                "## [Unreleased]\n\n- a\n- b\n\n## 1.0\n",
            ),
        ] {
            assert_eq!(super::add_unreleased(old, "- a\n"), new);
        }
    }
}
