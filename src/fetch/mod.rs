//! Getting one object from upstream: sources, attempts and retries. It knows nothing of the store or the cache.

mod attempt;
mod body;
mod checkpoint;
mod context;
mod download;
mod error;
mod race;
mod ranges;
mod retry;
mod schematic;
mod throttle;
mod via;

pub(crate) use checkpoint::{Build, Checkpoint};
pub(crate) use context::{FetchContext, Joined, Observer, Policy, Retries, RetryState};
pub(crate) use download::Download;
pub(crate) use error::FetchError;
pub(crate) use ranges::Spool;
pub(crate) use schematic::{Created, post_schematic};
pub(crate) use throttle::Throttle;
pub(crate) use via::Via;
