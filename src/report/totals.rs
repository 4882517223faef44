//! Sums over the whole log. They are exact whatever its size.

use std::collections::BTreeMap;
use std::time::Duration;

use super::category::Category;
use super::entry::{CacheStatus, Completion, Request, Transfer};

#[derive(Default)]
pub(super) struct Totals {
    pub(super) lines: u64,
    /// Other programs' lines, and damaged ones.
    pub(super) skipped_lines: u64,
    /// Usable lines for which the timelines had no room.
    pub(super) lines_left_out: u64,
    pub(super) traffic: Traffic,
    pub(super) unfinished: u64,
    pub(super) fills: u64,
    pub(super) failed_fills: u64,
    pub(super) fill_retries: BTreeMap<&'static str, u64>,
    /// Number of finished transfers with each cache status.
    pub(super) outcomes: BTreeMap<CacheStatus, u64>,
    /// Probes and complete downloads of whole objects. Partial and broken transfers are not comparable.
    pub(super) samples: BTreeMap<(Category, CacheStatus), Sample>,
}

/// The counters that are kept both for the whole log and for each client.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub(super) struct Traffic {
    pub(super) requests: u64,
    pub(super) errors: u64,
    pub(super) transfers: u64,
    pub(super) interrupted: u64,
    pub(super) sent: u64,
    pub(super) delivered: u64,
}

pub(super) struct Sample {
    pub(super) count: u64,
    pub(super) sent: u64,
    pub(super) time: Duration,
    pub(super) fastest: Duration,
    pub(super) slowest: Duration,
}

impl Traffic {
    pub(super) fn add_request(&mut self, request: &Request) {
        self.requests += 1;
        self.errors += u64::from(request.code >= 400);
    }

    pub(super) fn add_transfer(&mut self, transfer: &Transfer) {
        self.transfers += 1;
        self.interrupted += u64::from(transfer.status == Completion::Interrupted);
        self.delivered = self.delivered.saturating_add(transfer.delivered);
        self.sent = self.sent.saturating_add(transfer.sent);
    }
}

impl Totals {
    pub(super) fn add_transfer(&mut self, category: Category, transfer: &Transfer) {
        self.traffic.add_transfer(transfer);
        *self.outcomes.entry(transfer.cache).or_default() += 1;
        if transfer.is_whole_download() || (category == Category::Probe && transfer.has_arrived()) {
            let cache = transfer.head.map_or(transfer.cache, |head| transfer.cache.max(head.cache));
            self.samples.entry((category, cache)).or_insert(Sample::EMPTY).add(transfer);
        }
    }
}

impl Sample {
    const EMPTY: Self =
        Self { count: 0, sent: 0, time: Duration::ZERO, fastest: Duration::MAX, slowest: Duration::ZERO };

    fn add(&mut self, transfer: &Transfer) {
        self.count += 1;
        self.sent = self.sent.saturating_add(transfer.sent);
        let head_time = transfer.head.map_or(Duration::ZERO, |head| head.duration);
        let time = transfer.duration.saturating_add(head_time);
        self.time = self.time.saturating_add(time);
        self.fastest = self.fastest.min(time);
        self.slowest = self.slowest.max(time);
    }

    pub(super) fn mean(&self) -> Duration {
        Duration::from_micros((self.time.as_micros() / u128::from(self.count.max(1))).try_into().unwrap_or(u64::MAX))
    }
}
