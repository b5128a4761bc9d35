//! Shows a transcript as it grows: a live line on a terminal, plain lines anywhere else.

use std::io::IsTerminal;
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use proctor_proto::v1::{Entry, EntryKind, Task};

use crate::report;
use crate::terminal::{self, first_line, inert};

/// Stderr, shared by the tasks that are followed together.
#[derive(Debug, Clone)]
pub(crate) struct Screen(Option<MultiProgress>);

#[derive(Debug)]
pub(crate) struct Progress {
    screen: Screen,
    /// Tells this task's lines from the others'.
    label: String,
    /// A task that is still queued has none.
    live: Option<ProgressBar>,
}

impl Default for Screen {
    fn default() -> Self {
        let is_live = std::io::stderr().is_terminal();
        Self(
            is_live
                .then(MultiProgress::new)
                .filter(|screen| !screen.is_hidden()),
        )
    }
}

impl Screen {
    pub(crate) fn line(&self, line: &str) {
        match &self.0 {
            Some(screen) => screen.suspend(|| terminal::tell(line)),
            None => terminal::tell(line),
        }
    }

    pub(crate) fn note(&self, note: &str) {
        self.line(&format!(
            "{} {}",
            style("note:").yellow().bold().for_stderr(),
            inert(note)
        ));
    }

    pub(crate) fn progress(&self, id: &str) -> Progress {
        Progress {
            screen: self.clone(),
            label: format!("[{}]", inert(id)),
            live: None,
        }
    }

    fn live_line(&self) -> ProgressBar {
        self.0.as_ref().map_or_else(ProgressBar::hidden, |screen| {
            let style =
                ProgressStyle::with_template("{spinner:.cyan} {elapsed} {prefix} {wide_msg:.dim}");
            let live = screen
                .add(ProgressBar::new_spinner().with_style(style.expect("the template is valid")));
            live.enable_steady_tick(Duration::from_millis(100));
            live
        })
    }
}

impl Progress {
    fn live(&mut self) -> &ProgressBar {
        self.live.get_or_insert_with(|| self.screen.live_line())
    }

    pub(crate) fn entry(&mut self, entry: &Entry) {
        let text = inert(first_line(&entry.text));
        self.live().set_message(text.replace('\t', " "));
        let line = match entry.kind() {
            EntryKind::Stage => style(text).bold(),
            EntryKind::Message | EntryKind::Output => style(format!("  | {text}")),
            EntryKind::ToolCall => {
                style(format!("  > {}", console::truncate_str(&text, 160, "…"))).dim()
            }
            // These are many, and `proctor logs` has them.
            _ => return,
        };
        self.screen.line(&format!(
            "{} {}",
            style(&self.label).dim().for_stderr(),
            line.for_stderr()
        ));
    }

    pub(crate) fn task(&mut self, task: &Task) {
        let prefix = format!(
            "{} {}",
            self.label,
            report::dollars(task.spend.unwrap_or_default())
        );
        self.live().set_prefix(prefix);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.iter().for_each(ProgressBar::finish_and_clear);
    }
}
