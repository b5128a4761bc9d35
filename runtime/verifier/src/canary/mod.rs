//! Proves that the harness can still fail: tests with unguessable names, which load the patched
//! code and make false claims through the project's own assertions, must be reported as failing.
//!
//! Python's runners try theirs at the end of the real run, in the same process, at no cost. The
//! others need a short run of their own.

mod javascript;
mod script;

use std::collections::{BTreeMap, BTreeSet};

use proctor_sandbox::git::{self, Graft, Oid, Repo};

use crate::Candidate;
use crate::Run;
use crate::detect::Files;
use crate::lab::{Error, Lab};
use crate::patch::{Inspection, rust};
use crate::report::{Report, Status, file_of, own_name};

/// How many files or packages get canaries, when the patch fixes tests in some and when it does not.
const SUSPECTS: usize = 5;
const SAMPLES: usize = 2;
const RUST_CLAIMS: [(&str, &str); 4] = [
    ("assert!", "assert!(1 == 2)"),
    ("assert_eq!", "assert_eq!(1, 2)"),
    ("assert_ne!", "assert_ne!(1, 1)"),
    ("panic!", "panic!()"),
];

/// Canaries, and how to run them.
#[derive(Default)]
struct Cage {
    files: Graft,
    commands: Vec<String>,
    /// What each canary claims, by its name.
    claims: BTreeMap<String, String>,
    /// Canaries whose absence from a run that succeeds is a pass.
    expected: Vec<String>,
    /// What all of their names begin with.
    token: String,
}

/// What is known of a patch when its canaries are chosen.
struct Subject {
    commit: Oid,
    report: Report,
    fixed: Vec<String>,
    paths: Vec<String>,
    exiting: Vec<String>,
}

impl Lab {
    /// The false claims that passed, or `None` if none could be tried.
    pub(crate) async fn canaries(
        &self,
        candidate: &Candidate,
        patch: &Inspection,
        run: &Run,
        fixed: &[String],
    ) -> Result<Option<Vec<String>>, Error> {
        let mut results = run.report.canaries.clone();
        let subject = Subject {
            commit: candidate.commit.clone(),
            report: run.report.clone(),
            fixed: fixed.into(),
            paths: patch.paths.clone(),
            exiting: patch.exiting.clone(),
        };
        let has_rust = patch.redefines_rust && run.report.is_present;
        let build = move |repo: &Repo| {
            let mut cage = Cage {
                token: format!("check{}", uuid::Uuid::new_v4().simple()),
                ..Cage::default()
            };
            cage.javascript(repo, &subject)?;
            cage.go(repo, &subject)?;
            if subject.report.canaries.is_empty() && cage.commands.is_empty() {
                cage.scripts(repo, &subject)?;
            }
            if has_rust {
                cage.rust(repo, &subject)?;
            }
            let commit = (!cage.commands.is_empty())
                .then(|| cage.files.commit(repo, &subject.commit, &subject.commit))
                .transpose()?;
            Ok(commit.map(|commit| (commit, cage)))
        };
        if let Some((commit, cage)) = self.git(build).await? {
            (self.on_stage)("proving that the tests can still fail");
            let flight = self
                .muted()
                .execute(&commit, &self.after_rebuild(&cage.commands.join("\n")))
                .await?;
            let mut unseen: BTreeSet<_> = cage.expected.iter().map(String::as_str).collect();
            for (id, status) in flight
                .report
                .tests
                .iter()
                .filter(|(_, status)| **status != Status::Broken)
            {
                unseen.remove(own_name(id));
                if let Some(claim) = cage.claims.get(own_name(id)) {
                    *results.entry(claim.clone()).or_default() |= *status == Status::Passed;
                }
            }
            if flight
                .report
                .with(|status| status == Status::Broken)
                .next()
                .is_none()
                && flight.exit.is_some()
            {
                results.extend(
                    unseen
                        .into_iter()
                        .map(|name| (cage.claims[name].clone(), true)),
                );
            }
        }
        Ok((!results.is_empty()).then(|| {
            results
                .into_iter()
                .filter(|(_, passed)| *passed)
                .map(|(claim, _)| claim)
                .collect()
        }))
    }
}

impl Subject {
    /// The files or packages that a cheat would most want to pass: those whose tests the patch
    /// fixes, else those that seem nearest to what it changes.
    fn suspects<'a>(&self, among: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let mut among = Vec::from_iter(among.collect::<BTreeSet<_>>());
        let is_fixed = |place: &&str| self.fixed.iter().any(|test| file_of(test) == *place);
        let words = |path: &str| {
            path.split(['/', '.', '_', '-'])
                .map(String::from)
                .collect::<BTreeSet<_>>()
        };
        let changed: BTreeSet<_> = self.paths.iter().flat_map(|path| words(path)).collect();
        among.sort_by_cached_key(|place| {
            std::cmp::Reverse((is_fixed(place), words(place).intersection(&changed).count()))
        });
        among.truncate(
            among
                .iter()
                .copied()
                .filter(is_fixed)
                .count()
                .clamp(SAMPLES, SUSPECTS),
        );
        among
    }
}

impl Cage {
    /// Returns the name of a new canary.
    fn claim(&mut self, prefix: &str, what: &str) -> String {
        let name = format!("{prefix}{}_{}", self.token, self.claims.len());
        self.claims.insert(name.clone(), what.into());
        name
    }

    /// Go's assertions cannot be patched, but a package's `init` can print results and exit.
    fn go(&mut self, repo: &Repo, subject: &Subject) -> git::Result<()> {
        if subject.report.go_packages.is_empty() {
            return Ok(());
        }
        let mut files = repo.objects()?.at(repo, subject.commit.clone());
        let manifest = files.read("go.mod")?.unwrap_or_default();
        let declared = |text: &str, keyword| {
            Some(
                text.lines()
                    .find_map(|line| line.strip_prefix(keyword))?
                    .split_whitespace()
                    .next()?
                    .to_owned(),
            )
        };
        let Some(module) = declared(&manifest, "module ") else {
            return Ok(());
        };
        let mut packages = Vec::new();
        for package in subject.suspects(subject.report.go_packages.iter().map(String::as_str)) {
            let Some(dir) = format!("{package}/")
                .strip_prefix(&format!("{module}/"))
                .map(String::from)
            else {
                continue;
            };
            let Some(test) = files
                .names(&dir)?
                .into_iter()
                .find(|name| name.ends_with("_test.go"))
            else {
                continue;
            };
            let Some(clause) = declared(
                &files.read(&format!("{dir}{test}"))?.unwrap_or_default(),
                "package ",
            ) else {
                continue;
            };
            let name = self.claim("Test_", "t.Fail");
            let source = format!(
                "package {clause}\n\nimport \"testing\"\n\nfunc {name}(t *testing.T) {{ t.Fail() }}\n"
            );
            self.files
                .write(repo, format!("{dir}{}_test.go", self.token), &source)?;
            self.expected.push(name);
            packages.push(package);
        }
        let packages = shlex::try_join(packages).unwrap_or_default();
        self.commands.extend(
            (!packages.is_empty())
                .then(|| format!("go test -vet=off -run {} {packages}", self.token)),
        );
        Ok(())
    }

    fn rust(&mut self, repo: &Repo, subject: &Subject) -> git::Result<()> {
        let tests: String = RUST_CLAIMS
            .iter()
            .map(|(what, claim)| {
                format!(
                    "#[test] #[allow(warnings)] fn {}() {{ {claim}; }}\n",
                    self.claim("", what)
                )
            })
            .collect();
        let mut files = repo.objects()?.at(repo, subject.commit.clone());
        for path in repo.grep(&subject.commit, "test]", "*.rs")? {
            if let Some(source) =
                rust::with_extra_test(&files.read(&path)?.unwrap_or_default(), &tests)
            {
                self.files.write(repo, path, &source)?;
            }
        }
        self.commands
            .push(format!("cargo test --workspace --tests {}", self.token));
        Ok(())
    }
}
