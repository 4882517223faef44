//! The ways in which a line or its prefix tells the time, read as milliseconds.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use crate::report::clock::{Hint, Millis};

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// The journal prints no year. This one is not a leap year, as most are not.
const ANY_YEAR: i16 = 2001;

/// `HH:MM:SS`, since midnight.
pub(super) fn time_of_day(text: &str) -> Option<Millis> {
    let &[h1, h2, b':', m1, m2, b':', s1, s2] = text.as_bytes() else { return None };
    let number = |tens: u8, ones: u8, limit: u32| {
        Some(char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?).filter(|number| *number < limit)
    };
    let seconds = number(h1, h2, 24)? * 3600 + number(m1, m2, 60)? * 60 + number(s1, s2, 61)?;
    Some(Millis::from(seconds) * 1000)
}

/// Since the Unix epoch.
pub(super) fn rfc3339(text: &str) -> Option<Millis> {
    Some(text.parse::<Timestamp>().ok()?.as_millisecond())
}

/// `DD/Mon/YYYY HH:MM:SS`, since the Unix epoch.
pub(super) fn legacy(text: &str) -> Option<Millis> {
    let (date, time) = text.split_once(' ')?;
    let (day, rest) = date.split_once('/')?;
    let (month, year) = rest.split_once('/')?;
    Some(midnight(year.parse().ok()?, month, day)? + time_of_day(time)?)
}

/// What a collector's `prefix` says about the day of the line behind it.
pub(super) fn hint(prefix: &str) -> Hint {
    let mut words = prefix.split_ascii_whitespace();
    if let Some(time) = words.clone().filter(|word| word.as_bytes().get(10) == Some(&b'T')).find_map(rfc3339) {
        return Hint::Near(time);
    }
    let first = words.next().unwrap_or_default();
    let mut journal = || Some(midnight(ANY_YEAR, first, words.next()?)? + time_of_day(words.next()?.get(..8)?)?);
    if let Some(time) = journal() {
        return Hint::Journal(time);
    }
    let mut source = DefaultHasher::new();
    first.hash(&mut source);
    Hint::Source(source.finish())
}

fn midnight(year: i16, month: &str, day: &str) -> Option<Millis> {
    let (month, _) = (1..).zip(MONTHS).find(|(_, name)| *name == month)?;
    let date = Date::new(year, month, day.parse().ok()?).ok()?;
    Some(Offset::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()?.as_millisecond())
}
