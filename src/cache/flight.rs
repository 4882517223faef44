//! The one table of work in progress: a detached task for each job, which every interested request watches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::bypass::Handoff;
use super::complete::Complete;
use super::error::CacheError;
use super::followers::{Followers, Seat};
use crate::fetch::{FetchError, Policy, Requester, RetryState, Shortage};
use crate::model::{Digest, Key};
use crate::store::Blob;
use crate::telemetry::Outcome;

/// Long enough to absorb a burst of clients, short enough that nobody notices once the thing exists.
const REFUSAL_MEMORY: Duration = Duration::from_secs(2);
const MOST_REFUSALS: usize = 1_024;
/// A client with fewer downloads is never refused for the number that others have started.
const MODEST_SHARE: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Job {
    /// A download or a derivation.
    Object(Key),
    /// With the blob that is summed, and the sum's label.
    Checksum(Digest, &'static str),
}

pub(super) struct Flights {
    /// Where the tasks run, whichever thread starts them.
    runtime: Handle,
    /// Downloads that pause between attempts are in no queue, so this is what bounds them.
    limit: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    running: HashMap<Job, Flight>,
    /// The download of each layer, by whichever repository's name it was started.
    layers: HashMap<Digest, Job>,
    refusals: HashMap<Job, (Instant, CacheError)>,
}

/// A follower's end of a flight.
pub(super) struct Flight {
    /// A closed channel without a final phase means failure, never the end of the body.
    pub(super) state: watch::Receiver<State>,
    pub(super) started: Instant,
    /// `Miss` for the request that started it.
    pub(super) outcome: Outcome,
    /// `None` for work that is no download.
    followers: Option<Arc<Followers>>,
    starter: Option<Requester>,
    _seat: Option<Seat>,
}

#[derive(Default)]
pub(super) struct State {
    /// A random ID for the build that is arriving. Bytes of one are never followed by bytes of another.
    pub(super) build: u64,
    pub(super) phase: Phase,
    pub(super) retrying: Option<RetryState>,
    /// From upstream or the bucket, and not from a peer.
    pub(super) is_fetching_itself: bool,
}

#[derive(Clone, Default)]
pub(super) enum Phase {
    #[default]
    Waiting,
    /// `available` leaves out the last byte.
    Streaming {
        blob: Arc<Blob>,
        size: Option<u64>,
        available: u64,
    },
    Done(Complete),
    Unstorable(Arc<Handoff>),
    Failed(CacheError),
}

/// Takes a flight out of the table, however its task ends.
struct FlightGuard {
    flights: Arc<Flights>,
    job: Job,
}

impl Drop for FlightGuard {
    fn drop(&mut self) {
        let mut table = self.flights.table.lock();
        table.running.remove(&self.job);
        if let Some(layer) = self.job.layer().filter(|layer| table.layers.get(layer) == Some(&self.job)) {
            table.layers.remove(&layer);
        }
    }
}

impl Job {
    fn layer(&self) -> Option<Digest> {
        match self {
            Self::Object(key) if !key.kind().is_document() => key.digest(),
            _ => None,
        }
    }
}

impl Flights {
    pub(super) fn new(runtime: Handle, limit: usize) -> Self {
        Self { runtime, limit, table: Mutex::default() }
    }

    /// Upstream has this schematic now.
    pub(super) fn forget_refusals(&self, schematic: &str) {
        let has_it =
            |job: &Job| matches!(job, Job::Object(key) if key.guarded_schematic_ids().any(|id| id == schematic));
        self.table.lock().refusals.retain(|job, _| !has_it(job));
    }

    pub(super) fn is_fetching_itself(&self, key: &Key) -> bool {
        let table = self.table.lock();
        table.running.get(&Job::Object(key.clone())).is_some_and(|flight| {
            let state = flight.state.borrow();
            state.is_fetching_itself && state.retrying.as_ref().is_none_or(|retrying| !retrying.between_attempts)
        })
    }

    /// Joins the download of the layer `key` under another repository's name, if there is one.
    pub(super) fn join_layer(&self, key: &Key, wish: impl FnOnce() -> Policy) -> Option<Flight> {
        let table = self.table.lock();
        let job = table.layers.get(&key.digest()?).filter(|job| **job != Job::Object(key.clone()))?;
        Some(table.running.get(job)?.joined_by(Some(wish())))
    }

    /// Joins the flight of `job`, or starts it. Returns `None` if there is none and `is_done` says that none is needed.
    pub(super) fn join<F: Future<Output = Result<Phase, CacheError>> + Send + 'static>(
        self: &Arc<Self>,
        job: Job,
        is_done: impl FnOnce() -> bool,
        work: impl FnOnce() -> F,
    ) -> Option<Flight> {
        let table = self.table.lock();
        if let Some(flight) = table.running.get(&job) {
            return Some(flight.joined_by(None));
        }
        if is_done() {
            return None;
        }
        let state = watch::Sender::default();
        let flight = Flight::new(&state);
        self.launch(table, job, &flight, state, |_| work());
        Some(flight)
    }

    /// The same for a download, whose policy then follows `wish` too.
    pub(super) fn join_download<F: Future<Output = Result<Phase, CacheError>> + Send + 'static>(
        self: &Arc<Self>,
        key: &Key,
        wish: Policy,
        is_done: impl FnOnce() -> bool,
        work: impl FnOnce(watch::Sender<State>, watch::Receiver<Arc<Policy>>) -> F,
    ) -> Result<Option<Flight>, CacheError> {
        let job = Job::Object(key.clone());
        let table = self.table.lock();
        if let Some(flight) = table.running.get(&job) {
            return Ok(Some(flight.joined_by(Some(wish))));
        }
        if is_done() {
            return Ok(None);
        }
        let starter = wish.requesters.first().cloned();
        if let Some(client @ Requester::Client(_)) = &starter {
            self.admit(&table, &job, client)?;
        }
        let (followers, seat) = Followers::new(wish);
        let policy = followers.policy();
        let state = watch::Sender::default();
        let flight = Flight { followers: Some(followers), starter, _seat: seat, ..Flight::new(&state) };
        self.launch(table, job, &flight, state, |state| work(state, policy));
        Ok(Some(flight))
    }

    fn admit(&self, table: &Table, job: &Job, client: &Requester) -> Result<(), CacheError> {
        if let Some((_, refusal)) = table.refusals.get(job).filter(|(at, _)| at.elapsed() < REFUSAL_MEMORY) {
            return Err(refusal.clone());
        }
        let own = || table.running.values().filter(|flight| flight.starter.as_ref() == Some(client)).count();
        if table.running.len() >= self.limit && own() >= MODEST_SHARE {
            return Err(Shortage::Flights(self.limit).into());
        }
        Ok(())
    }

    fn launch<F: Future<Output = Result<Phase, CacheError>> + Send + 'static>(
        self: &Arc<Self>,
        mut table: MutexGuard<'_, Table>,
        job: Job,
        flight: &Flight,
        state: watch::Sender<State>,
        work: impl FnOnce(watch::Sender<State>) -> F,
    ) {
        table.running.insert(job.clone(), flight.joined_by(None));
        if let Some(layer) = job.layer() {
            table.layers.entry(layer).or_insert_with(|| job.clone());
        }
        drop(table);
        let guard = FlightGuard { flights: Arc::clone(self), job };
        // Boxed, or the task would hold it twice.
        let work = Box::pin(work(state.clone()));
        self.runtime.spawn(async move { guard.finish(work.await.unwrap_or_else(Phase::Failed), &state) });
    }
}

impl FlightGuard {
    /// Leaves the table first, so that a client that hears of a failure and asks again starts afresh.
    fn finish(self, phase: Phase, state: &watch::Sender<State>) {
        if let Phase::Failed(refusal @ CacheError::Fetch(FetchError::Refused { .. })) = &phase {
            self.flights.table.lock().remember_refusal(&self.job, refusal);
        }
        drop(self);
        state.send_modify(|state| {
            state.phase = phase;
            state.retrying = None;
        });
    }
}

impl Table {
    /// What a command's own upstream refuses says nothing of the server's.
    fn remember_refusal(&mut self, job: &Job, refusal: &CacheError) {
        let followers = self.running.get(job).and_then(|flight| flight.followers.as_ref());
        let asked_own = followers.is_some_and(|followers| followers.policy().borrow().asks_servers_sources());
        self.refusals.retain(|_, (at, _)| at.elapsed() < REFUSAL_MEMORY);
        if asked_own && self.refusals.len() < MOST_REFUSALS {
            self.refusals.insert(job.clone(), (Instant::now(), refusal.clone()));
        }
    }
}

impl Flight {
    fn new(state: &watch::Sender<State>) -> Self {
        let started = Instant::now();
        Self { state: state.subscribe(), started, outcome: Outcome::Miss, followers: None, starter: None, _seat: None }
    }

    fn joined_by(&self, wish: Option<Policy>) -> Self {
        Self {
            state: self.state.clone(),
            started: self.started,
            outcome: Outcome::Join,
            followers: self.followers.clone(),
            starter: self.starter.clone(),
            _seat: self.followers.as_ref().zip(wish).and_then(|(followers, wish)| followers.add(wish)),
        }
    }

    /// Whether it was being given up when this follower came.
    pub(super) fn is_deserted(&self) -> bool {
        self.followers.as_ref().is_some_and(|followers| followers.have_all_left())
    }

    /// Returns the build and phase once `reached` holds.
    ///
    /// Fails once upstream has been failing for `patience`, both in all and since this wait began. An attempt that is
    /// under way is waited for: the factory may be building.
    pub(super) async fn wait_until(
        &mut self,
        patience: Option<Duration>,
        reached: impl Fn(&State) -> bool,
    ) -> Result<(u64, Phase), CacheError> {
        let began = Instant::now();
        loop {
            let retrying = {
                let now = self.state.borrow_and_update();
                if reached(&now) {
                    return Ok((now.build, now.phase.clone()));
                }
                now.retrying.clone().filter(|retrying| retrying.between_attempts)
            };
            let changed = match retrying.zip(patience) {
                Some((retrying, patience)) => {
                    let left = patience.saturating_sub(retrying.since.max(began).elapsed());
                    let changed = tokio::time::timeout(left, self.state.changed()).await;
                    changed.map_err(|_| FetchError::Unavailable(retrying.cause))?
                }
                None => self.state.changed().await,
            };
            changed.map_err(|_| CacheError::Abandoned)?;
        }
    }

    /// Waits for the end.
    pub(super) async fn result(mut self) -> Result<Complete, CacheError> {
        match self.wait_until(None, |state| !matches!(state.phase, Phase::Waiting | Phase::Streaming { .. })).await?.1 {
            Phase::Done(complete) => Ok(complete),
            Phase::Failed(error) => Err(error),
            Phase::Unstorable(handoff) => Err(handoff.overflow.cause.clone()),
            Phase::Waiting | Phase::Streaming { .. } => Err(CacheError::Abandoned),
        }
    }
}
