//! What Proctor remembers: the board and each task's events in SQLite, and transcripts in files.

mod access;
mod artifacts;
mod cards;
mod database;
mod journal;
mod knowledge;
mod known;
mod log;
mod search;
mod spend;
mod test_results;
mod transcript;
mod writer;

use std::sync::Arc;

pub use access::{Precedent, Rights, Token};
pub use artifacts::Artifact;
pub use database::{Store, Tables};
pub use journal::Reading;
pub use knowledge::{Learning, Standing};
pub use log::Selection;
pub use search::{Filter, Listing};
pub use spend::Expense;
pub use transcript::{Cursor, Entry, Kind, Transcript, Transcripts};

/// Cloneable, since one failed commit fails every write in its batch.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the database was written by a newer Proctor; upgrade this one")]
    TooNew,
    #[error(transparent)]
    Denied(#[from] proctor_kernel::board::Denial),
    #[error("cannot use the database: {0}")]
    Database(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    fn from_any(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Database(error.into().into())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::from_any(error)
    }
}

pub type Result<T> = std::result::Result<T, Error>;
