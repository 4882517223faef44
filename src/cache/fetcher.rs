//! Starting and following the flights that go upstream.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tracing::Instrument;

use super::bypass::Handoff;
use super::caller::{Caller, FAILURE_PATIENCE, Need, REFRESH_PATIENCE, Requester};
use super::error::CacheError;
use super::flight::{Flight, Flights, Job, Phase, Producer, State};
use super::growing::Growing;
use super::ingest::{Conflict, Ingester};
use super::object::{Object, Served};
use super::queue::{Permit, Queue, Queues};
use super::{CacheSettings, document, fill};
use crate::fetch::{
    Checkpoint, Download, FetchContext, FetchError, Joined, Observer, Policy, Retries, RetryState, Throttle, Via,
};
use crate::model::{Digest, Key};
use crate::telemetry::{Fill, FillResult, Outcome, RetryReason, Telemetry, Traffic};
use crate::upstream::{Source, Upstreams};

/// A refresh that hangs keeps the answer stale, since later requests join it.
const LONGEST_REFRESH: Duration = Duration::from_secs(10);

pub(super) struct Fetcher {
    pub(super) settings: CacheSettings,
    pub(super) upstreams: Arc<Upstreams>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) ingester: Arc<Ingester>,
    pub(super) flights: Arc<Flights>,
    pub(super) queues: Queues,
    pub(super) throttle: Option<Arc<Throttle>>,
    pub(super) bypasses: Arc<Semaphore>,
    /// This process's name among the caches that a request passes.
    pub(super) id: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Fill,
    /// There is a stored answer to fall back on, so each upstream is asked just once.
    Refresh,
    /// The shared store's build takes the place of the stored one with this digest.
    Replace(Digest),
}

impl Fetcher {
    pub(super) fn upstreams_for<'a>(&'a self, caller: &'a Caller) -> &'a Arc<Upstreams> {
        caller.overrides.upstreams.as_ref().unwrap_or(&self.upstreams)
    }

    /// The caller's chain of caches, continued through this one.
    pub(super) fn via(&self, caller: &Caller) -> Result<Via, FetchError> {
        if caller.via.includes(self.id) { Err(FetchError::Loop) } else { Ok(caller.via.through(self.id)) }
    }

    pub(super) fn policy(&self, mut sources: Vec<Source>, caller: &Caller, purpose: Purpose) -> Policy {
        let CacheSettings { stall_timeout, build_timeout, give_up_after, max_object_size, .. } = self.settings;
        sources.retain(|source| match purpose {
            Purpose::Fill => true,
            Purpose::Refresh => matches!(source, Source::Origin(_)),
            Purpose::Replace(_) => matches!(source, Source::Shared(_)),
        });
        // Offline, a miss is answered at once even if the shared store is failing.
        let persists = purpose == Purpose::Fill && !self.upstreams_for(caller).is_offline();
        let retries =
            if persists { caller.overrides.retries.unwrap_or(Retries::For(give_up_after)) } else { Retries::None };
        let header_timeout = if purpose == Purpose::Refresh && caller.is_client() {
            build_timeout.min(LONGEST_REFRESH)
        } else {
            build_timeout
        };
        let connections = caller.overrides.fill_connections.unwrap_or(self.settings.fill_connections);
        let throttles = self.throttle.iter().chain(&caller.overrides.throttle).cloned().collect();
        Policy { sources, retries, header_timeout, stall_timeout, max_object_size, connections, throttles }
    }

    /// Joins or starts the fetch of `key`. `None` means that it has just been stored.
    pub(super) fn join(
        self: &Arc<Self>,
        key: &Key,
        caller: &Caller,
        purpose: Purpose,
    ) -> Result<Option<Flight>, CacheError> {
        let caller = &Caller { via: self.via(caller)?, ..caller.clone() };
        let upstreams = self.upstreams_for(caller);
        if upstreams.is_offline() && upstreams.shared().is_none() {
            return Err(CacheError::Offline(key.clone()));
        }
        if key.is_impossible_installer() && !upstreams.is_offline() {
            // The factory would answer 500, which looks like an outage.
            let detail = "an installer's tag is a Talos version such as v1.13.6, or latest".to_owned();
            return Err(FetchError::Refused { status: http::StatusCode::NOT_FOUND, detail }.into());
        }
        let is_done = || purpose == Purpose::Fill && self.ingester.store.get(key).is_some();
        let flight = self.flights.join(Job::Object(key.clone()), caller, is_done, |producer| {
            let span = tracing::error_span!(parent: None, "fill", path = %key, id = %caller.id);
            Arc::clone(self).run(key.clone(), caller.clone(), purpose, producer).instrument(span)
        })?;
        if let Some((flight, own)) = flight.as_ref().zip(caller.overrides.upstreams.as_ref())
            && flight.outcome == Outcome::Join
        {
            flight.joined.send_modify(|joined| joined.sources = own.sources(key));
        }
        Ok(flight)
    }

    /// Follows the download of the same layer for another repository, if a stored manifest of this one names it too.
    pub(super) async fn share_layer(&self, key: &Key, caller: &Caller, need: Need) -> Option<Served> {
        let digest = key.digest().filter(|_| !key.kind().is_document())?;
        let store = Arc::clone(&self.ingester.store);
        let name = key.clone();
        super::blocking(move || store.has_parent(&name)).await.ok().filter(|is_named| *is_named)?;
        let caller = &Caller { via: self.via(caller).ok()?, ..caller.clone() };
        let flight = self.flights.join_layer(digest, caller).filter(|flight| flight.job != Job::Object(key.clone()))?;
        flight.joined.send_modify(|joined| {
            for source in self.upstreams_for(caller).sources(key) {
                if joined.fallbacks.iter().all(|known| known.id() != source.id()) {
                    joined.fallbacks.push(source.asked_for(key));
                }
            }
        });
        // If that repository refuses, this one may still have it.
        self.follow(flight, key, caller, need).await.ok()?
    }

    /// Waits until the flight has come as far as `need`. `None` means that the store has the answer now.
    pub(super) async fn follow(
        &self,
        mut flight: Flight,
        key: &Key,
        caller: &Caller,
        need: Need,
    ) -> Result<Option<Served>, CacheError> {
        let far_enough = |state: &State| match state.phase {
            Phase::Waiting => false,
            Phase::Streaming { size, .. } => need.takes_stream(size),
            _ => true,
        };
        // A seed has nothing better to do than to wait until the fill gives up.
        let (build, phase) = flight.wait_until(caller.is_client().then_some(FAILURE_PATIENCE), far_enough).await?;
        let outcome = flight.outcome;
        let (object, outcome) = match phase {
            Phase::Streaming { blob, size, .. } => (Object::Growing(Growing { flight, build, blob, size }), outcome),
            Phase::Done(complete) if complete.entry.is_some() => (Object::Complete(complete), outcome),
            Phase::Done(_) if self.ingester.store.get(key).is_some() => return Ok(None),
            Phase::Done(complete) => (Object::Complete(complete), Outcome::Bypass),
            Phase::Unstorable(handoff) => {
                let mut log = None;
                let bypass = handoff.start(need, || {
                    let progress = FillProgress::detached(log.insert(self.start_log(key, caller)));
                    let via = watch::channel(Joined { via: caller.via.through(self.id), ..Joined::default() }).1;
                    self.context(key, caller, Purpose::Fill, via, progress)
                });
                let bypass = bypass.await?;
                log.inspect(|log| log.finish(FillResult::Bypassed, None));
                (Object::Bypass(Box::new(bypass)), Outcome::Bypass)
            }
            Phase::Failed(error) => return Err(error),
            Phase::Waiting => return Err(CacheError::Abandoned),
        };
        Ok(Some(Served::new(object, outcome)))
    }

    /// Returns a newer answer than the stored one. A client waits only briefly for it, and the refresh goes on regardless.
    pub(super) async fn refresh(self: &Arc<Self>, key: &Key, caller: &Caller) -> Result<Served, CacheError> {
        let flight = self.join(key, caller, Purpose::Refresh)?.ok_or(CacheError::Abandoned)?;
        let deadline = flight.started + REFRESH_PATIENCE;
        let following = self.follow(flight, key, caller, Need::Stored);
        let served = if caller.is_client() {
            let slow = |_| FetchError::Unavailable(format!("no answer within {}s", REFRESH_PATIENCE.as_secs()));
            tokio::time::timeout_at(deadline.into(), following).await.map_err(slow)?
        } else {
            following.await
        };
        served?.ok_or(CacheError::Abandoned)
    }

    pub(super) async fn take_shared_build(self: &Arc<Self>, key: &Key, digest: Digest) -> Result<(), CacheError> {
        let caller = Caller::operator(super::Overrides::default());
        loop {
            let flight = self.join(key, &caller, Purpose::Replace(digest))?.ok_or(CacheError::Abandoned)?;
            // The fill that stored `digest` may still be in the table, and joining it replaces nothing.
            let is_own = flight.outcome == Outcome::Miss;
            let result = flight.result().await;
            if is_own {
                return result.map(drop);
            }
        }
    }

    async fn run(
        self: Arc<Self>,
        key: Key,
        caller: Caller,
        purpose: Purpose,
        producer: Producer,
    ) -> Result<Phase, CacheError> {
        let queue = self.queue_for(&key, &caller).await;
        let permit = Arc::new(Mutex::new(Some(queue.acquire(&caller.requester).await?)));
        let log = self.start_log(&key, &caller);
        let state = Arc::new(producer.state);
        let progress =
            FillProgress { log: Arc::clone(&log), state: Arc::downgrade(&state), permit: Arc::downgrade(&permit) };
        let context = self.context(&key, &caller, purpose, producer.joined, progress);
        let mut ended = if key.kind().is_document() {
            document::fetch(Arc::clone(&self.ingester), context).await.map(Phase::Done)
        } else {
            let conflict = if let Purpose::Replace(digest) = purpose { Conflict::Swap(digest) } else { Conflict::Keep };

            let mut download = Download::new(context, Checkpoint::default());
            fill::fill(&self.ingester, &mut download, &state, conflict).await.map(|filled| match filled {
                Ok(complete) => Phase::Done(complete),
                Err(overflow) => {
                    Phase::Unstorable(Arc::new(Handoff::new(download, overflow, Arc::clone(&self.bypasses))))
                }
            })
        };
        if matches!(ended, Err(CacheError::Fetch(FetchError::NoSource))) {
            ended = Err(CacheError::Offline(key));
        }
        let (result, cause) = match &ended {
            Ok(Phase::Done(complete)) if complete.entry.is_some() => (FillResult::Stored, None),
            Ok(Phase::Unstorable(handoff)) => (FillResult::Bypassed, Some(&handoff.overflow.cause)),
            Ok(_) => (FillResult::Bypassed, None),
            Err(error) => (if error.is_not_found() { FillResult::Refused } else { FillResult::Failed }, Some(error)),
        };
        log.finish(result, cause.map(ToString::to_string).as_deref());
        ended
    }

    async fn queue_for(&self, key: &Key, caller: &Caller) -> &Arc<Queue> {
        let Queues { built_files, built_documents, others } = &self.queues;
        let builds = if key.kind().is_document() { built_documents } else { built_files };
        if !key.is_built_on_request() {
            return others;
        } else if !builds.is_full() {
            return builds;
        }
        // The factory's builds must not hold up a seed's own upstream, or the shared store.
        let is_elsewhere = match self.upstreams.shared() {
            _ if caller.overrides.upstreams.is_some() => true,
            Some(shared) => shared.has(key).await,
            None => false,
        };
        if is_elsewhere { others } else { builds }
    }

    fn start_log(&self, key: &Key, caller: &Caller) -> Arc<Fill> {
        let client = match &caller.requester {
            Requester::Client(client) => Some(client.clone()),
            Requester::Operator => None,
        };
        self.telemetry.start_fill(key, client, caller.id)
    }

    fn context(
        &self,
        key: &Key,
        caller: &Caller,
        purpose: Purpose,
        joined: watch::Receiver<Joined>,
        progress: FillProgress,
    ) -> FetchContext {
        let policy = self.policy(self.upstreams_for(caller).sources(key), caller, purpose);
        FetchContext { key: key.clone(), page: None, policy, joined, progress: Arc::new(progress) }
    }
}

/// Passes a download's progress to the log and to the flight's followers.
struct FillProgress {
    log: Arc<Fill>,
    /// Weak, since the flight's last state may hold the download.
    state: Weak<watch::Sender<State>>,
    permit: Weak<Mutex<Option<Permit>>>,
}

impl FillProgress {
    /// For a download that has no flight.
    fn detached(log: &Arc<Fill>) -> Self {
        Self { log: Arc::clone(log), state: Weak::new(), permit: Weak::new() }
    }
}

impl Observer for FillProgress {
    fn count(&self, traffic: Traffic, bytes: u64) {
        self.log.count(traffic, bytes);
    }

    fn connections(&self, open: usize) {
        self.log.set_connections(open);
    }

    fn advanced(&self, received: u64, size: Option<u64>) {
        self.log.advance(received, size);
    }

    fn retrying(&self, reason: RetryReason, offset: u64, kept: u64, cause: &str) {
        self.log.retry(reason, offset, kept, cause);
    }

    fn failing(&self, retrying: Option<RetryState>) {
        if retrying.is_none() {
            self.log.recovered();
        }
        if let Some(state) = self.state.upgrade() {
            state.send_modify(|state| state.retrying = retrying);
        }
    }

    /// Lets another fill run meanwhile, so that failing URLs cannot hold every permit.
    fn idle(&self, pause: Duration) -> BoxFuture<'_, Result<(), FetchError>> {
        Box::pin(async move {
            let slot = self.permit.upgrade();
            let released = slot.as_ref().and_then(|slot| slot.lock().take()).map(Permit::release);
            tokio::time::sleep(pause).await;
            if let Some((slot, (queue, requester))) = slot.zip(released) {
                let permit = queue.acquire(&requester).await?;
                *slot.lock() = Some(permit);
            }
            Ok(())
        })
    }
}
