//! Where a task's time and money went, as bars on one scale.

use console::style;
use jiff::Timestamp;
use proctor_proto::v1::{Period, Task};

use crate::report::{dollars, duration};
use crate::terminal::inert;

const WIDTH: i64 = 32;
/// A shorter wait, in milliseconds, is only the supervisor taking the next step.
const LEAST_WAIT: i64 = 100;

pub(crate) fn draw(task: &Task, subtasks: &[Task]) -> Option<String> {
    let now = Timestamp::now().as_millisecond();
    let end = |period: &Period| period.end_ms.unwrap_or(now).max(period.start_ms);
    let mut rows = Vec::new();
    for own in [task].into_iter().chain(subtasks) {
        let whose = if own.id == task.id {
            String::new()
        } else {
            format!("#{} ", own.id)
        };
        // A subtask's wait for the others shows as a gap.
        let periods = own.timeline.iter().filter(|period| {
            !period.attempt.is_empty()
                || (own.id == task.id && end(period) - period.start_ms >= LEAST_WAIT)
        });
        rows.extend(periods.map(|period| {
            (
                inert(
                    format!("{whose}{} {}", period.attempt, period.stage)
                        .replace("  ", " ")
                        .trim(),
                ),
                period,
            )
        }));
    }
    rows.sort_by_key(|(_, period)| period.start_ms);
    let (first, last) = (
        rows.first()?.1.start_ms,
        rows.iter().map(|(_, period)| end(period)).max()?,
    );
    let column = |at: i64| (at - first) * WIDTH / (last - first).max(1);
    let label_width = rows.iter().map(|(label, _)| label.chars().count()).max()?;
    let row = |(label, period): &(String, &Period)| {
        let from = column(period.start_ms).min(WIDTH - 1);
        let bar = format!(
            "{}{}",
            " ".repeat(from as usize),
            "█".repeat((column(end(period)) - from).max(1) as usize)
        );
        let bar = style(format!("{bar:<0$}", WIDTH as usize));
        let bar = match (&period.failure, period.attempt.is_empty()) {
            (Some(_), _) => bar.red(),
            (None, true) => bar.dim(),
            (None, false) => bar.cyan(),
        };
        let time = duration(end(period).abs_diff(period.start_ms));
        let cost = period
            .spend
            .filter(|spend| spend.tokens > 0)
            .map(dollars)
            .unwrap_or_default();
        let remark = if period.end_ms.is_none() {
            "so far"
        } else {
            period.failure()
        };
        format!("\n  {label:<label_width$}  {bar}  {time:>7}  {cost:>8}  {remark}")
            .trim_end()
            .to_owned()
    };
    Some(
        rows.iter()
            .map(row)
            .fold("time and money".to_owned(), |text, row| text + &row),
    )
}
