//! What a download is given: its key, its rules, and somewhere to report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::{FetchError, Throttle, Via};
use crate::model::{Key, LARGEST_DOCUMENT};
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::Source;

#[derive(Clone)]
pub(crate) struct FetchContext {
    pub(crate) key: Key,
    /// The query of a list's next page.
    pub(crate) page: Option<String>,
    pub(crate) policy: Policy,
    pub(crate) joined: watch::Receiver<Joined>,
    pub(crate) progress: Arc<dyn Observer>,
}

/// What the requests that share a download bring to it. It grows as they join.
#[derive(Clone, Default)]
pub(crate) struct Joined {
    pub(crate) via: Via,
    /// The upstreams of seeds that have their own.
    pub(crate) sources: Vec<Source>,
    /// Where the same layer is under another name. These are asked only once the download's own are slow or failing.
    pub(crate) fallbacks: Vec<Source>,
}

#[derive(Clone)]
pub(crate) struct Policy {
    /// In the order to ask them.
    pub(crate) sources: Vec<Source>,
    pub(crate) retries: Retries,
    pub(crate) header_timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) max_object_size: u64,
    /// The most connections for one download.
    pub(crate) connections: usize,
    pub(crate) throttles: Vec<Arc<Throttle>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retries {
    /// Each source gets one attempt.
    None,
    /// Until attempts have failed for this long with no new byte.
    For(Duration),
}

/// Attempts have failed, and no new byte has come since.
#[derive(Clone)]
pub(crate) struct RetryState {
    pub(crate) since: Instant,
    pub(crate) cause: String,
    pub(crate) between_attempts: bool,
}

/// Hears how a download is going.
pub(crate) trait Observer: Send + Sync {
    fn count(&self, _traffic: Traffic, _bytes: u64) {}
    fn connections(&self, _open: usize) {}
    fn advanced(&self, _received: u64, _size: Option<u64>) {}
    /// An attempt broke at `offset`, and the next builds on `kept` bytes.
    fn retrying(&self, _reason: RetryReason, _offset: u64, _kept: u64, _cause: &str) {}
    /// `None` once bytes are coming again.
    fn failing(&self, _state: Option<RetryState>) {}
    /// Waits between attempts of a download that has no byte yet, and so could let another use its resources.
    fn idle(&self, pause: Duration) -> BoxFuture<'_, Result<(), FetchError>> {
        Box::pin(async move {
            tokio::time::sleep(pause).await;
            Ok(())
        })
    }
}

impl Observer for () {}

impl FetchContext {
    /// The same, with no other source to fall back on.
    pub(crate) fn limited_to(&self, source: &Source) -> Self {
        let mut limited = self.clone();
        if limited.policy.sources.iter().any(|other| other.id() != source.id() && other.is_upstream()) {
            limited.policy.retries = Retries::None;
        }
        limited.policy.sources = vec![source.clone()];
        limited.joined = watch::channel(Joined { via: self.joined.borrow().via.clone(), ..Joined::default() }).1;
        limited
    }

    /// Returns the index of the first that was new.
    pub(super) fn add_sources(&mut self, offered: fn(&Joined) -> &[Source]) -> Option<usize> {
        let sources = &mut self.policy.sources;
        let known = self.joined.borrow_and_update();
        let first = sources.len();
        for offered in offered(&known) {
            if sources.iter().all(|source| source.id() != offered.id()) {
                sources.push(offered.clone());
            }
        }
        (sources.len() > first).then_some(first)
    }

    pub(crate) fn check_size(&self, size: u64) -> Result<(), FetchError> {
        if self.key.kind().is_document() && size > LARGEST_DOCUMENT {
            Err(FetchError::DocumentTooLarge)
        } else if size > self.policy.max_object_size {
            Err(FetchError::ObjectTooLarge(self.policy.max_object_size))
        } else {
            Ok(())
        }
    }
}
