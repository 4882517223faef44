//! Choosing what a site needs, and fetching it ahead of time.

mod long_lists;
mod next_month;
mod plan;
mod seed;
pub(crate) mod terminal;
mod wholeness;
