//! What a line of the log says, whichever format it was in. Its text is safe to print.

use std::time::Duration;

use strum::{EnumString, IntoStaticStr};

use super::clock::Stamp;
use crate::telemetry::{Bottleneck, ClientLimit};

pub(super) struct LogEntry {
    pub(super) stamp: Stamp,
    pub(super) client: String,
    pub(super) path: String,
    /// Ties a transfer's progress to its end. `legacy` lines have none.
    pub(super) id: Option<String>,
    pub(super) event: LogEvent,
}

pub(super) enum LogEvent {
    Request(Request),
    Transfer(Transfer),
    FillStarted,
    FillProgress,
    FillRetry { reason: &'static str },
    FillFinished { failed: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) is_get: bool,
    pub(super) code: u16,
    pub(super) cache: CacheStatus,
    pub(super) ttfb: Option<Duration>,
    pub(super) upstream_wait: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) status: Completion,
    pub(super) range: LoggedRange,
    pub(super) requested: Option<u64>,
    pub(super) sent: u64,
    pub(super) duration: Duration,
    pub(super) cache: CacheStatus,
    pub(super) waits: Option<Waits>,
    /// The same as `sent` in a log that does not say.
    pub(super) delivered: u64,
    pub(super) client_limit: ClientLimit,
    pub(super) rtt: Option<f64>,
    pub(super) retransmits: Option<u64>,
    pub(super) head: Option<EarlierHead>,
}

/// The `HEAD` that missed before a download.
#[derive(Clone, Copy)]
pub(super) struct EarlierHead {
    pub(super) cache: CacheStatus,
    pub(super) duration: Duration,
}

impl Request {
    pub(super) fn waits(&self) -> Option<Waits> {
        self.upstream_wait.map(|upstream| Waits { upstream, client: Duration::ZERO })
    }

    /// The transfer that it begins, of which nothing more is known yet.
    pub(super) fn as_transfer(&self) -> Transfer {
        Transfer {
            status: Completion::Unfinished,
            range: LoggedRange::Unknown,
            requested: None,
            sent: 0,
            duration: self.ttfb.unwrap_or_default(),
            cache: self.cache,
            waits: None,
            delivered: 0,
            client_limit: ClientLimit::Unknown,
            rtt: None,
            retransmits: None,
            head: None,
        }
    }
}

impl Transfer {
    pub(super) fn bottleneck(&self) -> Bottleneck {
        self.waits.map_or(Bottleneck::Unknown, |waits| Bottleneck::of(self.duration, waits.upstream, waits.client))
    }

    /// Whether the client got all of the object by this one transfer.
    pub(super) fn is_whole_download(&self) -> bool {
        self.has_arrived() && self.range.offset() == Some(0) && self.range.reaches_end()
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.status == Completion::Complete && self.delivered >= self.sent
    }

    pub(super) fn object_size(&self) -> Option<u64> {
        match self.range {
            LoggedRange::Full => self.requested,
            LoggedRange::Part { size, .. } => size,
            LoggedRange::Unknown => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Waits {
    pub(super) upstream: Duration,
    pub(super) client: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(const_into_str, serialize_all = "lowercase")]
pub(super) enum Completion {
    Complete,
    Interrupted,
    /// The log has the transfer's progress lines but not its end.
    Unfinished,
}

#[derive(Clone, Copy)]
pub(super) enum LoggedRange {
    Full,
    Part { first: u64, last: u64, size: Option<u64> },
    Unknown,
}

impl LoggedRange {
    pub(super) fn is_probe(self) -> bool {
        matches!(self, Self::Part { first: 0, last: 0, .. })
    }

    pub(super) fn offset(self) -> Option<u64> {
        match self {
            Self::Full => Some(0),
            Self::Part { first, .. } => Some(first),
            Self::Unknown => None,
        }
    }

    /// Whether the range runs to the object's last byte, as a download does and a random read does not.
    pub(super) fn reaches_end(self) -> bool {
        match self {
            Self::Full => true,
            Self::Part { last, size, .. } => size.is_some_and(|size| last.checked_add(1) == Some(size)),
            Self::Unknown => false,
        }
    }
}

/// The value of `cache=`, from the most favourable to the least.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(const_into_str, serialize_all = "UPPERCASE")]
pub(super) enum CacheStatus {
    #[default]
    Hit,
    Stale,
    Join,
    Miss,
    Bypass,
    None,
    #[strum(serialize = "unknown")]
    Unknown,
}
