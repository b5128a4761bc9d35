//! Runs the checks on a commit, in a workspace that holds nothing of the worker's but that commit.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use proctor_kernel::{Evidence, ObjectId, Outcome};
use proctor_sandbox::blocking;
use proctor_sandbox::confine::{Exit, shell};
use proctor_sandbox::git::Oid;
use proctor_sandbox::workspace::{Command, Depot, Error, Snapshot, Workspace};
use tokio_util::sync::CancellationToken;

#[derive(Debug, Clone)]
pub struct Candidate {
    pub commit: Oid,
    pub base: ObjectId,
    pub command: String,
    pub time_limit: Duration,
}

#[derive(Debug)]
pub struct Verdict {
    pub evidence: Evidence,
    /// Present exactly when the checks passed.
    pub verified: Option<VerifiedPatch>,
}

/// A commit whose checks have passed. Only [`verify`] can make one, and only one of these can be
/// put on a branch.
#[derive(Debug)]
pub struct VerifiedPatch(Oid);

impl VerifiedPatch {
    pub fn commit(&self) -> &Oid {
        &self.0
    }
}

/// Returns `None` if it was stopped, which says nothing about the patch.
#[tracing::instrument(name = "run_checks", skip_all)]
pub async fn verify(
    depot: Arc<Depot>,
    snapshot: Arc<Snapshot>,
    candidate: Candidate,
    stop: &CancellationToken,
    on_line: impl Fn(&str),
) -> Result<Option<Verdict>, Error> {
    let Candidate {
        commit,
        base,
        command,
        time_limit,
    } = candidate;
    let wanted = commit.clone();
    let (tree, workspace) = blocking(move || {
        let tree = snapshot.project().repo.objects()?.tree_of(&wanted)?;
        Ok::<_, Error>((
            ObjectId(tree.to_string()),
            Workspace::create(depot, snapshot, &wanted)?,
        ))
    })
    .await?;

    // Under CI, test runners neither watch for changes nor record new snapshots as right.
    let env = [("CI".into(), "true".into())].into();
    let (started, tail) = (Instant::now(), Tail::default());
    let checks = workspace
        .spawn(Command {
            argv: shell(&command),
            env,
            ..Command::default()
        })
        .await?;
    let exit = checks.finish(time_limit, stop, |_, line| {
        tail.push(line);
        on_line(line);
    });
    let outcome = match exit.await? {
        Exit::Code(0) => Outcome::Passed,
        Exit::Code(code) => Outcome::Failed { code },
        Exit::TimedOut => Outcome::TimedOut,
        Exit::Stopped => return Ok(None),
    };
    Ok(Some(Verdict {
        verified: (outcome == Outcome::Passed).then_some(VerifiedPatch(commit)),
        evidence: Evidence {
            tree,
            base,
            command,
            outcome,
            duration: started.elapsed(),
            output: tail.text(),
        },
    }))
}

/// The end of a command's output, where the failures are summed up.
#[derive(Debug, Default)]
pub struct Tail(Mutex<String>);

impl Tail {
    const SIZE: usize = 16 << 10;

    pub fn push(&self, line: &str) {
        let mut text = self.0.lock().expect("nothing panics under this lock");
        text.extend([line, "\n"]);
        if text.len() > 2 * Self::SIZE {
            *text = Self::end_of(&text).to_owned();
        }
    }

    pub fn text(&self) -> String {
        Self::end_of(&self.0.lock().expect("nothing panics under this lock"))
            .trim_end()
            .to_owned()
    }

    fn end_of(text: &str) -> &str {
        &text[text.ceil_char_boundary(text.len().saturating_sub(Self::SIZE))..]
    }
}
