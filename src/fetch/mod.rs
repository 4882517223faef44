//! Getting one object from upstream: turns, attempts and retries. It knows nothing of the store or the cache.

mod attempt;
mod body;
mod checkpoint;
mod context;
mod download;
mod errand;
mod error;
mod policy;
mod race;
mod ranges;
mod retry;
mod scheduler;
mod schematic;
mod slice;
mod stride;
mod throttle;
mod umpire;
mod via;

pub(crate) use checkpoint::{Build, Checkpoint};
pub(crate) use context::{FetchContext, Observer, RetryState};
pub(crate) use download::Download;
pub(crate) use error::{DownloadError, FetchError, Shortage};
pub(crate) use policy::{Candidate, Policy, Retries, Sponsor};
pub(crate) use ranges::Spool;
pub(crate) use scheduler::{MOST_WAITING, Place, Requester, Scheduler};
pub(crate) use schematic::{Created, post_schematic};
pub(crate) use slice::{Slice, Sliceable};
pub(crate) use throttle::Throttle;
pub(crate) use via::Via;
