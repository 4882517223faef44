//! A pull-through cache for the Talos Image Factory.

mod cli;

pub use cli::run;
