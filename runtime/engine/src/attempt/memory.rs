//! The native agent's conversation, kept outside its sandbox so that an attempt which is cut off can
//! be gone on with.

use std::io::Write;
use std::path::PathBuf;

use proctor_kernel::Attempt;

use super::Context;

#[derive(Debug)]
pub(super) struct Memory(PathBuf);

impl Context {
    /// The attempt in the same role that this one takes over from, if that was cut off.
    pub(super) fn interrupted_predecessor(&self) -> Option<&Attempt> {
        let own = self.attempt();
        let before = match &own.consultation {
            Some(consultation) => self
                .task
                .consultations_on(consultation.subject)
                .filter(|other| other.number < own.number && other.consultation == own.consultation)
                .last(),
            None => self.task.attempt(own.parent?),
        };
        before.filter(|before| {
            before
                .failure
                .as_ref()
                .is_some_and(|failure| !failure.uses_an_attempt())
        })
    }

    /// With what it holds from the attempt that was cut off.
    pub(super) fn memory(&self) -> (Memory, String) {
        let file = |number| {
            self.site
                .conversations(self.task.id)
                .join(format!("{number}.jsonl"))
        };
        let own = file(self.number);
        let inherited = self.interrupted_predecessor().and_then(|before| {
            fs_err::rename(file(before.number), &own)
                .and_then(|()| fs_err::read_to_string(&own))
                .ok()
        });
        // A crash can leave half a line.
        let inherited = inherited
            .as_deref()
            .and_then(|text| text.rfind('\n').map(|end| text[..=end].to_owned()))
            .unwrap_or_default();
        if own.exists() {
            let _ = fs_err::write(&own, &inherited);
        }
        (Memory(own), inherited)
    }
}

impl Memory {
    /// Losing it loses no work, so it is not synced.
    pub(super) fn keep(&self, line: &str) {
        let append = || {
            self.0.parent().map(fs_err::create_dir_all).transpose()?;
            fs_err::OpenOptions::new()
                .create(true)
                .append(true)
                .open(&self.0)?
                .write_all(format!("{line}\n").as_bytes())
        };
        if let Err(error) = append() {
            tracing::warn!("{error}");
        }
    }
}
