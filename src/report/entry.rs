//! What a line of the log says, whichever format it was in. Its text is safe to print.

use std::borrow::Cow;
use std::time::Duration;

use super::clock::Stamp;
use crate::telemetry::Bottleneck;

pub(super) struct Entry<'a> {
    pub(super) stamp: Stamp,
    pub(super) client: Cow<'a, str>,
    pub(super) path: Cow<'a, str>,
    /// Ties a transfer's progress to its end. `legacy` lines have none.
    pub(super) id: Option<Cow<'a, str>>,
    pub(super) event: Event,
}

pub(super) enum Event {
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
    pub(super) cache: Outcome,
    pub(super) ttfb: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) status: Status,
    pub(super) range: Range,
    pub(super) requested: Option<u64>,
    pub(super) sent: u64,
    pub(super) duration: Duration,
    pub(super) cache: Outcome,
    pub(super) waits: Option<Waits>,
}

impl Transfer {
    pub(super) fn bottleneck(&self) -> Bottleneck {
        self.waits.map_or(Bottleneck::Unknown, |waits| Bottleneck::of(self.duration, waits.upstream, waits.client))
    }

    pub(super) fn object_size(&self) -> Option<u64> {
        match self.range {
            Range::Full => self.requested,
            Range::Part { size, .. } => size,
            Range::Unknown => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Waits {
    pub(super) upstream: Duration,
    pub(super) client: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Complete,
    Interrupted,
    /// The log has its progress but not its end.
    Unfinished,
}

impl Status {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Interrupted => "interrupted",
            Self::Unfinished => "unfinished",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Range {
    Full,
    Part { first: u64, last: u64, size: Option<u64> },
    Unknown,
}

impl Range {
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

    /// Whether it runs to the object's last byte, as a download does and a random read does not.
    pub(super) fn reaches_end(self) -> bool {
        match self {
            Self::Full => true,
            Self::Part { last, size, .. } => size.is_some_and(|size| last.checked_add(1) == Some(size)),
            Self::Unknown => false,
        }
    }
}

/// The value of `cache=`, from the most favourable to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Hit,
    Stale,
    Join,
    Miss,
    Bypass,
    None,
    Unknown,
}

impl Outcome {
    pub(super) fn parse(text: &str) -> Self {
        let known = [Self::Hit, Self::Miss, Self::Join, Self::Stale, Self::Bypass, Self::None];
        known.into_iter().find(|outcome| outcome.name() == text).unwrap_or(Self::Unknown)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Hit => "HIT",
            Self::Miss => "MISS",
            Self::Join => "JOIN",
            Self::Stale => "STALE",
            Self::Bypass => "BYPASS",
            Self::None => "NONE",
            Self::Unknown => "unknown",
        }
    }
}
