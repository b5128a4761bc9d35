//! A reviewed task under every order of events.

use super::*;
use crate::{Autonomy, Consultant, Crew, Plan, Team};

const REVIEWERS: [(&str, bool); 3] = [("reviewer", true), ("auditor", true), ("architect", false)];

/// What the attempt says next. With a `luck` of 0, all goes well.
fn reports(task: &Task, attempt: &Attempt, luck: u8) -> Vec<Report> {
    let tree = attempt.number.to_string();
    let ending = |code: Option<Code>| Report::Implemented {
        patch: None,
        claim: None,
        failure: code.map(|code| Reason::new(code, "why")),
        worked: Duration::ZERO,
    };
    match (attempt.step, &attempt.consultation, luck) {
        _ if task.halting.is_some() => vec![Report::Aborted(Reason::new(Code::Interrupted, ""))],
        (Some(Step::Implement), _, 1) => vec![ending(Some(Code::WorkerFailed))],
        (Some(Step::Implement), _, 2) => vec![ending(Some(Code::RateLimited))],
        (Some(Step::Implement), Some(own), _) if own.subject.is_none() => {
            vec![Report::Planned(
                Plan {
                    summary: String::new(),
                    subtasks: Vec::new(),
                    carried: Vec::new(),
                    is_accepted: false,
                }
                .into(),
                Duration::ZERO,
            )]
        }
        (Some(Step::Implement), Some(own), _) => vec![ending(
            (luck == 3 && own.consultant.blocks).then_some(Code::Vetoed),
        )],
        (Some(Step::Implement), None, _) => vec![
            Report::Based(ObjectId("base".into())),
            implemented(&tree, 1),
        ],
        (Some(Step::Verify), _, 1) => vec![Report::Verified(evidence(&tree, failed()))],
        (Some(Step::Verify), ..) => {
            let reviewers = REVIEWERS.map(|(role, blocks)| Consultant {
                role: role.into(),
                blocks,
            });
            vec![
                Report::Reviewers(reviewers.into()),
                Report::Verified(evidence(&tree, Verdict::Passed)),
            ]
        }
        _ => vec![Report::Integrated(Integration {
            branch: String::new(),
            commit: ObjectId(tree.clone()),
            tip: ObjectId(tree),
        })],
    }
}

fn decide(task: Task, command: Command) -> Task {
    let Ok(Decision { task, effects, .. }) = task.decide(command, NOW) else {
        return task;
    };
    for effect in effects {
        let Effect::Start(number, Step::Integrate) = effect else {
            continue;
        };
        let patch = task.attempt(number).unwrap();
        let has_approved = |role| {
            task.consultations_on(Some(number))
                .any(|own| task.role_of(own) == role && own.step.is_none() && own.failure.is_none())
        };
        assert!(
            patch.approval.is_some() || (has_approved("reviewer") && has_approved("auditor")),
            "{task:#?}"
        );
        assert!(
            patch.notes_heard == task.notes.len()
                && task.plan.as_ref().is_some_and(|plan| plan.is_accepted)
        );
    }
    task
}

fn advance(task: Task, place: usize, luck: u8) -> Task {
    let running: Vec<_> = task
        .all_attempts()
        .filter(|attempt| attempt.step.is_some())
        .cloned()
        .collect();
    assert_eq!(
        task.phase == Phase::Running,
        !running.is_empty(),
        "{task:#?}"
    );
    match running.get(place % running.len().max(1)) {
        Some(attempt) => reports(&task, attempt, luck)
            .into_iter()
            .fold(task, |task, report| {
                decide(task, Command::Report(attempt.number, report))
            }),
        None => [Command::Admit, approve(), Command::Resume(BUDGET)]
            .into_iter()
            .fold(task, decide),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn only_an_approved_patch_is_integrated_and_the_task_comes_to_an_end(best_of in 1..3_u32, steps in prop::collection::vec((0..3_usize, 0..10_u8), 0..60)) {
        let team = Team { autonomy: Autonomy::Supervised, branch: String::new(), advisers: vec!["architect".into()] };
        let mut spec = Spec { crew: Some(Crew { team: Some(team), ..Crew::default() }), ..spec("Fix it") };
        (spec.limits.best_of, spec.limits.agents) = (best_of, 200);
        let mut task = Task::create(TaskId(7), spec, NOW).task;
        for (place, luck) in steps {
            task = match (luck, place) {
                (9, 0) => decide(task, halt(Code::Crashed)),
                (9, 1) => decide(task, Command::Steer { note: String::new(), restarts: true }),
                (9, _) => decide(task, Command::Reject { note: Some(String::new()) }),
                _ => advance(task, place, luck),
            };
        }
        let task = (0..30).fold(task, |task, _| advance(task, 0, 0));
        prop_assert!(task.has_ended(), "{task:#?}");
    }
}
