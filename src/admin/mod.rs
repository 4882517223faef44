//! The store commands. They run in the process that has the store open: a server if there is one, else their own.

mod bundle_selection;
pub(crate) mod control;
mod execute;
mod export;
mod extensions;
mod import;
mod input;
mod listed;
mod lock;
mod names;
mod prune;
mod request;
mod running;
mod selection;
mod turns;

pub(crate) use execute::execute;
pub(crate) use extensions::Extensions;
pub(crate) use import::NOTHING_IMPORTED;
pub(crate) use listed::{Listed, Pin};
pub(crate) use request::{Command, Output, Seed};
pub(crate) use selection::Selection;
