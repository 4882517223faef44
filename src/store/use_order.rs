//! Stamps that order uses, whatever the wall clock does.
//!
//! A stamp is the time in microseconds since 1970, unless an earlier stamp is already past that. Then it is one more.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static LATEST: AtomicU64 = AtomicU64::new(0);

/// Returns a stamp that is later than every other. `now` is the wall clock's time.
pub(super) fn next_stamp(now: u64) -> u64 {
    if LATEST.fetch_max(now, Relaxed) < now { now } else { LATEST.fetch_add(1, Relaxed) + 1 }
}

/// Makes all further stamps later than one that an earlier process gave.
pub(super) fn continue_after(stamp: u64) {
    // Leaves room to count, whatever a file says.
    LATEST.fetch_max(stamp.min(u64::MAX / 2), Relaxed);
}
