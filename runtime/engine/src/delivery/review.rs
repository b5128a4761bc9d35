//! Review comments: which of them become work, and the replies once that is done.

use std::collections::HashMap;

use proctor_forge::{Pull, Remark, Repository, text};
use proctor_kernel::{Comment, Phase, Task};
use proctor_sandbox::Redactor;

use crate::Problem;

/// Proctor writes as the user, so this is all that tells its own comments.
const MARK: &str = "<!-- proctor:reply ";
const TEXT_LIMIT: usize = 8000;
const HUNK_LINES: usize = 8;
/// More wait for the next attempt.
const AT_ONCE: usize = 30;

/// Those that are new, from people with write access.
pub(super) async fn requests(
    github: &Repository,
    task: &Task,
    (pull, remarks): (&Pull, &[Remark]),
) -> Result<Vec<Comment>, Problem> {
    let (mut writers, mut comments) = (HashMap::new(), Vec::new());
    let is_new = |remark: &&Remark| {
        !remark.body().starts_with(MARK)
            && task
                .delivery
                .comments
                .iter()
                .all(|known| known.key != remark.key())
    };
    for remark in remarks
        .iter()
        .filter(|remark| remark.may_ask_for_change())
        .filter(is_new)
    {
        let (Some(author), Some(pushed)) = (remark.author(), &task.delivery.pushed) else {
            continue;
        };
        if !writers.contains_key(author) {
            writers.insert(author, github.can_write(pull, remark).await?);
        }
        if writers[author] && comments.len() < AT_ONCE {
            let hunk: Vec<_> = remark
                .diff_hunk
                .iter()
                .flat_map(|hunk| hunk.lines())
                .collect();
            let place = remark.path.as_ref().map(|path| {
                format!(
                    "On {path}, at the end of:\n{}\n\n",
                    hunk[hunk.len().saturating_sub(HUNK_LINES)..].join("\n")
                )
            });
            comments.push(Comment {
                key: remark.key(),
                author: author.into(),
                url: remark.html_url.clone(),
                thread: remark.thread(),
                text: format!(
                    "{:.TEXT_LIMIT$}{:.TEXT_LIMIT$}",
                    place.unwrap_or_default(),
                    remark.body()
                ),
                about: pushed.tip.clone(),
                is_answered: false,
            });
        }
    }
    Ok(comments)
}

/// Says what came of a comment, unless that has been said.
pub(super) async fn answer(
    github: &Repository,
    task: &Task,
    (pull, remarks): (&Pull, &[Remark]),
    comment: &Comment,
) -> Result<(), Problem> {
    let mark = format!("{MARK}{} -->", comment.key);
    let is_there = remarks.iter().any(|remark| remark.key() == comment.key);
    if !is_there
        || remarks
            .iter()
            .any(|remark| remark.body().starts_with(&mark) && remark.author() == pull.author())
    {
        return Ok(());
    }
    let outcome = match &task.phase {
        Phase::Done(result) if result.tip == comment.about => {
            "An agent looked at this, and changed nothing.".into()
        }
        Phase::Done(result) => format!(
            "An agent worked on this, and Proctor verified and pushed {}.",
            result.tip
        ),
        other => format!(
            "An agent worked on this, but nothing was pushed: {}.",
            other
                .reasons()
                .first()
                .map_or(String::new(), |why| why.code.to_string().replace('_', " "))
        ),
    };
    let words = task
        .leader()
        .and_then(|attempt| attempt.claim.as_deref())
        .map(|claim| text::quoted(&format!("{:.2000}", Redactor::default().redact(claim))));
    let about = if comment.thread.is_some() {
        String::new()
    } else {
        format!("On {}\n\n", comment.url)
    };
    let body = format!("{mark}\n{about}{outcome}\n\n{}", words.unwrap_or_default());
    Ok(github
        .reply(pull.number, comment.thread, body.trim_end())
        .await?)
}
