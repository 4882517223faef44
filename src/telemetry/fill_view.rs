//! What the log, the metrics and the status page say of a fill.

use serde::Serialize;

use crate::model::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum FillResult {
    Stored,
    Failed,
    /// Upstream does not have the object.
    Refused,
    Bypassed,
}

impl FillResult {
    pub(super) const ALL: [Self; 4] = [Self::Stored, Self::Failed, Self::Refused, Self::Bypassed];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RetryReason {
    Network,
    Stall,
    Timeout,
    Status,
    Rebuilt,
    /// A response could not be proved to continue, or to complete, the bytes already received.
    Resume,
}

impl RetryReason {
    pub(crate) const ALL: [Self; 6] =
        [Self::Network, Self::Stall, Self::Timeout, Self::Status, Self::Rebuilt, Self::Resume];
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct FillCounts {
    /// What has come over the network since the fill started.
    pub(crate) arrived: u64,
    pub(crate) kept: u64,
    pub(crate) refetched: u64,
    pub(crate) beside: u64,
    pub(crate) peer: u64,
    pub(crate) connections: usize,
}

#[derive(Serialize)]
pub(crate) struct FillView {
    #[serde(flatten)]
    pub(crate) counts: FillCounts,
    pub(crate) path: Key,
    pub(crate) received: u64,
    pub(crate) size: Option<u64>,
    pub(crate) retries: u32,
    /// Why it is retrying, until a new byte comes.
    pub(crate) last_failure: Option<String>,
    pub(crate) duration: f64,
    /// Seconds since its last byte.
    pub(crate) silent_for: f64,
}
