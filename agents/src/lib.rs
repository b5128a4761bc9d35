//! What agents are told: their roles, and the brief for one attempt.

mod brief;
mod role;

pub use brief::{Allowance, Brief, Findings};
pub use role::Role;
