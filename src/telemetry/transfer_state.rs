//! The counts and clocks of one transfer, which outlive it on the status page.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Bottleneck, ByteRange, ClientLimit, Outcome, RequestInfo};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Upstream,
    Client,
}

/// What TCP says of a transfer so far.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub(crate) rtt: Duration,
    pub(crate) retransmits: u64,
    pub(crate) busy_micros: u64,
    pub(crate) window_limited_micros: u64,
    /// The connection has ended with bytes that the client never acknowledged.
    pub(crate) is_cut: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) side: Side,
    pub(super) since: Instant,
}

#[derive(Clone)]
pub(super) struct Request {
    pub(super) info: Arc<RequestInfo>,
    pub(super) outcome: Outcome,
    pub(super) range: Option<ByteRange>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TransferState {
    pub(super) requested: Option<u64>,
    pub(super) sent: u64,
    /// The bytes that the client had acknowledged when TCP was last asked.
    pub(super) acknowledged: Option<u64>,
    pub(super) delivery: Option<Delivery>,
    pub(super) duration: Duration,
    pub(super) upstream_wait: Duration,
    pub(super) client_wait: Duration,
    pub(super) waiting: Option<Wait>,
    pub(super) lines_logged: u64,
    pub(super) registered: bool,
}

#[derive(Serialize)]
pub(crate) struct TransferView {
    pub(crate) id: String,
    pub(crate) client: String,
    pub(crate) path: String,
    pub(crate) range: String,
    pub(crate) status: &'static str,
    pub(crate) cache: &'static str,
    pub(crate) requested: Option<u64>,
    pub(crate) sent: u64,
    pub(crate) duration: f64,
    pub(crate) upstream_wait: f64,
    pub(crate) client_wait: f64,
    pub(crate) bottleneck: Bottleneck,
    pub(crate) delivered: u64,
    pub(crate) client_limit: ClientLimit,
    pub(crate) rtt: Option<f64>,
    pub(crate) retransmits: Option<u64>,
    /// Seconds for which it has now been waiting for upstream.
    pub(crate) silent_for: f64,
}

impl TransferState {
    pub(super) fn stop_waiting(&mut self) {
        match self.waiting.take() {
            Some(Wait { side: Side::Upstream, since }) => self.upstream_wait += since.elapsed(),
            Some(Wait { side: Side::Client, since }) => self.client_wait += since.elapsed(),
            None => {}
        }
    }

    pub(super) fn delivered(&self) -> u64 {
        self.acknowledged.unwrap_or(self.sent)
    }

    pub(super) fn client_limit(&self) -> ClientLimit {
        /// TCP counts these times in ticks of up to 10 ms.
        const SHORTEST: Duration = Duration::from_millis(50);
        match self.delivery {
            Some(tcp) if tcp.busy_micros > 0 && self.client_wait >= SHORTEST.max(self.duration / 4) => {
                if tcp.window_limited_micros > tcp.busy_micros / 2 { ClientLimit::Reader } else { ClientLimit::Link }
            }
            _ => ClientLimit::Unknown,
        }
    }

    pub(super) fn was_troubled(&self) -> bool {
        self.delivered() < self.sent
            || self.client_wait >= Duration::from_millis(250)
            || self.duration >= Duration::from_secs(2)
    }

    pub(super) fn is_written(&self) -> bool {
        self.requested == Some(self.sent)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_written() && self.delivery.is_none_or(|tcp| !tcp.is_cut)
    }

    pub(super) fn final_status(&self) -> &'static str {
        status_word(self.is_complete())
    }
}

pub(super) fn status_word(is_complete: bool) -> &'static str {
    if is_complete { "complete" } else { "interrupted" }
}

impl Request {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.info.path == other.info.path && self.info.client == other.info.client
    }

    pub(super) fn view(&self, progress: &TransferState, status: &'static str) -> TransferView {
        let mut range = String::new();
        match self.range {
            Some(part) => part.push_to(&mut range),
            None => range.push_str("full"),
        }
        TransferView {
            id: self.info.id.to_string(),
            client: self.info.client.0.to_string(),
            path: self.info.path.to_string(),
            range,
            status,
            silent_for: 0.0,
            delivered: progress.delivered(),
            client_limit: progress.client_limit(),
            rtt: progress.delivery.map(|tcp| tcp.rtt.as_secs_f64()),
            retransmits: progress.delivery.map(|tcp| tcp.retransmits),
            cache: self.outcome.as_str(),
            requested: progress.requested,
            sent: progress.sent,
            duration: progress.duration.as_secs_f64(),
            upstream_wait: progress.upstream_wait.as_secs_f64(),
            client_wait: progress.client_wait.as_secs_f64(),
            bottleneck: Bottleneck::of(progress.duration, progress.upstream_wait, progress.client_wait),
        }
    }
}
