//! The result of each test in one run of the checks, whichever runners that took.

mod files;
#[cfg(test)]
mod fuzz;
mod junit;
mod stream;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(crate) use proctor_kernel::TestResult as Status;
use serde::{Deserialize, Serialize};
pub(crate) use stream::Stream;

/// A test's id is its file or suite, and its names from the outside in, joined by this.
const SEPARATOR: &str = "::";
/// Tests that take less than this many milliseconds are cheap to run again.
const QUICK_MS: f64 = 250.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) tests: BTreeMap<String, Status>,
    /// Whether any runner could be read at all.
    pub(crate) is_present: bool,
    /// Whether some runner began and did not reach its end.
    pub(crate) is_cut_short: bool,
    /// False claims that a runner tried at its end, and whether each passed.
    pub(crate) canaries: BTreeMap<String, bool>,
    /// How JavaScript's runners were started, so that they can be started again.
    pub(crate) invocations: Vec<Invocation>,
    pub(crate) quick: BTreeSet<String>,
    pub(crate) go_packages: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) argv: Vec<String>,
    pub(crate) cwd: String,
    /// `NODE_OPTIONS`.
    pub(crate) options: String,
}

impl Report {
    fn record(&mut self, id: String, status: Status, milliseconds: Option<f64>) {
        self.is_present = true;
        if milliseconds.is_some_and(|took| took < QUICK_MS) {
            self.quick.insert(id.clone());
        }
        let worst = self.tests.entry(id).or_insert(status);
        *worst = status.max(*worst);
    }

    pub(crate) fn with(&self, wanted: impl Fn(Status) -> bool) -> impl Iterator<Item = &String> {
        self.tests
            .iter()
            .filter(move |(_, status)| wanted(**status))
            .map(|(id, _)| id)
    }

    pub(crate) fn count_run(&self) -> usize {
        self.with(|status| matches!(status, Status::Passed | Status::Failed))
            .count()
    }

    pub(crate) fn failing(&self) -> BTreeSet<String> {
        self.with(|status| status >= Status::Failed)
            .cloned()
            .collect()
    }

    pub(crate) fn passed(&self, id: &str) -> bool {
        self.tests.get(id) == Some(&Status::Passed)
    }

    pub(crate) fn failed(&self, id: &str) -> bool {
        self.tests.get(id) >= Some(&Status::Failed)
    }

    /// What ran on `base` and has not run here. A test that has only moved is not missing: its
    /// own name is there under another file, module or set of parameters.
    pub(crate) fn missing_from(&self, base: &Self) -> BTreeSet<String> {
        let ran: BTreeSet<_> = self.with(|status| status != Status::Skipped).collect();
        let mut newcomers = HashMap::<String, Vec<_>>::new();
        for id in ran.iter().filter(|id| !base.tests.contains_key(**id)) {
            newcomers
                .entry(own_name(id).into())
                .or_default()
                .push(id.as_str());
        }
        // A failing case is not made good by another, so its parameters must stay.
        let parameters = |id: &str| {
            id.split_once('[')
                .map(|(_, parameters)| parameters.to_owned())
        };
        let mut has_moved = |id: &str| {
            // TAP scripts add what they got to the name of a test that fails.
            let own = own_name(id);
            let name = [own, own.split([':', '(']).next().unwrap_or(own).trim_end()]
                .into_iter()
                .find(|name| newcomers.contains_key(*name));
            let Some(alike) = name.and_then(|name| newcomers.get_mut(name)) else {
                return false;
            };
            let same = alike
                .iter()
                .rposition(|new| !base.failed(id) || parameters(new) == parameters(id));
            same.map(|at| alike.swap_remove(at)).is_some()
        };
        let is_missing = |id: &&String| match base.tests[*id] {
            Status::Broken => !ran.iter().any(|test| is_named(test, id)),
            _ => true,
        };
        let absent = base
            .with(|status| status != Status::Skipped)
            .filter(|id| !ran.contains(id))
            .filter(is_missing);
        absent
            .filter(|id| !has_moved(id.as_str()))
            .cloned()
            .collect()
    }
}

pub(crate) fn file_of(id: &str) -> &str {
    id.split(SEPARATOR).next().unwrap_or(id)
}

/// A test's last name, without its parameters.
pub(crate) fn own_name(id: &str) -> &str {
    let id = id
        .split_once('[')
        .filter(|_| id.ends_with(']'))
        .map_or(id, |(name, _)| name);
    id.rsplit(SEPARATOR).next().unwrap_or(id)
}

/// Whether `name` is this test or a group that holds it, as any runner would spell that.
pub(crate) fn is_named(id: &str, name: &str) -> bool {
    let parts = |text: &str| {
        let text = text.replace(" > ", ":").replace(".py", "");
        text.split([':', '/', '.', '[', ']'])
            .map(str::trim)
            .filter(|part| !part.is_empty())
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let name_parts = parts(name);
    let is_part = !name_parts.is_empty()
        && parts(id)
            .windows(name_parts.len())
            .any(|window| window == name_parts);
    // Jest joins a test's titles with spaces.
    is_part
        || id
            .replace(SEPARATOR, " ")
            .strip_suffix(name)
            .is_some_and(|before| name.contains(' ') && before.ends_with(' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(tests: &[(&str, Status)]) -> Report {
        Report {
            tests: tests
                .iter()
                .map(|&(id, status)| (id.into(), status))
                .collect(),
            ..Report::default()
        }
    }

    #[test]
    fn a_test_answers_to_every_runners_spelling_and_to_no_other_name() {
        let id = "tests/test_cart.py::Cart::test_total[3]";
        for name in [
            "test_total",
            "Cart.test_total",
            "tests.test_cart.Cart",
            "tests/test_cart.py::Cart::test_total",
            id,
        ] {
            assert!(is_named(id, name), "{name}");
        }
        assert!(
            is_named("a.test.js::cart::adds up", "cart adds up")
                && is_named("a.test.js::cart::adds up", "cart > adds up")
        );
        for name in [
            "total",
            "test_tota",
            "Other.test_total",
            "test_total[4]",
            "",
        ] {
            assert!(!is_named(id, name), "{name}");
        }
    }

    #[test]
    fn a_test_is_missing_unless_it_ran_here_or_moved() {
        use Status::*;
        let base = report(&[
            ("a::kept", Passed),
            ("a::moved", Passed),
            ("b::moved", Failed),
            ("a::skipped", Failed),
            ("a::off", Skipped),
            ("c", Broken),
            ("d", Broken),
            ("p[2]", Failed),
            ("q: got 1", Failed),
        ]);
        let patch = report(&[
            ("a::kept", Failed),
            ("z::moved", Passed),
            ("a::skipped", Skipped),
            ("tests/c.py::new", Passed),
            ("p[3]", Passed),
            ("q", Passed),
        ]);
        assert_eq!(
            Vec::from_iter(patch.missing_from(&base)),
            ["a::skipped", "b::moved", "d", "p[2]"]
        );
    }
}
