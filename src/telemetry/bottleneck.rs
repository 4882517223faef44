//! Which side a transfer spent most of its time waiting for.

use std::time::Duration;

use serde::Serialize;

/// The log counts in milliseconds, so a shorter transfer has no shares to compare.
const RESOLUTION: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(crate) enum Bottleneck {
    Upstream,
    Client,
    Cache,
    Unknown,
}

/// What held a slow client back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", const_into_str)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClientLimit {
    Reader,
    Link,
    #[default]
    Unknown,
}

impl Bottleneck {
    /// Names the largest share of `duration`. Whatever was not spent waiting for either end is the cache's own.
    pub(crate) fn of(duration: Duration, upstream_wait: Duration, client_wait: Duration) -> Self {
        let own = duration.saturating_sub(upstream_wait).saturating_sub(client_wait);
        if duration < RESOLUTION {
            Self::Unknown
        } else if own > upstream_wait.max(client_wait) {
            Self::Cache
        } else if upstream_wait > client_wait {
            Self::Upstream
        } else {
            Self::Client
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_millis(duration: u64, upstream_wait: u64, client_wait: u64) -> Bottleneck {
        let [duration, upstream_wait, client_wait] = [duration, upstream_wait, client_wait].map(Duration::from_millis);
        Bottleneck::of(duration, upstream_wait, client_wait)
    }

    #[test]
    fn the_largest_share_is_named() {
        assert_eq!(of_millis(100, 40, 35), Bottleneck::Upstream);
        assert_eq!(of_millis(100, 35, 40), Bottleneck::Client);
        assert_eq!(of_millis(100, 30, 30), Bottleneck::Cache);
    }

    #[test]
    fn waits_rounded_past_the_duration_leave_the_cache_nothing() {
        assert_eq!(of_millis(10, 9, 2), Bottleneck::Upstream);
    }

    #[test]
    fn a_transfer_too_short_to_measure_has_no_bottleneck() {
        assert_eq!(of_millis(0, 0, 0), Bottleneck::Unknown);
    }
}
