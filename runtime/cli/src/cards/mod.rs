//! The board outside the supervisor: in the terminal, and in Markdown files.

mod folder;
mod front_matter;
mod markdown;
pub(crate) mod view;

pub(crate) use folder::Folder;
