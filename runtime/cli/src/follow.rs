//! Follows tasks until they are at rest, and gives the result.

use std::process::ExitCode;

use proctor_proto::v1::follow_response::Update;
use proctor_proto::v1::{self, State, Task};
use tokio::signal::unix::Signal;

use crate::client::Supervisor;
use crate::failure::{FAILED, Failure, INTERRUPTED, NEEDS_A_HUMAN, Result};
use crate::progress::Screen;
use crate::terminal::Format;
use crate::{json, report, terminal};

impl Supervisor {
    /// Shows the task's progress, and returns it once it has ended or needs a human.
    pub(crate) async fn follow(
        mut self,
        id: &str,
        from_start: bool,
        screen: &Screen,
    ) -> Result<Task> {
        let progress = screen.progress(id);
        let mut updates = self
            .rpc
            .follow(v1::FollowRequest {
                id: id.into(),
                from_start,
                wait: true,
            })
            .await?
            .into_inner();
        while let Some(response) = updates.message().await? {
            match response.update {
                Some(Update::Entries(page)) => {
                    page.entries.iter().for_each(|entry| progress.entry(entry))
                }
                Some(Update::Task(task)) if task.state() != State::Running => return Ok(*task),
                Some(Update::Task(task)) => progress.task(&task),
                None => {}
            }
        }
        Err(Failure::new("the supervisor stopped reporting")
            .hint(format!("`proctor wait {id}` goes on")))
    }

    /// Follows a task that this command set running, so that Ctrl-C cancels it.
    pub(crate) async fn attend(
        mut self,
        id: &str,
        from_start: bool,
        screen: &Screen,
        mut ctrl_c: Signal,
    ) -> Result<Task> {
        let following = self.clone().follow(id, from_start, screen);
        let cancelling = async {
            ctrl_c.recv().await;
            // It may have just ended by itself, which following it will show.
            let _ = self.rpc.cancel(v1::CancelRequest { id: id.into() }).await;
            ctrl_c.recv().await;
            std::process::exit(INTERRUPTED.into())
        };
        tokio::select! {
            task = following => task,
            never = cancelling => never,
        }
    }
}

/// Prints the tasks, and returns the exit code that their states call for.
pub(crate) fn conclude(tasks: &[Task], format: Format) -> Result {
    match format {
        Format::Json => terminal::print(json::result(tasks))?,
        Format::Text => terminal::print(
            tasks
                .iter()
                .map(report::summary)
                .collect::<Vec<_>>()
                .join("\n\n"),
        )?,
    }
    let any = |state| tasks.iter().any(|task| task.state() == state);
    Ok(if any(State::Failed) || any(State::Cancelled) {
        FAILED.into()
    } else if any(State::Waiting) {
        NEEDS_A_HUMAN.into()
    } else {
        ExitCode::SUCCESS
    })
}
