mod team;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{
    Charge, Checks, Integration, Limits, Money, ObjectId, Patch, Program, Spend, Verdict, Worker,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const BUDGET: Budget = Budget {
    usd: Money::dollars(10),
    tokens: u64::MAX,
};

fn spec(goal: &str) -> Spec {
    Spec {
        goal: goal.into(),
        name: None,
        run: crate::Run {
            first: TaskId(7),

            jobs: 8,
        },
        after: Vec::new(),
        owns: Vec::new(),
        target: None,
        repository: "/shop/.git".into(),
        checkout: "/shop".into(),
        base: ObjectId("base".into()),
        uncommitted_on: None,
        workers: vec![Worker {
            name: "claude".into(),
            program: Program::Claude,
            model: None,
            subscription: false,
        }],
        checks: Checks {
            verify: "make test".into(),
            ..Checks::default()
        },
        limits: Limits {
            attempts: 3,
            best_of: 1,
            timeout: Duration::from_secs(60),
            budget: BUDGET,
            attempt_budget: BUDGET,
            task_time: Duration::from_secs(3600),
            silence: Duration::MAX,
            agents: 20,
            messages: 0,
            depth: 1,
            memory: 0,
            processes: 0,
            disk: 0,
            output: 0,
        },
        cold: false,
        pool: None,
        role: crate::IMPLEMENTER.into(),
        roles: None,
        crew: None,
        traceparent: None,
        destination: None,
    }
}

fn implemented(tree: &str, files_changed: u64) -> Report {
    let patch = Patch {
        commit: ObjectId(format!("commit of {tree}")),
        tree: ObjectId(tree.into()),
        reference: String::new(),
        files_changed,
        lines_added: files_changed,
        lines_removed: 0,
        files: Vec::new(),
    };
    Report::Implemented {
        patch: Some(patch),
        claim: Some("All tests pass!".into()),
        failure: None,
        worked: Duration::from_secs(60),
    }
}

fn evidence(tree: &str, verdict: Verdict) -> Evidence {
    Evidence {
        tree: ObjectId(tree.into()),
        base: ObjectId("base".into()),
        command: "make test".into(),
        verdict,
        exit_code: Some(0),
        duration: Duration::ZERO,
        output: String::new(),
        tests: None,
        test_changes: String::new(),
    }
}

fn failed() -> Verdict {
    Verdict::Failed(Reason::new(Code::TestsFailed, ""))
}

fn held(codes: &[Code]) -> Verdict {
    Verdict::Held(codes.iter().map(|&code| Reason::new(code, "")).collect())
}

fn approve() -> Command {
    Command::Approve {
        commit: String::new(),
    }
}

fn spent(dollars: u64) -> Report {
    Report::Spent(Charge {
        role: String::new(),
        model: String::new(),
        spend: Spend {
            usd: Money::dollars(dollars),
            ..Spend::default()
        },
    })
}

fn halt(code: Code) -> Command {
    Command::Halt(Reason::new(code, ""))
}

struct Run(Task, Timestamp);

impl Run {
    fn racing(best_of: u32) -> Self {
        let mut spec = spec("Fix it");
        spec.limits.best_of = best_of;
        let mut run = Self(Task::create(TaskId(7), spec, NOW).task, NOW);
        run.send(Command::Admit).unwrap();
        run
    }

    /// A task that the command queues is admitted at once.
    fn send(&mut self, command: Command) -> Result<Vec<Effect>, Refusal> {
        let decision = self.0.decide(command, self.1)?;
        self.0 = decision.task;
        if self.0.phase == Phase::Queued {
            self.send(Command::Admit)
        } else {
            Ok(decision.effects)
        }
    }

    fn report(&mut self, number: u32, report: Report) -> Vec<Effect> {
        self.send(Command::Report(number, report)).unwrap()
    }

    fn implement(&mut self, number: u32, tree: &str, size: u64) -> Vec<Effect> {
        self.report(number, Report::Based(ObjectId("base".into())));
        self.report(number, implemented(tree, size))
    }

    fn verify(&mut self, number: u32, tree: &str, verdict: Verdict) -> Vec<Effect> {
        self.report(number, Report::Verified(evidence(tree, verdict)))
    }

    fn state(&self) -> (&'static str, Option<Code>) {
        (
            self.0.phase.state(),
            self.0.phase.reasons().first().map(|reason| reason.code),
        )
    }
}

#[test]
fn a_failing_patch_gets_two_repairs_and_no_more() {
    let mut run = Run::racing(1);
    for (number, next) in [
        (1, &[Effect::Start(2, Step::Implement)][..]),
        (2, &[Effect::Start(3, Step::Implement)]),
        (3, &[]),
    ] {
        assert_eq!(
            run.implement(number, "a", 1),
            [Effect::Start(number, Step::Verify)]
        );
        assert_eq!(run.verify(number, "a", failed()), next);
    }
    assert_eq!(run.state(), ("failed", Some(Code::TestsFailed)));
}

#[test]
fn evidence_about_anything_else_is_refused() {
    let mut run = Run::racing(1);
    run.implement(1, "a", 1);
    let passed = evidence("a", Verdict::Passed);
    for foreign in [
        evidence("b", Verdict::Passed),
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
        run.report(1, Report::Verified(passed)),
        [Effect::Start(1, Step::Integrate)]
    );
}

#[test]
fn a_task_out_of_money_waits_until_it_gets_more() {
    let mut run = Run::racing(1);
    assert_eq!(run.report(1, spent(9)), []);
    assert_eq!(run.report(1, spent(1)), [Effect::Stop(1)]);
    assert_eq!(run.implement(1, "a", 1), []);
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
        Ok(vec![Effect::Start(2, Step::Implement)])
    );
    assert!(!run.0.attempts.iter().any(|attempt| attempt.needs_repair()));
}

#[test]
fn a_finished_patch_is_verified_after_an_interruption_without_another_attempt() {
    let mut run = Run::racing(1);
    run.implement(1, "a", 1);
    run.send(halt(Code::Interrupted)).unwrap();
    run.report(1, Report::Aborted(Reason::new(Code::Interrupted, "")));
    assert_eq!(
        run.send(Command::Resume(BUDGET)),
        Ok(vec![Effect::Start(1, Step::Verify)])
    );
}

#[test]
fn a_cancellation_outlives_a_crash_and_a_passing_check() {
    let mut run = Run::racing(1);
    run.implement(1, "a", 1);
    run.send(halt(Code::Cancelled)).unwrap();
    run.send(halt(Code::Interrupted)).unwrap();
    run.verify(1, "a", Verdict::Passed);
    assert_eq!(run.state(), ("cancelled", Some(Code::Cancelled)));
}

#[test]
fn an_approval_covers_what_was_shown_on_one_patch_for_a_day() {
    let mut run = Run::racing(1);
    let (one, both) = (
        held(&[Code::ApprovalRequired]),
        held(&[Code::ApprovalRequired, Code::TestsChanged]),
    );
    run.implement(1, "a", 1);
    assert_eq!(run.verify(1, "a", one.clone()), []);
    assert_eq!(
        run.send(Command::Resume(BUDGET)),
        Err(Refusal::Held(TaskId(7)))
    );
    assert!(matches!(
        run.send(Command::Approve {
            commit: "other".into()
        }),
        Err(Refusal::OtherPatch(_))
    ));

    run.send(approve()).unwrap();
    run.verify(1, "a", both.clone());
    assert_eq!(run.state(), ("waiting", Some(Code::TestsChanged)));

    run.send(approve()).unwrap();
    run.1 += Approval::LIFETIME;
    assert_eq!(run.verify(1, "a", both.clone()), []);

    run.send(approve()).unwrap();
    assert_eq!(
        run.verify(1, "a", both),
        [Effect::Start(1, Step::Integrate)]
    );
    run.report(1, Report::Aborted(Reason::new(Code::Conflict, "")));
    run.implement(2, "b", 1);
    assert_eq!(run.verify(2, "b", one), []);
}

#[test]
fn a_race_goes_to_the_smallest_patch_that_needs_no_human_even_if_the_money_is_gone() {
    let mut run = Run::racing(5);
    let verdicts = [
        (failed(), 1),
        (held(&[Code::TestsChanged]), 1),
        (Verdict::Passed, 9),
        (Verdict::Passed, 5),
    ];
    for (number, (verdict, size)) in (1..).zip(verdicts) {
        run.implement(number, "a", size);
        assert_eq!(run.verify(number, "a", verdict), []);
    }
    assert_eq!(run.report(5, spent(10)), [Effect::Stop(5)]);
    assert_eq!(
        run.implement(5, "b", 1),
        [Effect::Start(4, Step::Integrate)]
    );
}

#[test]
fn crashes_and_rate_limits_use_no_attempt_but_cannot_go_on_for_ever() {
    for code in [Code::Crashed, Code::RateLimited] {
        let mut run = Run::racing(1);
        for number in 1..=20 {
            assert_eq!(run.state(), ("running", None));
            run.report(number, Report::Aborted(Reason::new(code, "")));
        }
        assert_eq!(run.state(), ("failed", Some(Code::TaskLimit)));
    }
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

fn commands() -> impl Strategy<Value = Vec<Command>> {
    let tree = || prop::sample::select(vec!["a", "a", "b"]);
    let code = |codes: &[Code]| prop::sample::select(codes.to_vec());
    let verdict = prop::sample::select(vec![
        Verdict::Passed,
        failed(),
        held(&[Code::TestsChanged]),
        held(&[Code::OldFailures]),
    ]);
    let id = || ObjectId("base".into());
    let report = prop_oneof![
        6 => Just(Report::Based(id())),
        1 => (0..8u64).prop_map(spent),
        4 => (tree(), 0..4u64).prop_map(|(tree, files)| implemented(tree, files)),
        8 => (tree(), verdict).prop_map(|(tree, verdict)| Report::Verified(evidence(tree, verdict))),
        4 => Just(Report::Integrated(Integration { branch: "proctor/7".into(), commit: id(), tip: id() })),
        1 => code(&[Code::Interrupted, Code::InternalError, Code::Clash]).prop_map(|code| Report::Aborted(Reason::new(code, ""))),
    ];
    let command = prop_oneof![
        80 => (1..5u32, report).prop_map(|(number, report)| Command::Report(number, report)),
        10 => Just(Command::Admit),
        1 => code(&[Code::Cancelled, Code::Interrupted, Code::Crashed, Code::KeyRejected]).prop_map(halt),
        4 => (5..30u64).prop_map(|usd| Command::Resume(Budget { usd: Money::dollars(usd), ..BUDGET })),
        4 => Just(approve()),
        1 => Just(Command::Reject { note: Some("No".into()) }),
    ];
    prop::collection::vec(command, 100..300)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_promises_hold_in_any_order_of_events(commands in commands(), best_of in 1..4u32) {
        let mut spec = spec("Fix it");
        spec.limits.best_of = best_of;
        let Decision { mut task, mut events, .. } = Task::create(TaskId(7), spec, NOW);
        for command in commands {
            let Ok(decision) = task.decide(command, NOW) else { continue };
            prop_assert!(task.is_active() || matches!(task.phase, Phase::Waiting(_)), "an ended task changed");
            task = decision.task;
            events.extend(decision.events);

            prop_assert_eq!(task.phase == Phase::Running, task.attempts.iter().any(|attempt| attempt.step.is_some()));
            prop_assert!(task.attempts_at(Step::Integrate).count() <= 1);
            for effect in decision.effects {
                match effect {
                    Effect::Start(_, Step::Implement) => prop_assert!(task.spend().usd < task.spec.limits.budget.usd),
                    Effect::Start(number, Step::Integrate) => {
                        let attempt = task.attempt(number).unwrap();
                        let (patch, evidence) = (attempt.patch.as_ref().unwrap(), attempt.evidence.as_ref().unwrap());
                        let approved = attempt.approval.as_ref().map_or(&[][..], |approval| &approval.covers);
                        prop_assert!(patch.files_changed > 0 && evidence.tree == patch.tree && evidence.failure().is_none());
                        prop_assert!(evidence.holds().iter().all(|hold| approved.contains(hold)));
                    }
                    _ => {}
                }
            }
        }
        prop_assert_eq!(Task::replay(task.id, events.into_iter().map(|event| (NOW, event))), Some(task));
    }
}
