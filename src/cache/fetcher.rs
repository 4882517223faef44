//! Starting and following the flights that go upstream.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::Instrument;

use super::bypass::{Bypass, Handoff, Requisites};
use super::caller::{Caller, FAILURE_PATIENCE, Need, Overrides, REFRESH_PATIENCE};
use super::error::{CacheError, blocking};
use super::fill::Filled;
use super::fill_log::{FillLog, News};
use super::flight::{Flight, Flights, Phase, State};
use super::growing::Growing;
use super::ingest::{Conflict, Ingester};
use super::object::{Object, Served};
use super::too_large::TooLarge;
use super::{CacheSettings, document, fill};
use crate::fetch::{
    Candidate, Checkpoint, Download, FetchContext, FetchError, Policy, Requester, Retries, Scheduler, Sponsor, Throttle,
};
use crate::model::{Digest, Key};
use crate::telemetry::{Outcome, Telemetry};
use crate::upstream::{Favour, Source, Upstreams};

/// A refresh that hangs keeps the answer stale, since later requests join it.
const LONGEST_REFRESH: Duration = Duration::from_secs(10);
/// Enough to ride out a brief failure with one build. After it the peer asks its own upstream, which may be another.
const PEER_PATIENCE: Duration = Duration::from_millis(1_500);
/// For a connection to a peer that breaks.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(5);
/// A command outwaits its own patience by this much, so that a fill that serves only it gives up first and says why.
const GRACE: Duration = Duration::from_millis(500);

pub(super) struct Fetcher {
    pub(super) settings: CacheSettings,
    pub(super) upstreams: Arc<Upstreams>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) ingester: Arc<Ingester>,
    pub(super) flights: Arc<Flights>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) throttle: Option<Arc<Throttle>>,
    pub(super) too_large: TooLarge,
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

/// Each pass is a fetch of its own, and so may be another build. A peer that is refused finds one that has room.
fn may_pass_through(key: &Key, caller: &Caller) -> bool {
    !caller.is_peer || key.digest().is_some()
}

impl Fetcher {
    pub(super) fn upstreams_for<'a>(&'a self, caller: &'a Caller) -> &'a Arc<Upstreams> {
        caller.overrides.upstreams.as_ref().unwrap_or(&self.upstreams)
    }

    pub(super) fn retries_for(&self, caller: &Caller) -> Retries {
        caller.overrides.retries.unwrap_or(Retries::For(self.settings.give_up_after))
    }

    /// The policy that `caller` would have if it were alone.
    pub(super) fn wish(
        &self,
        mut sources: Vec<Source>,
        caller: &Caller,
        purpose: Purpose,
    ) -> Result<Policy, FetchError> {
        if caller.via.includes(self.id) {
            return Err(FetchError::Loop);
        }
        let CacheSettings { stall_timeout, mut build_timeout, max_object_size, .. } = self.settings;
        sources.retain(|source| match purpose {
            Purpose::Fill => true,
            Purpose::Refresh => source.is_upstream() || matches!(source, Source::Peers(_, Favour::Vouch)),
            Purpose::Replace(_) => matches!(source, Source::Shared(_)),
        });
        let sponsor = match &caller.overrides.upstreams {
            Some(own) => Sponsor::Command(Arc::as_ptr(own).addr()),
            None => Sponsor::Server,
        };
        let upstreams = self.upstreams_for(caller);
        let retries = match purpose {
            Purpose::Fill if !upstreams.is_offline() => self.retries_for(caller),
            // Offline, a miss is answered at once even if the shared store is failing.
            Purpose::Fill if upstreams.shared().is_none() => Retries::For(OFFLINE_PATIENCE),
            _ => Retries::None,
        };
        if purpose == Purpose::Refresh && caller.is_client() {
            build_timeout = build_timeout.min(LONGEST_REFRESH);
        }
        Ok(Policy {
            candidates: Candidate::all(sources, sponsor),
            requesters: vec![caller.requester.clone()],
            via: caller.via.through(self.id),
            retries,
            build_timeout,
            stall_timeout,
            max_object_size,
            connections: caller.overrides.fill_connections.unwrap_or(self.settings.fill_connections),
            server_throttle: self.throttle.clone(),
            command_throttle: caller.overrides.throttle.clone(),
            serves_peer: caller.is_peer,
        })
    }

    fn wish_for(&self, key: &Key, caller: &Caller, purpose: Purpose) -> Result<Policy, FetchError> {
        let upstreams = self.upstreams_for(caller);
        let sources = match upstreams.peers().filter(|_| purpose == Purpose::Refresh && upstreams.is_offline()) {
            // An unpinned copy may be as old as our own.
            Some(peers) => vec![Source::Peers(Arc::clone(peers), Favour::Vouch)],
            None => self.sources(key, caller),
        };
        self.wish(sources, caller, purpose)
    }

    fn sources(&self, key: &Key, caller: &Caller) -> Vec<Source> {
        // A peer would fetch it from the server's upstream, and not from the one that the command names.
        let favour = if caller.overrides.upstreams.is_some() { Favour::Share } else { Favour::ShareOrFetch };
        self.upstreams_for(caller).sources(key, favour)
    }

    /// Brings `key` as far as `need`. `None` means that the store should be looked at again.
    pub(super) async fn fill(
        self: &Arc<Self>,
        key: &Key,
        caller: &Caller,
        need: Need,
    ) -> Result<Option<Served>, CacheError> {
        if need == Need::Length
            && may_pass_through(key, caller)
            && let Some(whole) = self.too_large.get(key)
        {
            let store = Arc::clone(&self.ingester.store);
            let size = whole.size;
            if blocking(move || store.check_room(size)).await?.is_err() {
                let bypass = Bypass::unopened(whole, self.requisites(key, caller)?);
                return Ok(Some(Served::new(Object::Bypass(Box::new(bypass)), Outcome::Bypass)));
            }
        }
        match self.join(key, caller, Purpose::Fill)? {
            Some(flight) => self.follow(flight, key, caller, need).await,
            None => Ok(None),
        }
    }

    /// Joins or starts the fetch of `key`. `None` means that it has just been stored.
    fn join(self: &Arc<Self>, key: &Key, caller: &Caller, purpose: Purpose) -> Result<Option<Flight>, CacheError> {
        let wish = self.wish_for(key, caller, purpose)?;
        let upstreams = self.upstreams_for(caller);
        if !upstreams.has_sources() {
            return Err(CacheError::Offline(key.clone()));
        }
        if key.is_impossible_installer() && !upstreams.is_offline() {
            // The factory would answer 500, which looks like an outage.
            let detail = "an installer's tag is a Talos version such as v1.13.6, or latest".to_owned();
            return Err(FetchError::Refused { status: http::StatusCode::NOT_FOUND, detail }.into());
        }
        let is_done = || purpose == Purpose::Fill && self.ingester.store.get(key).is_some();
        self.flights.join_download(key, wish, is_done, |state, policy| {
            let span = tracing::error_span!(parent: None, "fill", path = %key, id = %caller.id);
            let state = Arc::new(state);
            // Weak, since the flight's last state may hold the download.
            let followers = Arc::downgrade(&state);
            let log = FillLog::new(&self.telemetry, key, caller, move |news| {
                if let Some(state) = followers.upgrade() {
                    state.send_modify(|state| match news {
                        News::Retrying(retrying) => state.retrying = retrying,
                        News::FetchingItself(is_itself) => state.is_fetching_itself = is_itself,
                    });
                }
            });
            let context = self.context(key, policy, &log);
            Arc::clone(self).run(context, purpose, state, log).instrument(span)
        })
    }

    /// Follows the download of the same layer for another repository, if a stored manifest of this one names it too.
    pub(super) async fn share_layer(&self, key: &Key, caller: &Caller, need: Need) -> Option<Served> {
        if key.kind().is_document() || key.digest().is_none() {
            return None;
        }
        let store = Arc::clone(&self.ingester.store);
        let name = key.clone();
        if !blocking(move || store.has_parent(&name)).await.ok()? {
            return None;
        }
        let mut wish = self.wish_for(key, caller, Purpose::Fill).ok()?;
        let flight = self.flights.join_layer(key, || {
            let sources = self.sources(key, caller);
            wish.candidates =
                Candidate::all(sources.into_iter().map(|source| source.asked_for(key)).collect(), Sponsor::Alias);
            wish
        })?;
        // If that repository refuses, this one may still have it.
        self.follow(flight, key, caller, need).await.ok()?
    }

    /// Waits until the flight has come as far as `need`. `None` means that the store should be looked at again.
    async fn follow(
        &self,
        mut flight: Flight,
        key: &Key,
        caller: &Caller,
        need: Need,
    ) -> Result<Option<Served>, CacheError> {
        if flight.is_deserted() {
            // The next fill goes on from the bytes that this one leaves.
            let _ = flight.result().await;
            return Ok(None);
        }
        let far_enough = |state: &State| match state.phase {
            Phase::Waiting => false,
            Phase::Streaming { size, .. } => need.takes_stream(size),
            _ => true,
        };
        let patience = match caller.requester {
            Requester::Client(_) if caller.is_peer => PEER_PATIENCE,
            Requester::Client(_) => FAILURE_PATIENCE,
            Requester::Operator => self.retries_for(caller).limit().saturating_add(GRACE),
        };
        let (build, phase) = flight.wait_until(Some(patience), far_enough).await?;
        let outcome = flight.outcome;
        let (object, outcome) = match phase {
            Phase::Streaming { blob, size, .. } => (Object::Growing(Growing { flight, build, blob, size }), outcome),
            Phase::Done(complete) if complete.entry.is_some() => (Object::Complete(complete), outcome),
            Phase::Done(_) if self.ingester.store.get(key).is_some() => return Ok(None),
            Phase::Done(complete) => (Object::Complete(complete), Outcome::Bypass),
            Phase::Unstorable(handoff) if !may_pass_through(key, caller) => return Err(handoff.overflow.cause.clone()),
            Phase::Unstorable(handoff) => {
                let bypass = Box::pin(handoff.start(need, self.requisites(key, caller)?)).await?;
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
        let caller = Caller::operator(Overrides::default());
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
        context: FetchContext,
        purpose: Purpose,
        state: Arc<watch::Sender<State>>,
        log: Arc<FillLog>,
    ) -> Result<Phase, CacheError> {
        let key = context.key.clone();
        let mut ended = if key.kind().is_document() {
            Box::pin(document::fetch(Arc::clone(&self.ingester), context)).await.map(Phase::Done)
        } else {
            Box::pin(self.fetch_file(context, purpose, &state)).await
        };
        if matches!(ended, Err(CacheError::Fetch(FetchError::NoSource))) {
            ended = Err(CacheError::Offline(key));
        }
        match &ended {
            Ok(Phase::Done(complete)) if complete.entry.is_some() => log.finish_stored(),
            Ok(Phase::Unstorable(handoff)) => log.finish_unstored(Some(&handoff.overflow.cause)),
            Ok(_) => log.finish_unstored(None),
            Err(error) => log.fail(error),
        }
        ended
    }

    async fn fetch_file(
        &self,
        context: FetchContext,
        purpose: Purpose,
        state: &watch::Sender<State>,
    ) -> Result<Phase, CacheError> {
        let conflict = if let Purpose::Replace(digest) = purpose { Conflict::Swap(digest) } else { Conflict::Keep };
        let key = context.key.clone();
        let mut download = Download::new(context, Checkpoint::default());
        match fill::fill(&self.ingester, &mut download, state, conflict).await? {
            Filled::Whole(complete) => Ok(Phase::Done(complete)),
            Filled::Overflowed(overflow) => {
                let handoff = Handoff::new(download, overflow);
                if let Some(whole) = &handoff.whole {
                    self.too_large.note(key, whole.clone());
                }
                Ok(Phase::Unstorable(Arc::new(handoff)))
            }
        }
    }

    /// What a client needs for a download of its own.
    fn requisites(&self, key: &Key, caller: &Caller) -> Result<Requisites, FetchError> {
        let policy = watch::channel(Arc::new(self.wish_for(key, caller, Purpose::Fill)?)).1;
        let log = FillLog::new(&self.telemetry, key, caller, |_| {});
        Ok(Requisites { context: self.context(key, policy, &log), log, too_large: self.too_large.clone() })
    }

    fn context(&self, key: &Key, policy: watch::Receiver<Arc<Policy>>, log: &Arc<FillLog>) -> FetchContext {
        let scheduler = Arc::clone(&self.scheduler);
        FetchContext { key: key.clone(), page: None, policy, scheduler, observer: Arc::<FillLog>::clone(log) }
    }
}
