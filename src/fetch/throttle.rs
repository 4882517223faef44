//! `--max-upstream-rate`: one rate for all the downloads that share it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::to_usize;

const STEPS_PER_SECOND: u64 = 200;

pub(crate) struct Throttle {
    bytes_per_second: u64,
    /// When all the bytes so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub(crate) fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, paid_until: Mutex::new(Instant::now()) }
    }

    pub(super) fn rate(&self) -> u64 {
        self.bytes_per_second
    }

    /// The most bytes to spend at once. Downloads take steps in rotation, so a newcomer waits for one step of each.
    pub(super) fn step(&self) -> usize {
        to_usize(self.bytes_per_second / STEPS_PER_SECOND).max(1)
    }

    /// Counts `bytes`, and returns when their download may read on.
    pub(super) fn spend(&self, bytes: u64) -> Instant {
        // Timers fire late, and this much of the time lost to that can be made up.
        let earliest = Instant::now().checked_sub(Duration::from_millis(50)).unwrap_or_else(Instant::now);
        let mut paid_until = self.paid_until.lock();
        *paid_until = earliest.max(*paid_until)
            + Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / self.bytes_per_second.max(1));
        *paid_until
    }
}
