//! Which connections get in: as many as `--max-connections` and the memory allow. Idle ones give way.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::memory::{self, Exhausted, Lease};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy, thiserror::Error, Debug)]
pub(super) enum Refusal {
    #[error("too many connections (--max-connections); try again shortly")]
    Connections,
    #[error("too many connections: {0}; try again shortly")]
    Memory(#[from] Exhausted),
}

pub(super) struct Pool {
    limit: usize,
    /// How long a connection must have been idle to give way.
    grace: Duration,
    /// By address.
    open: Mutex<HashMap<usize, Arc<Activity>>>,
    count: AtomicUsize,
}

/// Whether a connection has a request in progress.
pub(super) struct Activity {
    busy: AtomicUsize,
    /// Milliseconds from [`EPOCH`].
    idle_since: AtomicU64,
    must_close: Notify,
}

pub(super) struct Busy(Arc<Activity>);

/// A connection's place in its pool.
pub(super) struct Admitted {
    pool: Arc<Pool>,
    pub(super) activity: Arc<Activity>,
    _lease: Lease,
}

fn now() -> u64 {
    EPOCH.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
}

impl Pool {
    pub(super) fn new(limit: usize, grace: Duration) -> Arc<Self> {
        Arc::new(Self { limit, grace, open: Mutex::default(), count: 0.into() })
    }

    pub(super) fn len(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(super) async fn admit(self: &Arc<Self>, cost: usize) -> Result<Admitted, Refusal> {
        loop {
            let lease = if cost == 0 { Ok(Lease::default()) } else { memory::take_for_client(cost) };
            let exhausted = match lease {
                Ok(lease) => return self.enter(lease),
                Err(exhausted) => exhausted,
            };
            if !self.close_idlest(&mut self.open.lock()) {
                return Err(exhausted.into());
            }
            // Its memory comes back once its own thread has closed it.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn enter(self: &Arc<Self>, lease: Lease) -> Result<Admitted, Refusal> {
        let mut open = self.open.lock();
        if open.len() >= self.limit && !self.close_idlest(&mut open) {
            return Err(Refusal::Connections);
        }
        let activity = Arc::new(Activity { busy: 0.into(), idle_since: now().into(), must_close: Notify::new() });
        open.insert(Arc::as_ptr(&activity).addr(), Arc::clone(&activity));
        self.count.fetch_add(1, Relaxed);
        Ok(Admitted { pool: Arc::clone(self), activity, _lease: lease })
    }

    /// Returns whether any connection had been idle long enough.
    fn close_idlest(&self, open: &mut HashMap<usize, Arc<Activity>>) -> bool {
        let idle = open.iter().filter(|(_, activity)| activity.busy.load(Relaxed) == 0);
        let Some((idle_since, id)) = idle.map(|(id, activity)| (activity.idle_since.load(Relaxed), *id)).min() else {
            return false;
        };
        if Duration::from_millis(now().saturating_sub(idle_since)) < self.grace {
            return false;
        }
        if let Some(activity) = open.remove(&id) {
            activity.must_close.notify_one();
        }
        true
    }
}

impl Activity {
    pub(super) fn busy(self: &Arc<Self>) -> Busy {
        self.busy.fetch_add(1, Relaxed);
        Busy(Arc::clone(self))
    }

    pub(super) async fn gives_way(&self) {
        self.must_close.notified().await;
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if self.0.busy.fetch_sub(1, Relaxed) == 1 {
            self.0.idle_since.store(now(), Relaxed);
        }
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.pool.open.lock().remove(&Arc::as_ptr(&self.activity).addr());
        self.pool.count.fetch_sub(1, Relaxed);
    }
}
