//! One row of a timeline: all of a client's requests for one object.

use std::ops::AddAssign;
use std::time::Duration;

use super::category::Category;
use super::clock::{self, Millis};
use super::entry::{CacheStatus, Completion, Request, Transfer, Waits};
use super::intervals::Intervals;
use crate::telemetry::{Bottleneck, ClientLimit};

/// Number of attempts held back for sorting by start time. The log is in order of end, and a dead connection ends late.
const REORDER_WINDOW: usize = 4;

/// The `text` and `legacy` formats count whole seconds, so closer moments are in no known order.
pub(super) const RESOLUTION: Millis = 1000;

#[derive(Default)]
pub(super) struct Row {
    pub(super) category: Category,
    pub(super) path: Box<str>,
    /// The HTTP status, for a row of requests that have no transfer lines.
    pub(super) code: Option<u16>,
    /// The periods in which a request was in flight.
    pub(super) active: Intervals<16>,
    pub(super) count: u64,
    pub(super) sent: u64,
    pub(super) delivered: u64,
    pub(super) size: Option<u64>,
    pub(super) time: TimeSplit,
    /// The least favourable outcome, since one miss explains a row's time.
    pub(super) cache: CacheStatus,
    /// The byte ranges sent so far.
    offsets: Intervals<32>,
    /// `None` once a range is unknown, or `offsets` is no longer exact.
    sent_twice: Option<u64>,
    last_status: Option<Completion>,
    unsorted: Vec<Attempt>,
    sorted: History,
}

impl Row {
    pub(super) fn new(category: Category, path: &str, code: Option<u16>) -> Self {
        Self { category, path: path.into(), code, sent_twice: Some(0), ..Self::default() }
    }

    pub(super) fn add_request(&mut self, request: &Request, end: Millis) {
        self.add(request.ttfb.unwrap_or_default(), request.waits(), request.cache, end);
    }

    pub(super) fn add_transfer(&mut self, transfer: &Transfer, end: Millis) {
        self.add(transfer.duration, transfer.waits, transfer.cache, end);
        self.sent = self.sent.saturating_add(transfer.sent);
        self.delivered = self.delivered.saturating_add(transfer.delivered);
        self.time.add_limit(transfer);
        self.size = transfer.object_size().or(self.size);
        self.last_status = Some(transfer.status);
        if self.category == Category::Probe {
            return;
        }
        let Some(offset) = transfer.range.offset() else {
            self.sent_twice = None;
            return;
        };
        let reached = offset.saturating_add(transfer.sent);
        self.sent_twice = self.add_offsets(offset, reached);
        if transfer.range.reaches_end() {
            let start = clock::before(end, transfer.duration);
            self.add_attempt(Attempt { start, offset, reached, status: transfer.status });
        }
    }

    /// Notes that these bytes were sent. Returns how many have now been sent twice, if that is still known.
    fn add_offsets(&mut self, start: u64, end: u64) -> Option<u64> {
        let before = self.sent_twice?;
        if !self.offsets.is_exact() {
            return None;
        }
        let offsets = i64::try_from(start).ok()?..i64::try_from(end).ok()?;
        let overlap = self.offsets.insert(offsets);
        Some(before.saturating_add(overlap))
    }

    fn add(&mut self, duration: Duration, waits: Option<Waits>, cache: CacheStatus, end: Millis) {
        self.count += 1;
        self.active.insert(clock::before(end, duration)..end);
        self.time += TimeSplit::of(duration, waits);
        self.cache = self.cache.max(cache);
    }

    fn add_attempt(&mut self, attempt: Attempt) {
        let later = self.unsorted.iter().rev().take_while(|other| other.start > attempt.start + RESOLUTION).count();
        self.unsorted.reserve_exact(1);
        self.unsorted.insert(self.unsorted.len() - later, attempt);
        if self.unsorted.len() > REORDER_WINDOW {
            self.sorted = self.sorted.followed_by(self.unsorted.remove(0));
        }
    }

    fn history(&self) -> History {
        self.unsorted.iter().copied().fold(self.sorted, History::followed_by)
    }

    pub(super) fn retries(&self) -> Retries {
        Retries { sent_twice: self.sent_twice, ..self.history().retries }
    }

    /// How the last attempt ended. A row of only partial reads has the status of its last transfer.
    pub(super) fn status(&self) -> Option<Completion> {
        self.history().last.map(|attempt| attempt.status).or(self.last_status)
    }

    /// Time with something in flight, counting parallel transfers once.
    pub(super) fn busy(&self) -> Duration {
        self.time.without_overlap(self.active.covered())
    }
}

/// One attempt at a download: a transfer whose range runs to the object's last byte.
#[derive(Clone, Copy)]
struct Attempt {
    start: Millis,
    offset: u64,
    reached: u64,
    status: Completion,
}

#[derive(Clone, Copy, Default)]
struct History {
    last: Option<Attempt>,
    retries: Retries,
}

impl History {
    fn followed_by(mut self, next: Attempt) -> Self {
        let broken = self.last.filter(|last| last.status != Completion::Complete);
        match (next.offset, broken) {
            (0, Some(_)) => self.retries.restarts += 1,
            (0, None) => self.retries.repeats += u64::from(self.last.is_some()),
            (offset, Some(broken)) if offset <= broken.reached => self.retries.resumes += 1,
            // A read of the object's tail, as for an xz index, is not part of a download.
            _ if next.status == Completion::Complete => return self,
            _ => {}
        }
        self.last = Some(next);
        self
    }
}

#[derive(Clone, Copy)]
pub(super) struct Retries {
    /// Downloads from byte zero after a broken one.
    pub(super) restarts: u64,
    /// Downloads that went on from where a broken one had got to.
    pub(super) resumes: u64,
    /// Downloads from byte zero after a complete one.
    pub(super) repeats: u64,
    pub(super) sent_twice: Option<u64>,
}

impl Default for Retries {
    fn default() -> Self {
        Self { restarts: 0, resumes: 0, repeats: 0, sent_twice: Some(0) }
    }
}

impl AddAssign for Retries {
    fn add_assign(&mut self, other: Self) {
        self.restarts += other.restarts;
        self.resumes += other.resumes;
        self.repeats += other.repeats;
        self.sent_twice = self.sent_twice.zip(other.sent_twice).map(|(ours, theirs)| ours.saturating_add(theirs));
    }
}

/// Summed durations, by who was waited for.
#[derive(Clone, Copy, Default)]
pub(super) struct TimeSplit {
    pub(super) upstream: Duration,
    pub(super) client: Duration,
    pub(super) cache: Duration,
    pub(super) unknown: Duration,
    /// The parts of `client` whose cause is known.
    reader: Duration,
    link: Duration,
}

impl TimeSplit {
    pub(super) fn of(duration: Duration, waits: Option<Waits>) -> Self {
        let Some(waits) = waits else { return Self { unknown: duration, ..Self::default() } };
        let upstream = waits.upstream.min(duration);
        let client = waits.client.min(duration.saturating_sub(upstream));
        Self { upstream, client, cache: duration.saturating_sub(upstream + client), ..Self::default() }
    }

    pub(super) fn add_limit(&mut self, transfer: &Transfer) {
        let part = match transfer.client_limit {
            ClientLimit::Reader => &mut self.reader,
            ClientLimit::Link => &mut self.link,
            ClientLimit::Unknown => return,
        };
        *part = part.saturating_add(transfer.waits.map_or(Duration::ZERO, |waits| waits.client));
    }

    pub(super) fn client_limit(&self) -> ClientLimit {
        let half = self.client / 2;
        if self.reader > half {
            ClientLimit::Reader
        } else if self.link > half {
            ClientLimit::Link
        } else {
            ClientLimit::Unknown
        }
    }

    fn known(&self) -> Duration {
        self.upstream.saturating_add(self.client).saturating_add(self.cache)
    }

    fn total(&self) -> Duration {
        self.known().saturating_add(self.unknown)
    }

    /// Returns the total, or the `covered` milliseconds of wall time if transfers ran in parallel.
    pub(super) fn without_overlap(&self, covered: u64) -> Duration {
        // Within one second of a coarse log, transfers that followed each other only seem parallel.
        let at_most = Duration::from_millis(covered + RESOLUTION.unsigned_abs());
        if self.total() <= at_most { self.total() } else { Duration::from_millis(covered) }
    }

    pub(super) fn bottleneck(&self) -> Bottleneck {
        if self.unknown > self.upstream.max(self.client).max(self.cache) {
            return Bottleneck::Unknown;
        }
        Bottleneck::of(self.known(), self.upstream, self.client)
    }
}

impl AddAssign for TimeSplit {
    fn add_assign(&mut self, other: Self) {
        self.upstream = self.upstream.saturating_add(other.upstream);
        self.client = self.client.saturating_add(other.client);
        self.cache = self.cache.saturating_add(other.cache);
        self.reader = self.reader.saturating_add(other.reader);
        self.link = self.link.saturating_add(other.link);
        self.unknown = self.unknown.saturating_add(other.unknown);
    }
}
