//! The one table of work in progress: a detached task for each job, which every interested request watches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::bypass::Handoff;
use super::caller::Caller;
use super::complete::Complete;
use super::error::CacheError;
use crate::fetch::{FetchError, Joined, RetryState};
use crate::model::{Digest, Key};
use crate::store::Blob;
use crate::telemetry::Outcome;

/// Long enough to absorb a burst of clients, short enough that nobody notices once the thing exists.
const REFUSAL_MEMORY: Duration = Duration::from_secs(2);
const MOST_REFUSALS: usize = 1_024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Job {
    /// A download or a derivation.
    Object(Key),
    /// A layer's download, by whichever repository's name it was started.
    Layer(Digest),
    /// With the blob that is summed, and the sum's label.
    Checksum(Digest, &'static str),
}

pub(super) struct Flights {
    /// Where the tasks run, whichever thread starts them.
    runtime: Handle,
    /// Clients can start no more flights than this.
    limit: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    running: HashMap<Job, Flight>,
    refusals: HashMap<Job, (Instant, CacheError)>,
}

/// A follower's end of a flight.
#[derive(Clone)]
pub(super) struct Flight {
    /// A closed channel without a final phase means failure, never the end of the body.
    pub(super) state: watch::Receiver<State>,
    pub(super) started: Instant,
    /// `Miss` for the request that started it.
    pub(super) outcome: Outcome,
    /// The job that started it.
    pub(super) job: Job,
    pub(super) joined: watch::Sender<Joined>,
}

/// The task's end of a flight.
#[derive(Clone)]
pub(super) struct Producer {
    pub(super) state: watch::Sender<State>,
    pub(super) joined: watch::Receiver<Joined>,
}

#[derive(Default)]
pub(super) struct State {
    /// A random ID for the build that is arriving. Bytes of one are never followed by bytes of another.
    pub(super) build: u64,
    pub(super) phase: Phase,
    pub(super) retrying: Option<RetryState>,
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
struct FlightGuard(Arc<Flights>, Job);

impl Drop for FlightGuard {
    fn drop(&mut self) {
        let running = &mut self.0.table.lock().running;
        running.remove(&self.1);
        if let Some(layer) =
            self.1.as_layer().filter(|layer| running.get(layer).is_some_and(|flight| flight.job == self.1))
        {
            running.remove(&layer);
        }
    }
}

impl Job {
    fn as_layer(&self) -> Option<Self> {
        match self {
            Self::Object(key) if !key.kind().is_document() => key.digest().map(Self::Layer),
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

    /// Joins the download of this layer, under any repository's name.
    pub(super) fn join_layer(&self, digest: Digest, caller: &Caller) -> Option<Flight> {
        self.table.lock().running.get(&Job::Layer(digest)).map(|flight| flight.joined_by(caller))
    }

    /// Joins the flight of `job`, or starts it. Returns `None` if there is none and `is_done` says that none is needed.
    pub(super) fn join<F: Future<Output = Result<Phase, CacheError>> + Send + 'static>(
        self: &Arc<Self>,
        job: Job,
        caller: &Caller,
        is_done: impl FnOnce() -> bool,
        work: impl FnOnce(Producer) -> F,
    ) -> Result<Option<Flight>, CacheError> {
        let mut table = self.table.lock();
        if let Some(flight) = table.running.get(&job) {
            return Ok(Some(flight.joined_by(caller)));
        }
        if is_done() {
            return Ok(None);
        }
        if caller.is_client() {
            if let Some((_, refusal)) = table.refusals.get(&job).filter(|(at, _)| at.elapsed() < REFUSAL_MEMORY) {
                return Err(refusal.clone());
            } else if table.running.len() >= self.limit {
                let cause = format!("{} fills are running or queued (--max-fills)", self.limit);
                return Err(FetchError::Busy(cause).into());
            }
        }
        let state = watch::Sender::default();
        let (sender, joined) = watch::channel(Joined { via: caller.via.clone(), ..Joined::default() });
        let flight = Flight {
            state: state.subscribe(),
            started: Instant::now(),
            outcome: Outcome::Miss,
            job: job.clone(),
            joined: sender,
        };
        table.running.insert(job.clone(), flight.clone());
        if let Some(layer) = job.as_layer() {
            table.running.entry(layer).or_insert_with(|| flight.clone());
        }
        drop(table);
        let guard = FlightGuard(Arc::clone(self), job);
        let work = work(Producer { state: state.clone(), joined });
        self.runtime.spawn(async move { guard.finish(work.await.unwrap_or_else(Phase::Failed), &state) });
        Ok(Some(flight))
    }
}

impl FlightGuard {
    /// Leaves the table first, so that a client that hears of a failure and asks again starts afresh.
    fn finish(self, phase: Phase, state: &watch::Sender<State>) {
        if let Phase::Failed(refusal @ CacheError::Fetch(FetchError::Refused { .. })) = &phase {
            let refusals = &mut self.0.table.lock().refusals;
            refusals.retain(|_, (at, _)| at.elapsed() < REFUSAL_MEMORY);
            if refusals.len() < MOST_REFUSALS {
                refusals.insert(self.1.clone(), (Instant::now(), refusal.clone()));
            }
        }
        drop(self);
        state.send_modify(|state| {
            state.phase = phase;
            state.retrying = None;
        });
    }
}

impl Flight {
    fn joined_by(&self, caller: &Caller) -> Self {
        self.joined.send_modify(|joined| joined.via.merge(&caller.via));
        Self { outcome: Outcome::Join, ..self.clone() }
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
                    let deadline = retrying.since.max(began) + patience;
                    let changed = tokio::time::timeout_at(deadline.into(), self.state.changed()).await;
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
