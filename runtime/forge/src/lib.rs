//! GitHub: its API, its addresses, its workflows and its Markdown. Knows nothing of tasks.

mod address;
mod client;
mod log;
mod repository;
pub mod text;
pub mod workflow;

pub use address::{Address, api_of, is_repository};
pub use client::{Client, Error};
pub use repository::{Check, Checks, Issue, NewPull, Pull, Remark, Repository};
