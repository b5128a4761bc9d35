//! Why a change to the board was not made, and what to do instead.

use crate::TaskId;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    pub ground: Ground,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ground {
    Invalid,
    Unknown,
    /// It is not for this actor to do.
    Forbidden,
    /// Somebody else was quicker.
    Conflict,
    /// The task's state rules it out.
    Refused,
}

impl Denial {
    pub fn new(ground: Ground, message: impl Into<String>) -> Self {
        Self {
            ground,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Ground::Invalid, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(Ground::Forbidden, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Ground::Refused, message)
    }

    /// The same for a task that is deleted, or in another repository, as for one that never was.
    pub fn no_task(id: TaskId) -> Self {
        Self::new(Ground::Unknown, format!("there is no task {id}"))
    }

    pub fn unless_within(what: &str, size: usize, limit: usize, unit: &str) -> Result<(), Self> {
        if size <= limit {
            return Ok(());
        }
        Err(Self::invalid(format!(
            "{what} has {size} {unit}, and the limit is {limit}"
        )))
    }
}
