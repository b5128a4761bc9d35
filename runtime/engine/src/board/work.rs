//! Which of the changes in an agent's checkout are its work on one task.
//!
//! The checkout may lack the work of the task's prerequisites, or hold it uncommitted, or still hold
//! the agent's last task. So its start is taken to be whichever known commit it is closest to.

use std::path::Path;

use proctor_kernel::{Integration, TaskId};
use proctor_sandbox::git::{Merge, Oid, Repo};
use proctor_verifier::some_of;

use crate::intake::{Needs, with_needs};
use crate::{Problem, oid};

/// The board's own files, which are no task's work.
pub const BOARD_DIR: &str = ".proctor/tasks";

/// The verified work that a task's own may rest on.
#[derive(Debug)]
pub(super) struct Ground {
    pub(super) pinned: Oid,
    pub(super) prerequisites: Needs,
    /// The task's patch includes theirs, so that its evidence is about the whole.
    pub(super) subtasks: Needs,
    /// The last tasks that were done in this checkout, each with the base that was pinned for it.
    pub(super) earlier: Vec<(Oid, (TaskId, Integration))>,
}

impl Ground {
    /// Returns the base, and the work as one commit on it. A `patch` is from the pinned commit, and
    /// stands for a checkout that is elsewhere.
    pub(super) fn take_work(
        self,
        repo: &Repo,
        patch: Option<Vec<u8>>,
        scratch: &Path,
    ) -> Result<(Oid, Oid), Problem> {
        let Self {
            pinned,
            prerequisites,
            subtasks,
            mut earlier,
        } = self;
        let (head, tree) = match patch {
            Some(patch) => {
                let misfit = |error| {
                    Problem::invalid(format!("the patch does not apply to {pinned}: {error}"))
                };
                (
                    pinned.clone(),
                    repo.apply(&pinned, patch, scratch).map_err(misfit)?,
                )
            }
            None => (
                Oid::new("HEAD"),
                repo.checkout().tree_with_uncommitted(scratch)?,
            ),
        };
        let base = with_needs(repo, pinned.clone(), &prerequisites)?;
        let whole = with_needs(repo, base.clone(), &subtasks)?;
        // A task with another base would bring commits that nothing has judged.
        earlier.retain(|(own, _)| repo.is_ancestor(own, &pinned).unwrap_or(false));
        let origin = repo.merge_base(&head, &whole)?;
        let mut starts = vec![(origin.clone(), None), (base.clone(), None), (whole, None)];
        let others = earlier
            .iter()
            .map(|(_, need)| need)
            .filter(|need| !subtasks.contains(need) && !prerequisites.contains(need));
        for (need, is_other) in prerequisites
            .iter()
            .chain(&subtasks)
            .map(|need| (need, false))
            .chain(others.map(|need| (need, true)))
        {
            if let Ok(Merge::Clean { tree }) = repo.merge(&origin, &oid(&need.1.tip)) {
                starts.push((
                    repo.commit(&tree, &[&origin], "Earlier work")?,
                    is_other.then(|| need.clone()),
                ));
            }
        }
        let (start, continued) =
            starts.swap_remove(repo.closest(starts.iter().map(|(start, _)| start), &tree)?);

        // Work that goes on from an earlier task's comes after that task.
        let base = with_needs(repo, base, continued.as_slice())?;
        let whole = with_needs(repo, base.clone(), &subtasks)?;
        match repo.transplant(&start, &repo.with_dir_of(&tree, BOARD_DIR, &start)?, &whole)? {
            Merge::Clean { tree } => Ok((
                base.clone(),
                repo.commit(&tree, &[&base], "Work in progress")?,
            )),
            Merge::Conflict { paths, .. } => {
                let paths = some_of(paths.iter().map(ToString::to_string));
                Err(Problem::refused(format!(
                    "your checkout conflicts in {paths} with the work that this task comes after"
                ))
                .hint(format!(
                    "commit your work, run `git merge {whole}`, and resolve that"
                )))
            }
        }
    }
}
