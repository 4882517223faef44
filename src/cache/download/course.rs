//! What a download is for, where it may ask, and whom it tells.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cache::flight::State;
use crate::cache::queue::Turn;
use crate::cache::{Cache, CacheError, Caller, LARGEST_DOCUMENT, Via};
use crate::model::Key;
use crate::telemetry::Fill;
use crate::upstream::{Source, Upstreams};

/// A refresh that hangs keeps the answer stale, since later requests join it.
const LONGEST_REFRESH: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(in crate::cache) struct Course {
    pub(in crate::cache) cache: Arc<Cache>,
    pub(in crate::cache) key: Key,
    pub(in crate::cache) fill: Arc<Fill>,
    pub(in crate::cache) sources: Vec<Source>,
    /// Zero gives each source one attempt.
    pub(in crate::cache) give_up_after: Duration,
    pub(in crate::cache) page: Option<String>,
    pub(in crate::cache) report_to: Option<watch::Sender<State>>,
    /// The fill's place among those that run, for as long as its flight has one.
    pub(in crate::cache) turn: Weak<Mutex<Option<Turn>>>,
    pub(super) build_timeout: Duration,
    pub(super) upstreams: Arc<Upstreams>,
    /// Grows as requests from other caches join.
    pub(super) via: Arc<Mutex<Via>>,
}

/// Attempts have failed, and no new byte has come since.
#[derive(Clone)]
pub(in crate::cache) struct Trouble {
    pub(in crate::cache) since: Instant,
    pub(in crate::cache) cause: String,
    pub(in crate::cache) between_attempts: bool,
}

impl Course {
    /// Logs the start of a fill.
    pub(in crate::cache) fn new(cache: &Arc<Cache>, key: &Key, caller: &Caller, via: Arc<Mutex<Via>>) -> Self {
        let upstreams = Arc::clone(cache.upstreams_for(caller));
        Self {
            cache: Arc::clone(cache),
            key: key.clone(),
            fill: cache.telemetry.start_fill(key, caller.client.clone(), caller.id),
            sources: upstreams.sources(key),
            // Offline, a miss is answered at once even if the shared store is in trouble.
            give_up_after: if upstreams.is_offline() {
                Duration::ZERO
            } else {
                caller.give_up_after.unwrap_or(cache.settings.give_up_after)
            },
            page: None,
            report_to: None,
            turn: Weak::new(),
            build_timeout: cache.settings.build_timeout,
            upstreams,
            via,
        }
    }

    pub(in crate::cache) fn ask_origins_once(&mut self) {
        self.sources.retain(|source| matches!(source, Source::Origin(_)));
        self.give_up_after = Duration::ZERO;
        self.build_timeout = self.build_timeout.min(LONGEST_REFRESH);
    }

    /// Lets another fill run meanwhile, so that failing URLs cannot hold every turn.
    pub(super) async fn pause_aside(&self, pause: Duration) -> Result<(), CacheError> {
        let place = self.turn.upgrade();
        let owner = place.as_ref().and_then(|place| place.lock().take()).map(|turn| turn.owner().clone());
        tokio::time::sleep(pause).await;
        if let Some((place, owner)) = place.zip(owner) {
            let turn = self.cache.queue.take_turn(&owner).await?;
            *place.lock() = Some(turn);
        }
        Ok(())
    }

    pub(super) fn report(&self, trouble: Option<Trouble>) {
        if let Some(state) = &self.report_to {
            state.send_modify(|state| state.trouble = trouble);
        }
    }

    pub(in crate::cache) fn check_size(&self, size: u64) -> Result<(), CacheError> {
        let limit = self.cache.settings.max_object_size;
        if self.key.kind().is_document() && size > LARGEST_DOCUMENT {
            Err(CacheError::TooLarge("it is larger than the limit of 4 MiB for a manifest or list".to_owned()))
        } else if size > limit {
            Err(CacheError::over_object_limit(limit))
        } else {
            Ok(())
        }
    }
}
