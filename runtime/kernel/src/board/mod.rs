//! The board and the blackboard, as pure decisions.
//!
//! Every task has a [`Card`]. While the supervisor has the task, to do it or to judge what an agent
//! has handed in, the card only follows the [`Task`](crate::Task). So a card of code is done by no
//! other way than the gate.

mod card;
mod change;
mod denial;
mod edit;
mod journal;
mod stages;

pub use card::{Actor, Card, Item, Kind, Part, State};
pub use change::{Change, Surroundings};
pub use denial::{Denial, Ground};
pub use edit::Edit;
pub use journal::{Capability, Entry, MessageKind, Question, SUPERVISOR, TEAM, USER, check_name};
pub use stages::{Stage, Stages};

/// Reads the name of one of an enum's values.
pub fn parse<'a, T: serde::Deserialize<'a>>(name: &'a str) -> Result<T, Denial> {
    T::deserialize(serde::de::value::BorrowedStrDeserializer::<
        serde::de::value::Error,
    >::new(name))
    .map_err(|error| Denial::invalid(error.to_string().replace("unknown variant", "there is no")))
}

/// Shows an enum's value by the name that it is stored under.
macro_rules! display_by_name {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}

display_by_name!(Capability, Kind, MessageKind, Part, State);
