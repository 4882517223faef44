//! The table of work in progress: one detached task for each key, which every interested request watches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::bypass::Handoff;
use super::download::{Course, Trouble};
use super::{Cache, CacheError, Caller, Complete, Via};
use crate::model::Key;
use crate::store::Blob;
use crate::telemetry::{FillResult, Outcome};

/// Long enough to absorb a burst of clients, short enough that nobody notices once the thing exists.
const REFUSAL_MEMORY: Duration = Duration::from_secs(2);
const MOST_REFUSALS: usize = 1_024;

#[derive(Default)]
pub(super) struct Flights(Mutex<Table>);

#[derive(Default)]
struct Table {
    flying: HashMap<Key, Flight>,
    refusals: HashMap<Key, (Instant, CacheError)>,
}

#[derive(Clone)]
pub(super) struct Flight {
    /// A closed channel without a final phase means failure, never the end of the body.
    pub(super) state: watch::Receiver<State>,
    pub(super) started: Instant,
    via: Arc<Mutex<Via>>,
}

#[derive(Default)]
pub(super) struct State {
    /// Counts the builds. Bytes of one are never followed by bytes of another.
    pub(super) generation: u32,
    pub(super) phase: Phase,
    pub(super) trouble: Option<Trouble>,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Fill,
    /// There is a stored answer to fall back on, so each upstream is asked just once.
    Refresh,
}

pub(super) struct Boarding {
    pub(super) flight: Flight,
    /// `Miss` for the request that started it.
    pub(super) outcome: Outcome,
}

/// The task's end of a flight. However the task ends, the flight leaves the table.
pub(super) struct Pilot {
    pub(super) cache: Arc<Cache>,
    pub(super) key: Key,
    pub(super) state: watch::Sender<State>,
    via: Arc<Mutex<Via>>,
}

impl Pilot {
    /// Leaves the table first, so that a client that hears of a failure and asks again starts afresh.
    pub(super) fn land(self, phase: Phase) {
        if let Phase::Failed(refusal @ CacheError::Refused { .. }) = &phase {
            let refusals = &mut self.cache.flights.0.lock().refusals;
            refusals.retain(|_, (at, _)| at.elapsed() < REFUSAL_MEMORY);
            if refusals.len() < MOST_REFUSALS {
                refusals.insert(self.key.clone(), (Instant::now(), refusal.clone()));
            }
        }
        let state = self.state.clone();
        drop(self);
        state.send_modify(|state| (state.phase, state.trouble) = (phase, None));
    }
}

impl Drop for Pilot {
    fn drop(&mut self) {
        self.cache.flights.0.lock().flying.remove(&self.key);
    }
}

impl Cache {
    /// Joins or starts the fetch of `key`. `None` means that it has just been stored.
    pub(super) fn board(
        self: &Arc<Self>,
        key: &Key,
        caller: &Caller,
        purpose: Purpose,
    ) -> Result<Option<Boarding>, CacheError> {
        if caller.via.includes(self.id) {
            return Err(CacheError::Loop);
        }
        let upstreams = self.upstreams_for(caller);
        if upstreams.is_offline() && upstreams.shared().is_none() {
            return Err(CacheError::Offline(key.clone()));
        }
        self.join_or_start(key, caller, purpose, |pilot| {
            let caller = caller.clone();
            Box::pin(async move {
                let phase = pilot.fetch(&caller, purpose).await.unwrap_or_else(Phase::Failed);
                pilot.land(phase);
            })
        })
    }

    pub(super) fn join_or_start(
        self: &Arc<Self>,
        key: &Key,
        caller: &Caller,
        purpose: Purpose,
        work: impl FnOnce(Pilot) -> futures_util::future::BoxFuture<'static, ()>,
    ) -> Result<Option<Boarding>, CacheError> {
        let mut table = self.flights.0.lock();
        if let Some(flight) = table.flying.get(key) {
            flight.via.lock().merge(&caller.via);
            return Ok(Some(Boarding { flight: flight.clone(), outcome: Outcome::Join }));
        }
        if purpose == Purpose::Fill && self.store.get(key).is_some() {
            return Ok(None);
        }
        if let Some((at, refusal)) = table.refusals.get(key)
            && at.elapsed() < REFUSAL_MEMORY
            && caller.client.is_some()
        {
            return Err(refusal.clone());
        }
        if caller.client.is_some() {
            self.queue.admit_flight(table.flying.len())?;
        }
        let (sender, state) = watch::channel(State::default());
        let flight = Flight { state, started: Instant::now(), via: Arc::new(Mutex::new(caller.via.clone())) };
        table.flying.insert(key.clone(), flight.clone());
        drop(table);
        self.runtime.spawn(work(Pilot {
            cache: Arc::clone(self),
            key: key.clone(),
            state: sender,
            via: Arc::clone(&flight.via),
        }));
        Ok(Some(Boarding { flight, outcome: Outcome::Miss }))
    }
}

impl Pilot {
    async fn fetch(&self, caller: &Caller, purpose: Purpose) -> Result<Phase, CacheError> {
        let cache = &self.cache;
        let turn = Arc::new(Mutex::new(Some(cache.queue.take_turn(&caller.client).await?)));
        let mut course = Course::new(cache, &self.key, caller, Arc::clone(&self.via));
        course.report_to = Some(self.state.clone());
        course.turn = Arc::downgrade(&turn);
        if purpose == Purpose::Refresh {
            course.ask_origins_once();
        }
        let ended = if self.key.kind().is_document() {
            cache.fill_document(&course).await
        } else {
            cache.fill(&course, &self.state, super::fill::Existing::Keep).await
        };
        finish(&course, &ended);
        ended
    }
}

pub(super) fn finish(course: &Course, ended: &Result<Phase, CacheError>) {
    let (result, cause) = match ended {
        Ok(Phase::Done(complete)) if complete.entry.is_some() => (FillResult::Stored, None),
        Ok(Phase::Unstorable(handoff)) => (FillResult::Bypassed, Some(handoff.cause.to_string())),
        Ok(_) => (FillResult::Bypassed, None),
        Err(error) if error.is_not_found() => (FillResult::Refused, Some(error.to_string())),
        Err(error) => (FillResult::Failed, Some(error.to_string())),
    };
    course.fill.finish(result, cause.as_deref());
}
