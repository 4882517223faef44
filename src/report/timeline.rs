//! One client's rows, and their sums.

use std::ops::Range;
use std::time::Duration;

use super::clock::{self, Millis};
use super::entry::Transfer;
use super::intervals::Intervals;
use super::row::{RESOLUTION, Retries, Row, TimeSplit};
use super::totals::Traffic;

/// A silence this long means that the address has booted again or is another pod. Importers back off 5 minutes at most.
pub(super) const NEW_VISIT: Millis = 30 * 60 * 1000;

#[derive(Default)]
pub(super) struct Timeline {
    pub(super) client: Box<str>,
    pub(super) name: Option<String>,
    pub(super) rows: Vec<Row>,
    /// The periods in which a request was in flight.
    pub(super) active: Intervals<64>,
    pub(super) traffic: Traffic,
    pub(super) time: TimeSplit,
    /// Whether the limit on rows left some transfers out of `rows`.
    pub(super) is_truncated: bool,
}

/// Rows with no long silence between them.
pub(super) struct Visit<'a> {
    pub(super) span: Range<Millis>,
    pub(super) rows: &'a [Row],
}

impl Timeline {
    pub(super) fn add_transfer(&mut self, transfer: &Transfer, span: Range<Millis>) {
        self.traffic.add_transfer(transfer);
        self.time.add_limit(transfer);
        self.time += TimeSplit::of(transfer.duration, transfer.waits);
        self.active.insert(span);
    }

    /// The transfers' time, and the waits for answers that had no transfer.
    pub(super) fn all_time(&self) -> TimeSplit {
        let mut time = self.time;
        for row in self.rows.iter().filter(|row| row.code.is_some()) {
            time += row.time;
        }
        time
    }

    pub(super) fn retries(&self) -> Option<Retries> {
        if self.is_truncated {
            return None;
        }
        let mut retries = Retries::default();
        for row in &self.rows {
            retries += row.retries();
        }
        Some(retries)
    }

    pub(super) fn elapsed(&self) -> Duration {
        clock::between(self.active.start(), self.active.end())
    }

    pub(super) fn busy(&self) -> Duration {
        self.all_time().without_overlap(self.active.covered())
    }

    /// The idle periods, apart from those short enough to come from the log's rounding.
    pub(super) fn gaps(&self) -> impl Iterator<Item = Range<Millis>> {
        let between = self.active.ranges().windows(2).map(|pair| pair[0].end..pair[1].start);
        between.filter(|gap| gap.end - gap.start >= 2 * RESOLUTION)
    }

    /// Splits the rows, which must be sorted by start time, at each long silence.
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
