//! The store's totals and the disk's health, which can be read even while the disk hangs.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::graph::Graph;
use crate::memory;
use crate::telemetry::Usage;

/// A write that takes longer is reported.
const SLOW_WRITE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Gauges {
    usage: Mutex<Usage>,
    /// When each write that is still running began.
    writes: Mutex<Vec<Instant>>,
}

/// A write to the disk that is running.
pub(super) struct Write<'a>(&'a Gauges, Instant);

impl Gauges {
    pub(super) fn note(&self, graph: &Graph) {
        let mut usage = self.usage.lock();
        usage.bytes = graph.bytes();
        usage.pinned_bytes = graph.pinned_bytes();
        usage.objects = graph.object_count();
        memory::set_index(graph.memory());
    }

    pub(super) fn note_partials(&self, bytes: u64) {
        self.usage.lock().partial_bytes = bytes;
    }

    /// As last noted, with only stored bytes in `bytes`.
    pub(super) fn read(&self) -> Usage {
        let longest_write = self.writes.lock().iter().map(Instant::elapsed).max();
        let stalled = longest_write.filter(|waited| *waited >= SLOW_WRITE).unwrap_or_default();
        Usage { disk_stalled_seconds: stalled.as_secs(), ..*self.usage.lock() }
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
