//! What a follower is told of a task's events.

use proctor_kernel::{AttemptEvent, Code, Event, Fate, Integration, News, Phase, Task, Verdict};

pub(crate) fn event(task: &Task, event: &Event) -> Option<String> {
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    Some(match event {
        Event::HaltRequested(reason) if reason.code == Code::Crashed => {
            "the supervisor died; this one saves the work and goes on".into()
        }
        Event::Heard(News::Opened(pull)) => format!("opened {}", pull.url),
        Event::Heard(News::Trouble(Some(trouble))) => format!("its pull request: {trouble}"),
        Event::Heard(News::Ended(Fate::Merged(commit))) => {
            format!("its pull request is merged as {commit:.10}")
        }
        Event::Heard(News::Ended(Fate::Closed)) => "its pull request is closed".into(),
        Event::Entered(Phase::Done(_)) if task.spec.destination.is_some() => return None,
        Event::PlanAccepted => "the plan is accepted".into(),
        Event::PlanDropped(why) => format!("planning again: {}", first_line(&why.message)),
        Event::HaltRequested(reason) => format!("stopping: {}", reason.message),
        Event::Attempt(number, event) => match event {
            AttemptEvent::WorkSaved {
                patch: Some(patch), ..
            } if patch.files_changed > 0 => format!("work saved as {}", patch.reference),
            AttemptEvent::Checked(evidence) if evidence.verdict == Verdict::Passed => {
                "the checks passed".into()
            }
            AttemptEvent::Asked(Some(question)) => first_line(&question.message),
            AttemptEvent::Approved(_) => "approved".into(),
            AttemptEvent::Failed(reason) => match reason.code {
                Code::Cancelled
                | Code::Interrupted
                | Code::BudgetExhausted
                | Code::DailyBudgetExhausted
                | Code::Crashed
                | Code::Installing
                | Code::Steered
                | Code::Question
                | Code::CapabilityRequest
                | Code::Blocked
                | Code::KeyRejected
                | Code::Outranked => return None,
                Code::RateLimited | Code::LoginRenewed | Code::NodeLost => {
                    format!(
                        "{} is set aside: {}",
                        task.label_of(*number),
                        reason.message
                    )
                }
                Code::Vetoed
                    if task
                        .attempt(*number)
                        .is_some_and(|own| own.consultation.is_some()) =>
                {
                    format!("{} vetoes the patch", task.label_of(*number))
                }
                _ => format!(
                    "{} failed: {}",
                    task.label_of(*number),
                    first_line(&reason.message)
                ),
            },
            _ => return None,
        },
        Event::Entered(Phase::Waiting(reasons)) if task.held().is_some() => {
            format!("held for you: {}", first_line(&reasons[0].message))
        }
        Event::Entered(Phase::Blocked(reason)) => format!("blocked: {}", reason.message),
        Event::Entered(Phase::Done(Integration { branch, .. })) if task.spec.target.is_some() => {
            format!("integrated into {branch}")
        }
        Event::Entered(Phase::Done(Integration { branch, .. })) => format!("created {branch}"),
        _ => return None,
    })
}
