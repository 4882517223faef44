//! One stream of events, written as log lines, counted as metrics and shown on the status page.

mod activity;
mod bottleneck;
mod fill;
mod health;
mod line;
mod metrics;
mod sink;
mod transfer;
mod trouble;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use activity::Snapshot;
pub(crate) use bottleneck::{Bottleneck, ClientLimit};
pub(crate) use fill::{Fill, FillResult, FillView, RetryReason, Traffic};
pub(crate) use health::{Health, HealthView};
pub(crate) use line::{LogFormat, loggable_path};
pub(crate) use metrics::Usage;
pub(crate) use sink::Sink;
pub(crate) use transfer::{ByteRange, Delivery, Side, Transfer, TransferView};
pub(crate) use trouble::{Failure, WaitingView};

/// How often a running transfer or fill logs its progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

pub(crate) struct Telemetry {
    log: Option<line::Log>,
    metrics: metrics::Metrics,
    activity: activity::Activity,
}

/// The value of `X-Cache`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Outcome {
    Hit,
    Miss,
    Join,
    Stale,
    Bypass,
}

impl Outcome {
    pub(crate) const ALL: [Self; 5] = [Self::Hit, Self::Miss, Self::Join, Self::Stale, Self::Bypass];

    pub(crate) fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Ties together a response's `X-Request-Id`, its log lines, and those of the fill that it started.
#[derive(Clone, Copy, derive_more::Display)]
#[display("{_0:08x}")]
pub(crate) struct RequestId(u32);

impl RequestId {
    pub(crate) fn random() -> Self {
        Self(fastrand::u32(..))
    }

    pub(crate) fn digits(self) -> [u8; 8] {
        let mut digits = [b'0'; 8];
        let _ = hex::encode_to_slice(self.0.to_be_bytes(), &mut digits);
        digits
    }
}

/// A client's address, formatted once for all the requests of its connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Client(Arc<str>);

impl From<IpAddr> for Client {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical().to_string().into())
    }
}

/// The facts about a request that its log lines need.
pub(crate) struct RequestInfo {
    pub(crate) client: Client,
    pub(crate) method: http::Method,
    /// From [`loggable_path`].
    pub(crate) path: Arc<str>,
    pub(crate) version: http::Version,
    pub(crate) id: RequestId,
    pub(crate) arrived: Instant,
}

impl Telemetry {
    pub(crate) fn new(log: Option<(LogFormat, Sink)>) -> Arc<Self> {
        Arc::new(Self {
            log: log.map(|(format, sink)| line::Log { format, sink }),
            metrics: metrics::Metrics::new(),
            activity: activity::Activity::default(),
        })
    }

    /// Records that a response's headers are going out. `route` is a fixed word, never a path.
    pub(crate) fn log_request(
        &self,
        info: &RequestInfo,
        route: &'static str,
        status: u16,
        outcome: Option<Outcome>,
        upstream_wait: Duration,
    ) {
        let cache = outcome.map_or("NONE", Outcome::as_str);
        let first_byte = info.arrived.elapsed();
        self.metrics.count_request(route, &info.method, status, cache, first_byte);
        if let Some(log) = &self.log {
            // Scripts match the whole of a usual `text` line, so it has the wait only if no transfer's line will.
            let has_transfer =
                info.method == http::Method::GET && matches!((route, status), ("asset" | "view" | "blob", 200 | 206));
            let has_waited = outcome.is_some_and(|outcome| outcome != Outcome::Hit) || !upstream_wait.is_zero();
            let is_shown = log.format == LogFormat::Json || (has_waited && !has_transfer);
            log.request(info, status, cache, first_byte, is_shown.then_some(upstream_wait));
        }
    }

    /// Logs the progress of long transfers and fills. Call it about once a second.
    pub(crate) fn tick(&self) {
        self.activity.transfers.all().iter().for_each(|transfer| transfer.log_progress_if_due());
        self.activity.fills.all().iter().for_each(|fill| fill.log_progress_if_due());
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.activity.snapshot()
    }

    pub(crate) fn fills(&self) -> Vec<FillView> {
        self.activity.fills.all().iter().map(|fill| fill.view()).collect()
    }

    pub(crate) fn count_offline_miss(&self) {
        self.metrics.offline_misses.inc();
    }

    pub(crate) fn count_sendfile_miss(&self) {
        self.metrics.sendfile_misses.inc();
    }

    pub(crate) fn render_metrics(&self, usage: &Usage, ready: bool, shared_store_errors: u64) -> String {
        let lines_dropped = self.log.as_ref().map_or(0, |log| log.sink.dropped());
        self.metrics.render(usage, ready, lines_dropped, shared_store_errors)
    }

    fn has_format(&self, format: LogFormat) -> bool {
        self.log.as_ref().is_some_and(|log| log.format == format)
    }

    fn emit(&self, event: &line::Event<'_>) {
        if let Some(log) = &self.log {
            log.event(event);
        }
    }
}
