//! The store's totals and the disk's health, which can be read even while the disk hangs.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Store;
use super::graph::Graph;
use crate::memory;
use crate::telemetry::Usage;

/// A write that takes longer is reported.
const SLOW_WRITE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Gauges {
    /// As of the last change, with only stored bytes in `bytes`.
    usage: Mutex<Usage>,
    /// When each write that is still running began.
    writes: Mutex<Vec<Instant>>,
}

/// A write to the disk that is running.
pub(super) struct Write<'a>(&'a Gauges, Instant);

impl Gauges {
    pub(super) fn note(&self, graph: &Graph) {
        let mut usage = self.usage.lock();
        (usage.bytes, usage.pinned_bytes, usage.objects) = (graph.bytes(), graph.pinned_bytes(), graph.object_count());
        memory::set_index(graph.memory());
    }

    pub(super) fn time_write(&self) -> Write<'_> {
        let began = Instant::now();
        self.writes.lock().push(began);
        Write(self, began)
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let mut writes = self.0.writes.lock();
        if let Some(own) = writes.iter().position(|began| *began == self.1) {
            writes.swap_remove(own);
        }
    }
}

impl Store {
    /// Never waits for the disk.
    pub(crate) fn usage(&self) -> Usage {
        if let Some(graph) = self.graph.try_lock() {
            self.gauges.note(&graph);
        }
        if let Some(partials) = self.partials.try_lock() {
            self.gauges.usage.lock().partial_bytes = partials.bytes();
        }
        let noted = *self.gauges.usage.lock();
        let waited = self.gauges.writes.lock().iter().map(Instant::elapsed).max();
        Usage {
            bytes: noted.bytes + self.reservations.lock().taken + noted.partial_bytes,
            limit_bytes: self.limit,
            evictions: self.evictions.load(Ordering::Relaxed),
            damaged: self.damaged.load(Ordering::Relaxed),
            disk_stalled_seconds: waited.filter(|waited| *waited >= SLOW_WRITE).map_or(0, |waited| waited.as_secs()),
            ..noted
        }
    }
}
