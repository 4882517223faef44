//! Parses the timestamps of lines and of collectors' prefixes into milliseconds.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;

use crate::report::clock::{Hint, Millis};

/// The journal prints no year. A common year is assumed, since most years are not leap years.
const ANY_YEAR: &str = "2001";

/// Parses `HH:MM:SS` into time since midnight.
pub(super) fn time_of_day(text: &str) -> Option<Millis> {
    // jiff would also take shorter forms, such as a bare hour.
    let [_, _, b':', _, _, b':', _, _] = text.as_bytes() else { return None };
    Some(text.parse::<Time>().ok()?.duration_since(Time::MIN).as_secs() * 1000)
}

/// Parses RFC 3339 into Unix time.
pub(super) fn rfc3339(text: &str) -> Option<Millis> {
    Some(text.parse::<Timestamp>().ok()?.as_millisecond())
}

/// Parses `DD/Mon/YYYY HH:MM:SS` into Unix time.
pub(super) fn legacy(text: &str) -> Option<Millis> {
    let time = DateTime::strptime("%d/%b/%Y %H:%M:%S", text).ok()?;
    Some(Offset::UTC.to_timestamp(time).ok()?.as_millisecond())
}

/// What a collector's `prefix` says about the day of the line behind it.
pub(super) fn hint(prefix: &str) -> Hint {
    let mut words = prefix.split_ascii_whitespace();
    if let Some(time) = words.clone().filter(|word| word.as_bytes().get(10) == Some(&b'T')).find_map(rfc3339) {
        return Hint::Near(time);
    }
    let first = words.next().unwrap_or_default();
    let mut journal = || legacy(&format!("{}/{first}/{ANY_YEAR} {}", words.next()?, words.next()?.get(..8)?));
    if let Some(time) = journal() {
        return Hint::Journal(time);
    }
    Hint::Source(BuildHasherDefault::<DefaultHasher>::new().hash_one(first))
}
