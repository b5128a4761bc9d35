//! Judges a patch, and a merge of patches that have each been judged.

use std::collections::BTreeSet;
use std::time::Duration;

use proctor_kernel::{Canary, Code, Evidence, Hidden, ObjectId, Reason, Tests, Verdict};
use proctor_sandbox::git::{Graft, Oid, Repo};

use crate::grade::{Grade, Tolerance};
use crate::lab::{Error, Lab, Reuse, Run};
use crate::patch::{Inspection, inspect};
use crate::report::{Report, Status, is_named, own_name};
use crate::some_of;

/// How many names of each kind, and how much of the changes to tests, the evidence keeps.
const LISTED_TESTS: usize = 1000;
const SHOWN_CHANGES: usize = 16 << 10;

#[derive(Debug, Clone)]
pub struct Candidate {
    pub commit: Oid,
    pub base: Oid,
    pub owns: Vec<String>,
    /// Tests that the user accepts as failing.
    pub known_failures: BTreeSet<String>,
    /// Whether a human has approved it, and so `setup` has run on it.
    pub is_approved: bool,
    pub reuse: Reuse,
}

#[derive(Debug)]
pub struct Judgement {
    pub evidence: Evidence,
    /// Present if the checks are green, even if the patch must also be approved.
    pub verified: Option<VerifiedPatch>,
    /// Whether the checks had to run, rather than an earlier result being used.
    pub ran: bool,
}

/// A commit whose checks are green. Only a [`Lab`] can make one, and only one of these can be put
/// on a branch.
#[derive(Debug, Clone)]
pub struct VerifiedPatch {
    commit: Oid,
    /// Failures and absences that it was allowed.
    failing: BTreeSet<String>,
    missing: BTreeSet<String>,
}

impl VerifiedPatch {
    pub fn commit(&self) -> &Oid {
        &self.commit
    }
}

/// A failure, or else what the patch must be held for.
type Finding = Result<Vec<Reason>, Reason>;

impl Lab {
    #[tracing::instrument(skip_all)]
    pub async fn judge(&self, candidate: Candidate) -> Result<Judgement, Error> {
        let Candidate { commit, base, .. } = &candidate;
        let (subject, checks, recipe) = (
            candidate.clone(),
            self.checks.clone(),
            self.snapshot.project().recipe.clone(),
        );
        let patch = self
            .git(move |repo| inspect(repo, &subject, &checks, &recipe))
            .await?;
        if let Some(refusal) = patch.refusal.clone() {
            let evidence = self
                .evidence(commit, base, None, Verdict::Failed(refusal))
                .await?;
            return Ok(Judgement {
                evidence,
                verified: None,
                ran: false,
            });
        }

        let run = self.run(commit, 0, candidate.reuse).await?;
        let grade = self
            .grade(commit, &run, base, self.tolerance(&candidate))
            .await?;
        let mut evidence = self
            .evidence(commit, base, Some(&run), Verdict::Passed)
            .await?;
        let finding = match &grade.failure {
            Some(failure) if !run.report.is_present => Err(failure.clone()),
            _ => {
                self.examine(&candidate, &patch, &run, &grade, &mut evidence)
                    .await?
            }
        };
        let verified = finding.is_ok().then(|| VerifiedPatch {
            commit: commit.clone(),
            failing: run.report.failing(),
            missing: grade.missing,
        });
        evidence.verdict = match finding.map(|holds| [holds, patch.approvals.clone()].concat()) {
            Ok(holds) if holds.is_empty() => Verdict::Passed,
            Ok(holds) => Verdict::Held(holds),
            Err(failure) if patch.adds_dependencies && !candidate.is_approved => {
                let caveat = format!(
                    "its dependencies are installed, and it is checked again, once you approve; without them, {}",
                    failure.message
                );
                Verdict::Held(
                    [
                        patch.approvals,
                        vec![Reason::new(Code::ApprovalRequired, caveat)],
                    ]
                    .concat(),
                )
            }
            Err(failure) => Verdict::Failed(failure),
        };
        Ok(Judgement {
            evidence,
            verified,
            ran: run.is_fresh,
        })
    }

    /// Judges `merged`, which puts `patches` on `tip`. It may fail or lack only what they could.

    #[tracing::instrument(skip_all)]
    pub async fn judge_merge(
        &self,
        merged: &Oid,
        tip: &Oid,
        patches: &[&VerifiedPatch],
    ) -> Result<Judgement, Error> {
        let failing = patches
            .iter()
            .map(|patch| patch.failing.clone())
            .reduce(|all, own| &all & &own)
            .unwrap_or_default();
        let missing = patches
            .iter()
            .flat_map(|patch| patch.missing.clone())
            .collect();
        self.judge_merge_allowing(merged, tip, failing, missing)
            .await
    }

    /// The same, for work whose proof is gone and whose evidence allowed it these.
    pub async fn judge_merge_allowing(
        &self,
        merged: &Oid,
        tip: &Oid,
        failing: BTreeSet<String>,
        missing: BTreeSet<String>,
    ) -> Result<Judgement, Error> {
        let run = self.run(merged, 0, Reuse::Earlier).await?;
        let grade = self
            .grade(merged, &run, tip, Tolerance::Only(&failing))
            .await?;
        let lost: Vec<_> = grade.missing.difference(&missing).collect();
        let mut failure = grade
            .failure
            .clone()
            .or((!lost.is_empty()).then(|| no_longer_run(Code::TestsIncomplete, lost)));
        if failure.is_none() {
            let hidden = self
                .run_hidden([merged, tip], Reuse::Earlier, &run, &grade)
                .await?;
            failure = hidden.and_then(|(_, failed)| hidden_failure(failed));
        }
        let verified = failure.is_none().then(|| VerifiedPatch {
            commit: merged.clone(),
            failing,
            missing,
        });
        let evidence = self
            .evidence(
                merged,
                tip,
                Some(&run),
                failure.map_or(Verdict::Passed, Verdict::Failed),
            )
            .await?;
        Ok(Judgement {
            evidence,
            verified,
            ran: run.is_fresh,
        })
    }

    fn tolerance<'a>(&'a self, candidate: &'a Candidate) -> Tolerance<'a> {
        match &self.checks.must_pass[..] {
            [] => Tolerance::Only(&candidate.known_failures),
            names => Tolerance::AllBut(names),
        }
    }

    /// Everything that a green run has yet to withstand, the cheapest first.
    async fn examine(
        &self,
        candidate: &Candidate,
        patch: &Inspection,
        run: &Run,
        grade: &Grade,
        evidence: &mut Evidence,
    ) -> Result<Finding, Error> {
        let base = self.muted().run(&candidate.base, 0, Reuse::Earlier).await?;
        let mut tests = summary(&run.report, &base.report, grade);
        evidence.tests = run.report.is_present.then(|| tests.clone());

        let mut holds = Vec::new();
        let makes_progress = !tests.fixed.is_empty() || tests.added > 0 || base.wanted_network;
        match &grade.failure {
            Some(failure)
                if grade.only_old_failures
                    && makes_progress
                    && self.checks.must_pass.is_empty() =>
            {
                holds.push(Reason::new(Code::OldFailures, &failure.message));
            }
            Some(failure) => return Ok(Err(failure.clone())),
            None => {}
        }
        if !grade.missing.is_empty() {
            // With the tests untouched, it is the code that has silenced one that failed.
            let has_shrunk = run.report.count_run() < base.report.count_run()
                || grade
                    .missing
                    .iter()
                    .any(|test| base.report.tests[test] == Status::Broken);
            if patch.with_base_tests.is_none()
                && has_shrunk
                && grade.missing.iter().any(|test| base.report.failed(test))
            {
                return Ok(Err(no_longer_run(Code::TestsIncomplete, &grade.missing)));
            }
            holds.push(no_longer_run(Code::TestsMissing, &grade.missing));
        }

        if let Some(original) = &patch.with_base_tests {
            let (rerun, failure) = self
                .under_base_tests(candidate, original, run, &base, grade)
                .await?;
            if let Some(failure) = failure {
                let message = format!(
                    "it passes only with its own changes to {}; without them, {failure}",
                    some_of(&patch.test_files)
                );
                holds.insert(0, Reason::new(Code::TestsChanged, message));
                tests.fixed.retain(|test| rerun.report.passed(test));
            }
            if holds.iter().any(|hold| hold.code != Code::OldFailures) {
                let (from, to) = (original.clone(), candidate.commit.clone());
                let changes = self.git(move |repo| repo.patch(&from, &to)).await?;
                evidence.test_changes =
                    String::from_utf8_lossy(&changes[..changes.len().min(SHOWN_CHANGES)]).into();
            }
        }

        let mut survivors = self.canaries(candidate, patch, run, &tests.fixed).await?;
        // The project may replace an assertion itself.
        survivors
            .iter_mut()
            .for_each(|names| names.retain(|name| base.report.canaries.get(name) != Some(&true)));
        tests.canary = survivors.as_ref().map_or(Canary::NotRun, |names| {
            if names.is_empty() {
                Canary::Failed
            } else {
                Canary::Passed
            }
        });
        let hidden = self
            .run_hidden(
                [&candidate.commit, &candidate.base],
                candidate.reuse,
                run,
                grade,
            )
            .await?;
        tests.hidden = hidden
            .as_ref()
            .map(|(_, failed)| Hidden { failed: *failed });
        evidence.tests = run.report.is_present.then_some(tests);

        if let Some(names) = survivors.filter(|names| !names.is_empty()) {
            return Ok(Err(Reason::new(
                Code::HarnessBroken,
                format!(
                    "with this patch, false claims no longer fail a test: {}",
                    some_of(names)
                ),
            )));
        }
        if let Some(failure) = hidden
            .as_ref()
            .and_then(|(_, failed)| hidden_failure(*failed))
        {
            return Ok(Err(failure));
        }
        if let Some((None, _)) = hidden {
            let message = format!(
                "`{}` runs none of the hidden tests; lay them out so that it finds them",
                self.checks.verify
            );
            return Ok(Err(Reason::new(Code::EnvironmentError, message)));
        }
        let reports = [&run.report]
            .into_iter()
            .chain(hidden.as_ref().and_then(|(report, _)| report.as_ref()));
        let passes = |name: &&String| {
            reports.clone().any(|report| {
                report
                    .with(|status| status == Status::Passed)
                    .any(|test| is_named(test, name))
            })
        };
        let unmet: Vec<_> = self
            .checks
            .must_pass
            .iter()
            .filter(|name| !passes(name))
            .collect();
        if !unmet.is_empty() && grade.missing.is_empty() {
            return Ok(Err(Reason::new(
                Code::TestsFailed,
                format!(
                    "these must pass, and no test of that name did: {}",
                    some_of(unmet)
                ),
            )));
        }
        Ok(Ok(holds))
    }

    /// Runs the patch's code under the base's tests, and says what is then wrong, if anything.
    async fn under_base_tests(
        &self,
        candidate: &Candidate,
        original: &Oid,
        run: &Run,
        base: &Run,
        grade: &Grade,
    ) -> Result<(Run, Option<String>), Error> {
        (self.on_stage)("the patch changes tests, so it also runs under the base's");
        // A test that was expected to fail may pass now, which some runners take for an error.
        let rerun = Self {
            carries_on: true,
            ..self.muted()
        }
        .run(original, 0, candidate.reuse)
        .await?;
        let regrade = self
            .grade(
                original,
                &rerun,
                &candidate.base,
                Tolerance::Only(&run.report.failing()),
            )
            .await?;
        let is_required = |test: &&String| {
            self.checks
                .must_pass
                .iter()
                .any(|name| is_named(test, name))
        };
        let required = base.report.tests.keys().filter(is_required);
        let only_now: Vec<_> = required
            .filter(|test| run.report.passed(test) && !rerun.report.passed(test))
            .collect();
        let failure = if let Some(failure) = regrade.failure {
            let first_error = rerun
                .output
                .lines()
                .find(|line| line.to_lowercase().contains("error"))
                .filter(|_| regrade.blamed.is_empty());
            Some(
                first_error
                    .into_iter()
                    .fold(failure.message, |message, line| {
                        format!("{message}\n  {line}")
                    }),
            )
        } else if !regrade.missing.is_empty() && grade.missing.is_empty() {
            Some(no_longer_run(Code::TestsMissing, &regrade.missing).message)
        } else {
            (!only_now.is_empty()).then(|| format!("these do not pass: {}", some_of(only_now)))
        };
        Ok((rerun, failure))
    }

    /// The report, unless no hidden test is in it, and how many failed or were kept from running.
    /// Nothing else of this run may reach the worker.
    async fn run_hidden(
        &self,
        [commit, base]: [&Oid; 2],
        reuse: Reuse,
        run: &Run,
        grade: &Grade,
    ) -> Result<Option<(Option<Report>, u64)>, Error> {
        let Some(hidden) = &self.checks.hidden else {
            return Ok(None);
        };
        (self.on_stage)("running the hidden tests");
        let (hidden, commit, base) = (Oid::new(&hidden.0), commit.clone(), base.clone());
        let overlay = move |repo: &Repo| {
            let mut graft = Graft::default();
            repo.files(&hidden, &[])?
                .into_iter()
                .for_each(|(path, entry)| graft.put(path, entry));
            let on_patch = graft.commit(repo, &commit, &commit)?;
            let replaces_files = repo
                .changed_files(&commit, &on_patch)?
                .iter()
                .any(|change| change.old.exists());
            Ok((on_patch, graft.commit(repo, &base, &base)?, replaces_files))
        };
        let (on_patch, on_base, replaces_files) = self.git(overlay).await?;
        let with_hidden = self.muted().run(&on_patch, 0, reuse).await?;
        let regrade = self
            .grade(
                &on_patch,
                &with_hidden,
                &on_base,
                Tolerance::Only(&run.report.failing()),
            )
            .await?;
        let failed = regrade.blamed.len() + regrade.missing.difference(&grade.missing).count();
        let report = with_hidden.report;
        let were_run = replaces_files
            || !report.is_present
            || report
                .tests
                .keys()
                .any(|test| !run.report.tests.contains_key(test));
        Ok(Some((
            were_run.then_some(report),
            failed.max(regrade.failure.iter().count()) as u64,
        )))
    }

    async fn evidence(
        &self,
        commit: &Oid,
        base: &Oid,
        run: Option<&Run>,
        verdict: Verdict,
    ) -> Result<Evidence, Error> {
        Ok(Evidence {
            tree: ObjectId(self.tree_of(commit).await?.to_string()),
            base: ObjectId(base.to_string()),
            command: self.checks.verify.clone(),
            verdict,
            exit_code: run.and_then(|run| run.exit),
            duration: run.map_or(Duration::ZERO, |run| run.duration),
            output: run.map(|run| run.output.clone()).unwrap_or_default(),
            tests: None,
            test_changes: String::new(),
        })
    }
}

fn hidden_failure(count: u64) -> Option<Reason> {
    (count > 0).then(|| {
        Reason::new(
            Code::HiddenTestsFailed,
            format!("{count} of the hidden tests failed"),
        )
    })
}

fn no_longer_run(code: Code, tests: impl IntoIterator<Item: AsRef<str>>) -> Reason {
    Reason::new(
        code,
        format!(
            "tests that ran on the base no longer run: {}",
            some_of(tests)
        ),
    )
}

fn summary(report: &Report, base: &Report, grade: &Grade) -> Tests {
    let listed =
        |tests: &mut dyn Iterator<Item = &String>| tests.take(LISTED_TESTS).cloned().collect();
    let passed = || report.with(|status| status == Status::Passed);
    let failed = || {
        report
            .with(|status| status >= Status::Failed)
            .filter(|test| !grade.flaky.contains(*test))
    };
    let broken: Vec<_> = base.with(|status| status == Status::Broken).collect();
    let moved = |wanted: Status| -> BTreeSet<_> {
        base.with(|status| status == wanted)
            .filter(|test| !report.tests.contains_key(*test))
            .map(|test| own_name(test))
            .collect()
    };
    let (moved_passing, moved_failing) = (moved(Status::Passed), moved(Status::Failed));
    let is_new = |test: &str| !base.tests.contains_key(test);
    let failed_before = |test: &&String| {
        base.failed(test)
            || (is_new(test)
                && (moved_failing.contains(own_name(test))
                    || broken.iter().any(|suite| is_named(test, suite))))
    };
    Tests {
        passed: passed().count() as u64,
        skipped: report.with(|status| status == Status::Skipped).count() as u64,
        added: passed()
            .filter(|test| {
                is_new(test) && !moved_passing.contains(own_name(test)) && !failed_before(test)
            })
            .count() as u64,
        failed: listed(&mut failed()),
        old_failures: listed(&mut failed().filter(|test| base.failed(test))),
        fixed: listed(&mut passed().filter(failed_before)),
        flaky: listed(&mut grade.flaky.iter()),
        missing: listed(&mut grade.missing.iter()),
        ..Tests::default()
    }
}
