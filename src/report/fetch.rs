//! All that one client did to get one thing: a row of its timeline.

use std::ops::AddAssign;
use std::time::Duration;

use super::clock::{self, Millis};
use super::entry::{Outcome, Request, Status, Transfer, Waits};
use super::intervals::Intervals;
use super::kind::Kind;
use crate::telemetry::Bottleneck;

/// Lines come in the order that transfers end, and a dead connection ends late. So many downloads wait to be sorted.
const REORDER_WINDOW: usize = 4;

/// The `text` and `legacy` formats count whole seconds, so closer moments are in no known order.
pub(super) const RESOLUTION: Millis = 1000;

pub(super) struct Fetch {
    pub(super) kind: Kind,
    pub(super) path: Box<str>,
    /// The HTTP status, for a row of requests that have no transfer lines.
    pub(super) code: Option<u16>,
    /// When something was in flight.
    pub(super) active: Intervals<16>,
    pub(super) count: u64,
    pub(super) sent: u64,
    pub(super) size: Option<u64>,
    pub(super) time: Time,
    /// The least favourable outcome, since one miss explains a row's time.
    pub(super) cache: Outcome,
    offsets: Intervals<32>,
    sent_twice: Option<u64>,
    last_status: Option<Status>,
    unsorted: Vec<Download>,
    sorted: History,
}

impl Fetch {
    pub(super) fn new(kind: Kind, path: &str, code: Option<u16>) -> Self {
        Self {
            kind,
            path: path.into(),
            code,
            active: Intervals::default(),
            count: 0,
            sent: 0,
            size: None,
            time: Time::default(),
            cache: Outcome::Hit,
            offsets: Intervals::default(),
            sent_twice: Some(0),
            last_status: None,
            unsorted: Vec::new(),
            sorted: History::default(),
        }
    }

    pub(super) fn add_request(&mut self, request: &Request, end: Millis) {
        self.add(request.ttfb.unwrap_or_default(), None, request.cache, end);
    }

    pub(super) fn add_transfer(&mut self, transfer: &Transfer, end: Millis) {
        self.add(transfer.duration, transfer.waits, transfer.cache, end);
        self.sent = self.sent.saturating_add(transfer.sent);
        self.size = transfer.object_size().or(self.size);
        self.last_status = Some(transfer.status);
        if self.kind == Kind::Probe {
            return;
        }
        let Some(offset) = transfer.range.offset() else {
            self.sent_twice = None;
            return;
        };
        let reached = offset.saturating_add(transfer.sent);
        let bytes = i64::try_from(offset).ok().zip(i64::try_from(reached).ok()).filter(|_| self.offsets.is_exact());
        let again = bytes.map(|(offset, reached)| self.offsets.insert(offset..reached));
        self.sent_twice = self.sent_twice.zip(again).map(|(before, again)| before.saturating_add(again));
        if transfer.range.reaches_end() {
            let start = clock::before(end, transfer.duration);
            self.add_download(Download { start, offset, reached, status: transfer.status });
        }
    }

    fn add(&mut self, duration: Duration, waits: Option<Waits>, cache: Outcome, end: Millis) {
        self.count += 1;
        self.active.insert(clock::before(end, duration)..end);
        self.time += Time::of(duration, waits);
        self.cache = self.cache.max(cache);
    }

    fn add_download(&mut self, download: Download) {
        let later = self.unsorted.iter().rev().take_while(|other| other.start > download.start + RESOLUTION).count();
        self.unsorted.reserve_exact(1);
        self.unsorted.insert(self.unsorted.len() - later, download);
        if self.unsorted.len() > REORDER_WINDOW {
            self.sorted = self.sorted.then(self.unsorted.remove(0));
        }
    }

    fn history(&self) -> History {
        self.unsorted.iter().copied().fold(self.sorted, History::then)
    }

    pub(super) fn retries(&self) -> Retries {
        Retries { sent_twice: self.sent_twice, ..self.history().retries }
    }

    /// How the last download ended, or else the last range.
    pub(super) fn status(&self) -> Option<Status> {
        self.history().last.map(|download| download.status).or(self.last_status)
    }

    /// Time with something in flight, counting parallel transfers once.
    pub(super) fn busy(&self) -> Duration {
        self.time.without_overlap(self.active.covered())
    }
}

/// A transfer that runs to the object's last byte.
#[derive(Clone, Copy)]
struct Download {
    start: Millis,
    offset: u64,
    reached: u64,
    status: Status,
}

#[derive(Clone, Copy, Default)]
struct History {
    last: Option<Download>,
    retries: Retries,
}

impl History {
    fn then(mut self, next: Download) -> Self {
        let broken = self.last.filter(|last| last.status != Status::Complete);
        match (next.offset, broken) {
            (0, Some(_)) => self.retries.restarts += 1,
            (0, None) => self.retries.repeats += u64::from(self.last.is_some()),
            (offset, Some(broken)) if offset <= broken.reached => self.retries.resumes += 1,
            // A read of the object's tail, as for an xz index, continues nothing.
            _ if next.status == Status::Complete => return self,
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
pub(super) struct Time {
    pub(super) upstream: Duration,
    pub(super) client: Duration,
    pub(super) cache: Duration,
    pub(super) unknown: Duration,
}

impl Time {
    pub(super) fn of(duration: Duration, waits: Option<Waits>) -> Self {
        let Some(waits) = waits else { return Self { unknown: duration, ..Self::default() } };
        let upstream = waits.upstream.min(duration);
        let client = waits.client.min(duration.saturating_sub(upstream));
        Self { upstream, client, cache: duration.saturating_sub(upstream + client), unknown: Duration::ZERO }
    }

    fn known(&self) -> Duration {
        self.upstream.saturating_add(self.client).saturating_add(self.cache)
    }

    fn total(&self) -> Duration {
        self.known().saturating_add(self.unknown)
    }

    /// The total, or the `covered` milliseconds of the clock where transfers ran side by side.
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

impl AddAssign for Time {
    fn add_assign(&mut self, other: Self) {
        self.upstream = self.upstream.saturating_add(other.upstream);
        self.client = self.client.saturating_add(other.client);
        self.cache = self.cache.saturating_add(other.cache);
        self.unknown = self.unknown.saturating_add(other.unknown);
    }
}
