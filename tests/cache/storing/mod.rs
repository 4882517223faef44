//! Looking after the data directory.

mod commands;
mod journal;
mod quota;
mod recovery;
mod rot;
