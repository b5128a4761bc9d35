//! A role is the part that an agent plays. Any worker can play any role.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Role {
    pub name: &'static str,
    #[serde(skip)]
    pub instructions: &'static str,
}

impl Role {
    pub const IMPLEMENTER: Self = Self {
        name: "implementer",
        instructions: include_str!("../roles/implementer.md"),
    };
}
