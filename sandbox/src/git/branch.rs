//! A branch that many tasks land on.

use super::{Oid, Repo, Result, records};

impl Repo {
    pub fn tip(&self, branch: &str) -> Result<Option<Oid>> {
        self.objects()?.commit(&format!("refs/heads/{branch}"))
    }

    /// Why Proctor may not move this branch, if it may not.
    pub fn obstacle_to(&self, branch: &str) -> Result<Option<String>> {
        let name = format!("refs/heads/{branch}");
        if branch == "HEAD"
            || branch.starts_with('-')
            || !self.git("check-ref-format").args([&name]).ask()?.0
        {
            return Ok(Some(format!("`{branch}` is not a valid name for a branch")));
        }
        let work_trees = self.git("worktree list --porcelain -z").run()?;
        if records(&work_trees).any(|field| *field == format!("branch {name}")) {
            return Ok(Some(format!("{branch} is checked out")));
        }
        let branches = self
            .git("for-each-ref --format=%(refname:lstrip=2) refs/heads")
            .text()?;
        let holds = |dir: &str, path: &str| {
            path.strip_prefix(dir)
                .is_some_and(|rest| rest.starts_with('/'))
        };
        let in_the_way = branches
            .lines()
            .find(|other| holds(other, branch) || holds(branch, other));
        Ok(in_the_way.map(|other| format!("{branch} cannot exist beside the branch {other}")))
    }

    /// Moves or creates a branch. Returns false, and changes nothing, if it is no longer at `from`.
    pub fn compare_and_swap(&self, branch: &str, from: Option<&Oid>, to: &Oid) -> Result<bool> {
        let arguments = [
            &*format!("refs/heads/{branch}"),
            to.as_str(),
            from.map_or("", Oid::as_str),
        ];
        match self.git("update-ref -m proctor").args(arguments).run() {
            Err(_) if self.tip(branch)?.as_ref() != from => Ok(false),
            moved => moved.map(|_| true),
        }
    }
}

/// Whether a branch has one of the names that Proctor gives to its own.
pub fn is_proctors(branch: &str) -> bool {
    branch
        .strip_prefix("proctor")
        .and_then(|rest| rest.strip_prefix(['/', '-']))
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}
