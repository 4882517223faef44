//! Adds each entry to its client's timeline and row. Once a limit here is reached, entries count only in the totals.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::category::Category;
use super::clock::{self, Millis};
use super::entry::{CacheStatus, Completion, EarlierHead, LogEntry, LogEvent, Request, Transfer};
use super::row::Row;
use super::timeline::{NEW_VISIT, Timeline};
use super::totals::Totals;

const MOST_CLIENTS: usize = 10_000;
const LONGEST_AFTER_HEAD: Millis = 30_000;
const MOST_ROWS: usize = 30_000;

/// Maximum number of transfers in progress: the server's default limit on connections.
const MOST_RUNNING: usize = 4096;

/// A row shows this much of its path, which is longer than any path of the factory's.
const LONGEST_PATH: usize = 256;

#[derive(Default)]
pub(super) struct Aggregator {
    pub(super) totals: Totals,
    timelines: Vec<Timeline>,
    timeline_of: HashMap<Box<str>, usize>,
    /// The latest row for each client and object. Keys are hashes, so that a long path costs no memory.
    row_of: HashMap<u64, usize>,
    rows: usize,
    /// The latest progress of each transfer whose last line has not been read.
    running: HashMap<u64, OpenTransfer>,
    /// For each client and path that has had no whole download since.
    missed_heads: HashMap<u64, MissedHead>,
    hasher: RandomState,
}

struct MissedHead {
    request: Request,
    /// The end of the `HEAD`, or of the latest transfer after it.
    last_active: Millis,
    is_counted: bool,
}

struct OpenTransfer {
    timeline: usize,
    path: Box<str>,
    transfer: Transfer,
    at: Millis,
}

impl Aggregator {
    /// Makes one miss of a `HEAD` that missed and the `GET` that follows it, which the server saw as a hit.
    ///
    /// CDI drops its first `GET` and reads small ranges, so the wait is also kept for the whole download that comes later.
    pub(super) fn join_to_head(&mut self, entry: &mut LogEntry, at: Millis) {
        match &mut entry.event {
            LogEvent::Request(head) if !head.is_get && matches!(head.cache, CacheStatus::Miss | CacheStatus::Join) => {
                if self.missed_heads.len() == MOST_RUNNING {
                    self.missed_heads.clear();
                }
                let key = self.hasher.hash_one((&entry.client, &entry.path));
                self.missed_heads.insert(key, MissedHead { request: *head, last_active: at, is_counted: false });
            }
            LogEvent::Transfer(transfer)
                if transfer.status != Completion::Unfinished && !self.missed_heads.is_empty() =>
            {
                let key = self.hasher.hash_one((&entry.client, &entry.path));
                self.charge_head_to(transfer, key, at);
            }
            _ => {}
        }
    }

    fn charge_head_to(&mut self, transfer: &mut Transfer, key: u64, at: Millis) {
        let Some(head) = self.missed_heads.remove(&key) else { return };
        let start = clock::before(at, transfer.duration);
        if start - head.last_active > LONGEST_AFTER_HEAD {
            return;
        }
        if !head.is_counted {
            transfer.cache = transfer.cache.max(head.request.cache);
        }
        if !head.is_counted || transfer.is_whole_download() {
            let duration = head.request.ttfb.unwrap_or_default();
            transfer.head = Some(EarlierHead { cache: head.request.cache, duration });
        }
        if !transfer.is_whole_download() {
            self.missed_heads.insert(key, MissedHead { last_active: at, is_counted: true, ..head });
        }
    }

    pub(super) fn record(&mut self, entry: &LogEntry, at: Millis) {
        match &entry.event {
            LogEvent::Request(request) => self.record_request(entry, request, at),
            LogEvent::Transfer(transfer) if transfer.status == Completion::Unfinished => {
                self.record_progress(entry, transfer, at);
            }
            LogEvent::Transfer(transfer) => self.record_transfer(entry, transfer, at),
            LogEvent::FillStarted => self.totals.fills += 1,
            LogEvent::FillProgress => {}
            LogEvent::FillRetry { reason } => *self.totals.fill_retries.entry(reason).or_default() += 1,
            LogEvent::FillFinished { failed } => self.totals.failed_fills += u64::from(*failed),
        }
    }

    fn record_request(&mut self, entry: &LogEntry, request: &Request, at: Millis) {
        self.totals.traffic.add_request(request);
        let Some(timeline) = self.timeline(&entry.client) else { return };
        let category = Category::of(&entry.path);
        let start = clock::before(at, request.ttfb.unwrap_or_default());
        self.timelines[timeline].traffic.add_request(request);
        self.timelines[timeline].active.insert(start..at);
        if request.is_get && matches!(request.code, 200 | 206) && category.logs_transfers() {
            // Its first progress line is 5 s away, and the log may end before that.
            if entry.id.is_some() && self.running.len() < MOST_RUNNING {
                self.record_progress(entry, &request.as_transfer(), at);
            }
            return;
        }
        if let Some(row) = self.row(timeline, category, category.subject(&entry.path), Some(request.code), start) {
            row.add_request(request, at);
        }
    }

    fn record_progress(&mut self, entry: &LogEntry, transfer: &Transfer, at: Millis) {
        let Some(timeline) = self.timeline(&entry.client) else { return };
        let key = self.running_key(entry);
        if self.running.len() < MOST_RUNNING || self.running.contains_key(&key) {
            self.running
                .insert(key, OpenTransfer { timeline, path: shortened(&entry.path).into(), transfer: *transfer, at });
        } else {
            self.totals.lines_left_out += 1;
        }
    }

    fn record_transfer(&mut self, entry: &LogEntry, transfer: &Transfer, at: Millis) {
        if !self.running.is_empty() {
            self.running.remove(&self.running_key(entry));
        }
        self.totals.add_transfer(Category::of_transfer(&entry.path, transfer), transfer);
        if let Some(timeline) = self.timeline(&entry.client) {
            self.add_to_timeline(timeline, &entry.path, transfer, at);
        }
    }

    fn running_key(&self, entry: &LogEntry) -> u64 {
        self.hasher.hash_one((&entry.client, &entry.path, &entry.id))
    }

    fn add_to_timeline(&mut self, timeline: usize, path: &str, transfer: &Transfer, at: Millis) {
        let start = clock::before(at, transfer.duration);
        self.timelines[timeline].add_transfer(transfer, start..at);
        match self.row(timeline, Category::of_transfer(path, transfer), path, None, start) {
            Some(row) => row.add_transfer(transfer, at),
            None => self.timelines[timeline].is_truncated = true,
        }
    }

    fn timeline(&mut self, client: &str) -> Option<usize> {
        if let Some(index) = self.timeline_of.get(client) {
            return Some(*index);
        }
        if self.timelines.len() == MOST_CLIENTS {
            self.totals.lines_left_out += 1;
            return None;
        }
        self.timeline_of.insert(client.into(), self.timelines.len());
        self.timelines.push(Timeline { client: client.into(), ..Timeline::default() });
        Some(self.timelines.len() - 1)
    }

    fn row(
        &mut self,
        timeline: usize,
        category: Category,
        path: &str,
        code: Option<u16>,
        start: Millis,
    ) -> Option<&mut Row> {
        let key = self.hasher.hash_one((timeline, category, path, code));
        let rows = &mut self.timelines[timeline].rows;
        let is_same_visit = |row: &Row| start - row.active.end() <= NEW_VISIT;
        if let Some(&index) = self.row_of.get(&key)
            && rows.get(index).is_some_and(is_same_visit)
        {
            return rows.get_mut(index);
        }
        if self.rows == MOST_ROWS {
            self.totals.lines_left_out += 1;
            return None;
        }
        self.rows += 1;
        self.row_of.insert(key, rows.len());
        // Doubling would leave most of the space of many short timelines unused.
        if rows.len() == rows.capacity() {
            rows.reserve_exact(1 + rows.len() / 8);
        }
        rows.push(Row::new(category, shortened(path), code));
        rows.last_mut()
    }

    /// Counts transfers still in progress as unfinished, and sorts the timelines and their rows by start time.
    pub(super) fn finish(mut self) -> (Vec<Timeline>, Totals) {
        let mut running: Vec<_> = std::mem::take(&mut self.running).into_values().collect();
        running.sort_by(|a, b| (a.at, &a.path, a.transfer.sent).cmp(&(b.at, &b.path, b.transfer.sent)));
        for OpenTransfer { timeline, path, transfer, at } in running {
            self.totals.unfinished += 1;
            self.add_to_timeline(timeline, &path, &transfer, at);
        }
        for timeline in &mut self.timelines {
            timeline.rows.sort_by_cached_key(|row| row.active.start());
        }
        self.timelines.sort_by_cached_key(|timeline| timeline.active.start());
        (self.timelines, self.totals)
    }
}

fn shortened(path: &str) -> &str {
    path.get(..LONGEST_PATH).unwrap_or(path)
}
