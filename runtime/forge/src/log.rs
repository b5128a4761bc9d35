//! The part of a job's log that says why it failed.

use std::time::Duration;

const PATIENCE: Duration = Duration::from_mins(2);
/// Of a longer log, only about this much of the end is kept.
const KEPT: usize = 8 << 20;
const LAST_LINES: usize = 60;
const EARLIER_ERRORS: usize = 20;
const LINE_LIMIT: usize = 300;

pub(crate) async fn download(http: &reqwest::Client, url: &str) -> reqwest::Result<String> {
    let (mut reply, mut log) = (
        http.get(url)
            .timeout(PATIENCE)
            .send()
            .await?
            .error_for_status()?,
        Vec::new(),
    );
    while let Some(piece) = reply.chunk().await? {
        log.extend(piece);
        if log.len() > 2 * KEPT {
            log.drain(..KEPT);
        }
    }
    Ok(excerpt(&String::from_utf8_lossy(&log)))
}

/// The lines that lead up to the step's end, and the first errors before those. The clean-up after it is left out.
pub(crate) fn excerpt(log: &str) -> String {
    let lines = log.trim_start_matches('\u{feff}').lines();
    let lines: Vec<_> = lines
        .map(|line| {
            line.split_once("Z ")
                .filter(|(time, _)| time.len() < 30 && time.contains('T') && !time.contains(' '))
                .map_or(line, |(_, rest)| rest)
        })
        .collect();
    let ending = lines
        .iter()
        .position(|line| line.starts_with("##[error]Process completed"));
    let end = ending
        .or_else(|| lines.iter().rposition(|line| line.starts_with("##[error]")))
        .map_or(lines.len(), |last| last + 1);
    let start = lines[..end]
        .iter()
        .rposition(|line| line.starts_with("##[group]Run "))
        .unwrap_or(0);
    let (earlier, last) = lines[start..end].split_at((end - start).saturating_sub(LAST_LINES));
    let is_error = |line: &&&str| {
        [
            "error:", "error[", "Error:", "[error]", "FAIL", "panicked", "not ok",
        ]
        .iter()
        .any(|sign| line.contains(sign))
    };
    let shown = earlier
        .iter()
        .filter(is_error)
        .take(EARLIER_ERRORS)
        .chain((!earlier.is_empty()).then_some(&"…"))
        .chain(last);
    Vec::from_iter(shown.map(|line| format!("{line:.LINE_LIMIT$}"))).join("\n")
}
