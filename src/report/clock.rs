//! Puts every line on one axis of time, although the `text` format has no date.

use std::time::Duration;

use jiff::Timestamp;

pub(super) type Millis = i64;

const HOUR: Millis = 3_600_000;
const DAY: Millis = 24 * HOUR;

/// One server's lines are nearly in order, so a step back by more than this is a step into the next day.
const MAX_STEP_BACK: Millis = HOUR;

#[derive(Clone, Copy)]
pub(super) enum Stamp {
    /// Milliseconds since the Unix epoch.
    Dated(Millis),
    Undated {
        time_of_day: Millis,
        hint: Hint,
    },
}

/// What a log collector's prefix reveals about the date of a line that has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hint {
    /// The collector's own time for the line, since the Unix epoch.
    Near(Millis),
    /// The journal's time in an unknown year and zone, good only for differences.
    Journal(Millis),
    /// No time, only a hash of the pod's or container's name.
    Source(u64),
}

/// Converts timestamps to milliseconds since the midnight before the first line.
#[derive(Default)]
pub(super) struct Clock {
    last: Option<Millis>,
    last_hint: Option<Hint>,
    /// That midnight in Unix time, once a line has had a date.
    origin: Option<Millis>,
}

impl Clock {
    pub(super) fn place(&mut self, stamp: Stamp) -> Millis {
        let at = match stamp {
            Stamp::Dated(time) => self.place_dated(time),
            Stamp::Undated { time_of_day, hint: Hint::Near(time) } => self.place_dated(nearest(time_of_day, time)),
            Stamp::Undated { time_of_day, hint } => self.place_undated(time_of_day, hint),
        };
        self.last = Some(at);
        at
    }

    fn place_undated(&mut self, time_of_day: Millis, hint: Hint) -> Millis {
        let previous_hint = self.last_hint.replace(hint);
        let Some(last) = self.last else { return time_of_day };
        match (previous_hint, hint) {
            (Some(Hint::Journal(before)), Hint::Journal(now)) => {
                // A long step back in the journal is New Year.
                let step = (now - before + DAY).rem_euclid(365 * DAY) - DAY;
                nearest(time_of_day, last + step)
            }
            // `kubectl logs` prints one pod's whole log after another's.
            (Some(before), _) if before != hint => nearest(time_of_day, last),
            _ => first_from(time_of_day, last - MAX_STEP_BACK),
        }
    }

    fn place_dated(&mut self, time: Millis) -> Millis {
        let time_of_day = time.rem_euclid(DAY);
        let at = self.last.map_or(time_of_day, |last| nearest(time_of_day, last));
        let origin = *self.origin.get_or_insert(time - at);
        time - origin
    }

    /// Formats `at` as RFC 3339, or only the time of day while no line has had a date.
    pub(super) fn show(&self, at: Millis) -> String {
        self.timestamp(at).map_or_else(|| time_of_day(at), |time| time.to_string())
    }

    /// Formats the date and time. Without a date, the number of midnights passed follows the time.
    pub(super) fn show_day_and_time(&self, at: Millis) -> String {
        let at = to_the_second(at);
        match (self.timestamp(at), at.div_euclid(DAY)) {
            (Some(time), _) => time.strftime("%Y-%m-%d %H:%M:%S").to_string(),
            (None, 0) => time_of_day(at),
            (None, days) => format!("{} ({days:+}d)", time_of_day(at)),
        }
    }

    fn timestamp(&self, at: Millis) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.origin? + at).ok()
    }
}

pub(super) fn time_of_day(at: Millis) -> String {
    let seconds = to_the_second(at).rem_euclid(DAY) / 1000;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub(super) fn before(at: Millis, duration: Duration) -> Millis {
    at.saturating_sub(duration.as_millis().try_into().unwrap_or(Millis::MAX))
}

pub(super) fn between(start: Millis, end: Millis) -> Duration {
    Duration::from_millis((end - start).try_into().unwrap_or(0))
}

/// Rounds, so that a millisecond's work logged at 08:00:00 does not seem to begin at 07:59:59.
fn to_the_second(at: Millis) -> Millis {
    (at + 500).div_euclid(1000) * 1000
}

fn first_from(time_of_day: Millis, earliest: Millis) -> Millis {
    earliest + (time_of_day - earliest).rem_euclid(DAY)
}

fn nearest(time_of_day: Millis, near: Millis) -> Millis {
    first_from(time_of_day, near - DAY / 2)
}
