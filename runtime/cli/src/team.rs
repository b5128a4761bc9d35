//! The rows of a report that are about a plan, reviews and roles.

use proctor_proto::v1::{Attempt, State, Task};

use crate::report::{Block, dollars};
use crate::terminal::first_line;

/// Until it is accepted, a plan is shown whole, since that is what the user agrees to.
pub(crate) fn plan(block: &mut Block, leader: &Task, subtasks: &[Task]) {
    let Some(plan) = &leader.plan else { return };
    block.row("plan", &plan.summary);
    for task in subtasks {
        let role = Some(&task.role)
            .filter(|role| *role != "implementer")
            .map(|role| format!(", {role}"))
            .unwrap_or_default();
        if task.state() != State::Proposed {
            block.row(
                &task.id,
                &format!(
                    "{} ({}{role}; {})",
                    task.title,
                    crate::json::state(task),
                    dollars(task.spend.unwrap_or_default())
                ),
            );
            continue;
        }
        let lists = [("owns", &task.owns), ("after", &task.after)]
            .into_iter()
            .filter(|(_, items)| !items.is_empty());
        let terms: String = lists
            .map(|(name, items)| format!("; {name} {}", items.join(", ")))
            .collect();
        block.row(&task.id, &format!("{} ({}{terms})", task.title, task.role));
        block.row(
            "",
            &Vec::from_iter(
                task.goal
                    .lines()
                    .skip(1)
                    .filter(|line| !line.is_empty())
                    .map(|line| format!("  {line}")),
            )
            .join("\n"),
        );
    }
}

pub(crate) fn reviews(block: &mut Block, task: &Task, subtasks: &[Task]) {
    let verdict = |own: &Attempt| {
        let words = first_line(own.claim()).trim();
        let verdict = match &own.failure {
            _ if own.running => "is at work",
            Some(failure) if failure.code == "vetoed" => "vetoed",
            Some(_) => "gave no verdict",
            None => "had no objection",
        };
        let tests = own
            .patch
            .as_ref()
            .map(|patch| format!("; its tests are kept as {}", patch.r#ref))
            .unwrap_or_default();
        format!(
            "{} {verdict}{}{tests}",
            own.role,
            if words.is_empty() {
                String::new()
            } else {
                format!(": {words:.120}")
            }
        )
    };
    let about = |task: &Task, label: String| {
        let is_last = |own: &Attempt| {
            task.consultations
                .iter()
                .all(|other| other.role != own.role || other.number <= own.number)
        };
        let last = task
            .consultations
            .iter()
            .filter(|own| own.subject.is_some() && own.subject == task.work && is_last(own));
        Vec::from_iter(last.map(|own| format!("{label}{}", verdict(own))))
    };
    let lines = subtasks
        .iter()
        .flat_map(|own| about(own, format!("{}: ", own.id)))
        .chain(about(task, String::new()));
    block.row("review", &Vec::from_iter(lines).join("\n"));
    let class = task
        .risk
        .iter()
        .filter(|risk| *risk == "high")
        .map(|_| "high, by its goal or its files");
    block.row(
        "risks",
        &Vec::from_iter(class.chain(task.risks.iter().map(|risk| first_line(risk)))).join("\n"),
    );
    if task.state() == State::Done && task.branch.is_none() {
        block.row("report", task.attempts.last().map_or("", Attempt::claim));
    }
}

pub(crate) fn spend_by_role(task: &Task) -> String {
    let spends = task
        .spend_by_role
        .iter()
        .filter(|(_, spend)| spend.tokens > 0 && task.spend_by_role.len() > 1);
    Vec::from_iter(spends.map(|(role, spend)| format!("{role} {}", dollars(*spend)))).join(", ")
}
