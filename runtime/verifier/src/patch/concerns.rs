//! What about a patch calls for a specialist's eye.

use proctor_kernel::Checks;
use proctor_sandbox::git::{Oid, Repo, Result};

use super::roles::{self, TestFiles};
use super::{dependencies, new_lines};

/// How words begin, in a path or a goal, where a mistake is likely to be a hole.
const DELICATE_STEMS: &[&str] = &[
    "authent",
    "authoriz",
    "authoris",
    "oauth",
    "login",
    "passw",
    "credential",
    "secret",
    "crypt",
    "encrypt",
    "permission",
    "privilege",
    "session",
    "sandbox",
    "secur",
    "payment",
    "billing",
    "migration",
    "sanitiz",
];
const DELICATE_WORDS: &[&str] = &[
    "auth",
    "acl",
    "jwt",
    "tls",
    "csrf",
    "cors",
    "sso",
    "token",
    "dockerfile",
];
/// In a line that a patch adds.
const DELICATE_CALLS: &[&str] = &[
    "unsafe {",
    "eval(",
    "exec(",
    "shell=True",
    "os.system(",
    "child_process",
    "pickle.load",
    "innerHTML",
    "verify=False",
    "InsecureSkipVerify",
];

#[derive(Debug, Default)]
pub struct Concerns {
    pub is_sensitive: bool,
    pub new_dependencies: Vec<String>,
    pub changes_tests: bool,
}

pub fn is_delicate(text: &str) -> bool {
    let text = text.to_lowercase();
    text.split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
        DELICATE_WORDS.contains(&word) || DELICATE_STEMS.iter().any(|stem| word.starts_with(stem))
    })
}

/// What a file is, if it is worth a planner's notice.
pub fn kind_of(path: &str) -> Option<&'static str> {
    roles::sensitive(path)
        .or(dependencies::is_manifest(path).then_some("a manifest"))
        .or(is_delicate(path).then_some("likely to bear on security"))
}

pub fn concerns(repo: &Repo, base: &Oid, commit: &Oid, checks: &Checks) -> Result<Concerns> {
    let tests = TestFiles::of(&mut repo.objects()?.at(repo, base.clone()), checks)?;
    let (mut concerns, mut objects) = (Concerns::default(), repo.objects()?);
    for change in repo.changed_files(base, commit)? {
        let (path, old, new) = (
            change.path.to_string(),
            objects.text(&change.old)?,
            objects.text(&change.new)?,
        );
        let adds = |signs: &[&str]| {
            new_lines(&old, &new).any(|line| signs.iter().any(|sign| line.contains(sign)))
        };
        concerns.is_sensitive |= roles::sensitive(&path).is_some()
            || is_delicate(&path)
            || adds(DELICATE_CALLS)
            || new_lines(&old, &new).any(roles::holds_a_key);
        concerns.changes_tests |= tests.contains(&path) || adds(&["#[test]", "::test]"]);
        concerns
            .new_dependencies
            .extend(dependencies::added(&path, &old, &new));
    }
    Ok(concerns)
}
