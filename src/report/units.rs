//! Sizes, times and counts as people read them.

use std::time::Duration;

use bytesize::ByteSize;

/// Bytes a second, unless the time is too short for the log to have measured.
pub(super) fn rate(bytes: u64, time: Duration) -> Option<u64> {
    (u128::from(bytes) * 1000).checked_div(time.as_millis())?.try_into().ok()
}

/// Seconds for JSON, rounded so that 1.118 does not come out as 1.1179999999999999.
pub(crate) fn seconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e6).round() / 1e6
}

pub(crate) fn show_rate(bytes: u64, time: Duration) -> String {
    rate(bytes, time).map_or_else(|| "unknown".to_owned(), |rate| format!("{}/s", size(rate)))
}

pub(crate) fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub(crate) fn time(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
