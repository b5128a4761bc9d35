//! What agents are told: the constitution, their roles, and the brief for one attempt. Also the
//! [`native`] agent, for those who have no other.

pub mod acp;
mod brief;
pub mod native;
mod role;

pub use brief::{Allowance, Brief, Findings, Section, fenced};
pub use role::{BadRole, CONSTITUTION, Occasion, Role, Tool, split_front_matter};
