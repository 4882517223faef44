//! One client's rows, and their sums.

use std::ops::Range;
use std::time::Duration;

use super::clock::{self, Millis};
use super::entry::{Request, Status, Transfer};
use super::fetch::{Fetch, RESOLUTION, Retries, Time};
use super::intervals::Intervals;

/// After so long a silence an address is on another boot, or is another pod. Importers back off for 5 minutes at most.
pub(super) const NEW_VISIT: Millis = 30 * 60 * 1000;

pub(super) struct Timeline {
    pub(super) client: Box<str>,
    pub(super) rows: Vec<Fetch>,
    /// When something was in flight.
    pub(super) active: Intervals<64>,
    pub(super) requests: u64,
    pub(super) errors: u64,
    pub(super) transfers: u64,
    pub(super) interrupted: u64,
    pub(super) sent: u64,
    pub(super) time: Time,
    /// False when some transfers found no room in `rows`.
    pub(super) has_every_transfer: bool,
}

/// Rows with no long silence between them.
pub(super) struct Visit<'a> {
    pub(super) span: Range<Millis>,
    pub(super) rows: &'a [Fetch],
}

impl Timeline {
    pub(super) fn new(client: &str) -> Self {
        Self {
            client: client.into(),
            rows: Vec::new(),
            active: Intervals::default(),
            requests: 0,
            errors: 0,
            transfers: 0,
            interrupted: 0,
            sent: 0,
            time: Time::default(),
            has_every_transfer: true,
        }
    }

    pub(super) fn add_request(&mut self, request: &Request, span: Range<Millis>) {
        self.requests += 1;
        self.errors += u64::from(request.code >= 400);
        self.active.insert(span);
    }

    pub(super) fn add_transfer(&mut self, transfer: &Transfer, span: Range<Millis>) {
        self.transfers += 1;
        self.interrupted += u64::from(transfer.status == Status::Interrupted);
        self.sent = self.sent.saturating_add(transfer.sent);
        self.time += Time::of(transfer.duration, transfer.waits);
        self.active.insert(span);
    }

    /// The transfers' time, and the waits for answers that had no transfer.
    pub(super) fn all_time(&self) -> Time {
        let mut time = self.time;
        self.rows.iter().filter(|row| row.code.is_some()).for_each(|row| time += row.time);
        time
    }

    pub(super) fn retries(&self) -> Option<Retries> {
        let mut retries = Retries::default();
        self.rows.iter().for_each(|row| retries += row.retries());
        self.has_every_transfer.then_some(retries)
    }

    pub(super) fn elapsed(&self) -> Duration {
        clock::between(self.active.start(), self.active.end())
    }

    pub(super) fn busy(&self) -> Duration {
        self.all_time().without_overlap(self.active.covered())
    }

    /// The times with nothing in flight that are too long to be the log's rounding.
    pub(super) fn gaps(&self) -> impl Iterator<Item = Range<Millis>> {
        let between = self.active.ranges().windows(2).map(|pair| pair[0].end..pair[1].start);
        between.filter(|gap| gap.end - gap.start >= 2 * RESOLUTION)
    }

    /// Needs the rows in the order they begin.
    pub(super) fn visits(&self) -> Vec<Visit<'_>> {
        let mut visits: Vec<Visit<'_>> = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            match visits.last_mut().filter(|visit| row.active.start() - visit.span.end <= NEW_VISIT) {
                Some(visit) => {
                    visit.span.end = visit.span.end.max(row.active.end());
                    visit.rows = &self.rows[index - visit.rows.len()..=index];
                }
                None => {
                    visits.push(Visit { span: row.active.start()..row.active.end(), rows: &self.rows[index..=index] });
                }
            }
        }
        visits
    }
}
