//! Passing a download's progress to the log and to the flight's followers.

use std::sync::{Arc, OnceLock};

use super::caller::Caller;
use super::error::CacheError;
use crate::fetch::{Observer, Requester, RetryState};
use crate::model::Key;
use crate::telemetry::{Client, Fill, FillResult, RequestId, RetryReason, Telemetry, Traffic};
use crate::upstream::Source;

/// What a flight's followers are told.
pub(super) enum News {
    Retrying(Option<RetryState>),
    /// Whether the download has turned to a source other than its peers.
    FetchingItself(bool),
}

pub(super) struct FillLog {
    telemetry: Arc<Telemetry>,
    key: Key,
    client: Option<Client>,
    id: RequestId,
    /// A fill that is still waiting for its turn has not started.
    fill: OnceLock<Arc<Fill>>,
    tell_followers: Box<dyn Fn(News) + Send + Sync>,
}

impl FillLog {
    pub(super) fn new(
        telemetry: &Arc<Telemetry>,
        key: &Key,
        caller: &Caller,
        tell_followers: impl Fn(News) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let client = match &caller.requester {
            Requester::Client(client) => Some(client.clone()),
            Requester::Operator => None,
        };
        let telemetry = Arc::clone(telemetry);
        let tell_followers = Box::new(tell_followers);
        Arc::new(Self { telemetry, key: key.clone(), client, id: caller.id, fill: OnceLock::new(), tell_followers })
    }

    fn fill(&self) -> &Fill {
        self.fill.get_or_init(|| self.telemetry.start_fill(&self.key, self.client.clone(), self.id))
    }

    pub(super) fn finish_stored(&self) {
        self.fill().finish(FillResult::Stored, None);
    }

    pub(super) fn finish_unstored(&self, cause: Option<&CacheError>) {
        self.fill().finish(FillResult::Bypassed, cause.map(ToString::to_string).as_deref());
    }

    pub(super) fn fail(&self, error: &CacheError) {
        let cause = error.to_string();
        if matches!(error, CacheError::Shortage(_) | CacheError::Unwanted) {
            // Neither is upstream's failure, and one that never had a turn is no fill.
            if let Some(fill) = self.fill.get() {
                fill.finish(FillResult::Failed, Some(&cause));
            }
        } else if error.is_not_found() {
            if self.fill().has_received() {
                self.telemetry.note_failure(&self.key.to_string(), &format!("it was cut, and then {cause}"));
            }
            self.fill().finish(FillResult::Refused, Some(&cause));
        } else {
            self.telemetry.note_failure(&self.key.to_string(), &cause);
            self.fill().finish(FillResult::Failed, Some(&cause));
        }
    }
}

impl Observer for FillLog {
    fn asking(&self, source: &Source) {
        (self.tell_followers)(News::FetchingItself(!source.is_peers()));
    }

    fn started(&self) {
        self.fill();
    }

    fn count(&self, traffic: Traffic, bytes: u64) {
        self.fill().count(traffic, bytes);
    }

    fn connections(&self, open: usize) {
        if let Some(fill) = self.fill.get() {
            fill.set_connections(open);
        }
    }

    fn advanced(&self, received: u64, size: Option<u64>) {
        self.fill().advance(received, size);
    }

    fn retrying(&self, reason: RetryReason, offset: u64, kept: u64, cause: &str) {
        self.fill().retry(reason, offset, kept, cause);
    }

    fn failing(&self, retrying: Option<RetryState>) {
        if retrying.is_none() {
            self.fill().recovered();
        }
        (self.tell_followers)(News::Retrying(retrying));
    }
}
