//! What a download is given: its key, its rules, and somewhere to report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{FetchError, Via};
use crate::model::{Key, LARGEST_DOCUMENT};
use crate::telemetry::RetryReason;
use crate::upstream::{Source, Upstreams};

#[derive(Clone)]
pub(crate) struct FetchContext {
    pub(crate) key: Key,
    /// The query of a list's next page.
    pub(crate) page: Option<String>,
    pub(crate) policy: Policy,
    pub(crate) upstreams: Arc<Upstreams>,
    /// Grows as requests from other caches join.
    pub(crate) via: Arc<Mutex<Via>>,
    pub(crate) progress: Arc<dyn Progress>,
}

#[derive(Clone)]
pub(crate) struct Policy {
    /// In the order to ask them.
    pub(crate) sources: Vec<Source>,
    pub(crate) retries: Retries,
    pub(crate) header_timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) max_object_size: u64,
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
pub(crate) trait Progress: Send + Sync {
    /// Bytes came over the network, whether or not they were new.
    fn transferred(&self, _bytes: usize) {}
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

impl Progress for () {}

impl FetchContext {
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
