//! Writing for people: results to stdout, everything else to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use rustix::event::{PollFd, PollFlags, poll};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a result in the form that was asked for. Empty text is no line at all.
    pub(crate) fn print(self, json: serde_json::Value, text: &str) -> io::Result<()> {
        match self {
            Self::Json => print(json),
            Self::Text if text.is_empty() => Ok(()),
            Self::Text => print(text),
        }
    }
}

pub(crate) fn print(result: impl Display) -> io::Result<()> {
    write(escape_high_controls(&format!("{result}\n")).as_bytes())
}

/// JSON escapes the low control characters only, and some terminals obey the high ones too.
pub(crate) fn escape_high_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped
}

/// A reader that has had enough, as `head` does, is not an error.
pub(crate) fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Whether stdout is a pipe whose reader has left.
pub(crate) fn is_unread() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Default::default())).is_ok_and(|ready| ready > 0)
}

/// As it is to a file or a pipe, and made inert for a terminal.
pub(crate) fn write_untrusted(bytes: &[u8]) -> io::Result<()> {
    if io::stdout().is_terminal() {
        write(inert(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        write(bytes)
    }
}

pub(crate) fn tell(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Text from a worker or a repository, without anything that a terminal would act on.
pub(crate) fn inert(text: &str) -> String {
    let acts = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    console::strip_ansi_codes(text)
        .replace("\r\n", "\n")
        .replace(acts, "\u{fffd}")
}

pub(crate) fn first_line(text: &str) -> &str {
    text.trim_start_matches('\n')
        .lines()
        .next()
        .unwrap_or_default()
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}
