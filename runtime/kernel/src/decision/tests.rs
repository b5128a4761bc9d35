use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Checks, Limits, Money, ObjectId, Outcome, Program, Worker};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const BUDGET: Budget = Budget {
    usd: Money::dollars(10),
    tokens: None,
};

fn spec(goal: &str) -> Spec {
    Spec {
        goal: goal.into(),
        repository: "/shop/.git".into(),
        checkout: "/shop".into(),
        base: ObjectId("base".into()),
        uncommitted_on: None,
        worker: Worker {
            name: "claude".into(),
            program: Program::Claude,
            model: None,
        },
        checks: Checks {
            verify: "make test".into(),
            ..Checks::default()
        },
        limits: Limits {
            attempts: 3,
            timeout: Duration::from_secs(60),
            budget: BUDGET,
        },
        cold: false,
    }
}

fn implemented(tree: &str, files_changed: u64) -> Report {
    let patch = Patch {
        commit: ObjectId(format!("commit of {tree}")),
        tree: ObjectId(tree.into()),
        reference: String::new(),
        files_changed,
        lines_added: 0,
        lines_removed: 0,
        files: Vec::new(),
    };
    Report::Implemented {
        patch: Some(patch),
        claim: Some("All tests pass!".into()),
        failure: None,
    }
}

fn evidence(tree: &str, outcome: Outcome) -> Evidence {
    Evidence {
        tree: ObjectId(tree.into()),
        base: ObjectId("base".into()),
        command: "make test".into(),
        outcome,
        duration: Duration::ZERO,
        output: String::new(),
    }
}

fn spent(dollars: u64) -> Report {
    Report::Spent(Spend {
        tokens: 1,
        usd: Money::dollars(dollars),
        estimated: false,
    })
}

fn halt(code: Code) -> Command {
    Command::Halt(Reason::new(code, ""))
}

struct Run(Task);

impl Run {
    fn new() -> Self {
        Self(Task::create(TaskId(7), spec("Fix it"), NOW).task)
    }

    fn send(&mut self, command: Command) -> Result<Option<Effect>, Refusal> {
        let decision = self.0.decide(command, NOW)?;
        self.0 = decision.task;
        Ok(decision.effect)
    }

    fn report(&mut self, report: Report) -> Option<Effect> {
        self.send(Command::Report(self.0.attempt_number(), report))
            .unwrap()
    }

    fn state(&self) -> (&'static str, Option<Code>) {
        (
            self.0.phase.state(),
            self.0.phase.reason().map(|reason| reason.code),
        )
    }
}

#[test]
fn a_failing_patch_gets_two_repairs_and_no_more() {
    let mut run = Run::new();
    for next in [
        Some(Effect::Start(Step::Implement)),
        Some(Effect::Start(Step::Implement)),
        None,
    ] {
        assert_eq!(
            run.report(implemented("a", 1)),
            Some(Effect::Start(Step::Verify))
        );
        assert_eq!(
            run.report(Report::Verified(evidence("a", Outcome::Failed { code: 1 }))),
            next
        );
    }
    assert_eq!(run.state(), ("failed", Some(Code::TestsFailed)));
}

#[test]
fn evidence_about_anything_else_is_refused() {
    let mut run = Run::new();
    run.report(implemented("a", 1));
    let passed = evidence("a", Outcome::Passed);
    for foreign in [
        evidence("b", Outcome::Passed),
        Evidence {
            base: ObjectId("other".into()),
            ..passed.clone()
        },
        Evidence {
            command: "true".into(),
            ..passed.clone()
        },
    ] {
        assert_eq!(
            run.send(Command::Report(1, Report::Verified(foreign))),
            Err(Refusal::ForeignEvidence)
        );
    }
    assert_eq!(
        run.report(Report::Verified(passed)),
        Some(Effect::Start(Step::Integrate))
    );
}

#[test]
fn a_task_out_of_money_waits_until_it_gets_more() {
    let mut run = Run::new();
    assert_eq!(run.report(spent(9)), None);
    assert_eq!(run.report(spent(1)), Some(Effect::Stop));
    assert_eq!(run.report(implemented("a", 1)), None);
    assert_eq!(run.state(), ("waiting", Some(Code::BudgetExhausted)));

    assert!(matches!(
        run.send(Command::Resume(BUDGET)),
        Err(Refusal::NoBudget(_))
    ));
    let more = Budget {
        usd: Money::dollars(11),
        ..BUDGET
    };
    assert_eq!(
        run.send(Command::Resume(more)),
        Ok(Some(Effect::Start(Step::Implement)))
    );
    assert!(!run.0.attempts.iter().any(|attempt| attempt.needs_repair()));
}

#[test]
fn a_finished_patch_is_verified_after_an_interruption_without_another_attempt() {
    let mut run = Run::new();
    run.report(implemented("a", 1));
    run.send(halt(Code::Interrupted)).unwrap();
    run.report(Report::Aborted(Reason::new(Code::Interrupted, "")));
    assert_eq!(
        run.send(Command::Resume(BUDGET)),
        Ok(Some(Effect::Start(Step::Verify)))
    );
    assert_eq!(run.0.attempt_number(), 1);
}

#[test]
fn a_cancellation_outlives_a_crash_and_a_passing_check() {
    let mut run = Run::new();
    run.report(implemented("a", 1));
    run.send(halt(Code::Cancelled)).unwrap();
    run.send(halt(Code::Interrupted)).unwrap();
    run.report(Report::Verified(evidence("a", Outcome::Passed)));
    assert_eq!(run.state(), ("cancelled", Some(Code::Cancelled)));
}

#[test]
fn any_goal_gives_a_valid_branch_name() {
    for (goal, branch) in [
        (
            "Reject unterminated strings with a position",
            "proctor/7-reject-unterminated-strings",
        ),
        ("  Fix total()..lock\nMore", "proctor/7-fix-total-lock"),
        ("合計を直す", "proctor/7"),
    ] {
        assert_eq!(
            Task::create(TaskId(7), spec(goal), NOW).task.branch_name(),
            branch
        );
    }
}

/// A command, with how many attempts back its sender is.
fn commands() -> impl Strategy<Value = Vec<(u32, Command)>> {
    let tree = || prop::sample::select(vec!["a", "b"]);
    let code = || {
        prop::sample::select(vec![
            Code::Cancelled,
            Code::Interrupted,
            Code::InternalError,
            Code::KeyRejected,
        ])
    };
    let outcome = prop::sample::select(vec![
        Outcome::Passed,
        Outcome::Failed { code: 1 },
        Outcome::TimedOut,
    ]);
    let report = prop_oneof![
        2 => (0..8u64).prop_map(spent),
        4 => (tree(), 0..3u64).prop_map(|(tree, files)| implemented(tree, files)),
        6 => (tree(), outcome).prop_map(|(tree, outcome)| Report::Verified(evidence(tree, outcome))),
        4 => Just(Report::Integrated { branch: "proctor/7".into() }),
        1 => code().prop_map(|code| Report::Aborted(Reason::new(code, ""))),
    ];
    let command = prop_oneof![
        16 => report.prop_map(|report| Command::Report(0, report)),
        1 => code().prop_map(halt),
        3 => (5..30u64).prop_map(|usd| Command::Resume(Budget { usd: Money::dollars(usd), ..BUDGET })),
    ];
    prop::collection::vec((prop_oneof![9 => Just(0), 1 => Just(1)], command), 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_promises_hold_in_any_order_of_events(commands in commands()) {
        let Decision { mut task, mut events, .. } = Task::create(TaskId(7), spec("Fix it"), NOW);
        for (lag, command) in commands {
            let (command, is_stale) = match command {
                Command::Report(_, report) => (Command::Report(task.attempt_number() - lag, report), lag > 0),
                command => (command, false),
            };
            let Ok(decision) = task.decide(command, NOW) else { continue };
            prop_assert!(!is_stale);
            prop_assert!(matches!(task.phase, Phase::Running(_) | Phase::Waiting(_)), "an ended task changed");
            task = decision.task;
            events.extend(decision.events);

            if decision.effect == Some(Effect::Start(Step::Implement)) {
                prop_assert!(task.spend().usd < task.spec.limits.budget.usd);
            }
            if matches!(task.phase, Phase::Running(Step::Integrate) | Phase::Done { .. }) {
                let attempt = task.attempts.last().unwrap();
                let (patch, evidence) = (attempt.patch.as_ref().unwrap(), attempt.evidence.as_ref().unwrap());
                prop_assert!(patch.files_changed > 0 && evidence.tree == patch.tree);
                prop_assert_eq!(evidence.outcome, Outcome::Passed);
            }
            prop_assert!(task.attempts.iter().filter(|attempt| attempt.needs_repair()).count() <= 3);
        }
        prop_assert_eq!(Task::replay(task.id, events.into_iter().map(|event| (NOW, event))), Some(task));
    }
}
