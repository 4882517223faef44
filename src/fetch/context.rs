//! What a download is given: its key, its rules, and somewhere to report.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::{FetchError, Policy, Scheduler};
use crate::model::{Key, LARGEST_DOCUMENT};
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::Source;

#[derive(Clone)]
pub(crate) struct FetchContext {
    pub(crate) key: Key,
    /// The query of a list's next page.
    pub(crate) page: Option<String>,
    /// It changes as followers come and go.
    pub(crate) policy: watch::Receiver<Arc<Policy>>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) observer: Arc<dyn Observer>,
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
    /// The attempt at the front goes to `source` now.
    fn asking(&self, _source: &Source) {}
    /// It has a turn at an upstream or at its peers.
    fn started(&self) {}
    fn count(&self, _traffic: Traffic, _bytes: u64) {}
    fn connections(&self, _open: usize) {}
    fn advanced(&self, _received: u64, _size: Option<u64>) {}
    /// An attempt broke at `offset`, and the next builds on `kept` bytes.
    fn retrying(&self, _reason: RetryReason, _offset: u64, _kept: u64, _cause: &str) {}
    /// `None` once bytes are coming again.
    fn failing(&self, _state: Option<RetryState>) {}
}

impl Observer for () {}

impl FetchContext {
    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.borrow())
    }

    /// The same, under a policy that no longer follows anyone.
    pub(crate) fn under(&self, policy: Policy) -> Self {
        Self { policy: watch::channel(Arc::new(policy)).1, ..self.clone() }
    }

    /// Returns once the policy meets `condition`.
    pub(super) async fn until(&self, condition: impl Fn(&Policy) -> bool) {
        let can_change_no_more = self.policy.clone().wait_for(|policy| condition(policy)).await.is_err();
        if can_change_no_more {
            std::future::pending::<()>().await;
        }
    }

    pub(crate) fn check_size(&self, size: u64) -> Result<(), FetchError> {
        let most = self.policy.borrow().max_object_size;
        if self.key.kind().is_document() && size > LARGEST_DOCUMENT {
            Err(FetchError::DocumentTooLarge)
        } else if size > most {
            Err(FetchError::ObjectTooLarge(most))
        } else {
            Ok(())
        }
    }
}
