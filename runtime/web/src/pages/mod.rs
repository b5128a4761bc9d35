//! One module for each page.

pub(crate) mod board;
mod decision;
pub(crate) mod deleted;
pub(crate) mod editor;
pub(crate) mod knowledge;
pub(crate) mod nodes;
pub(crate) mod queue;
pub(crate) mod sign_in;
pub(crate) mod spend;
pub(crate) mod task;
mod tile;
