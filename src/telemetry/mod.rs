//! One stream of events, written as log lines, counted as metrics and shown on the status page.

mod activity;
mod bottleneck;
mod fill;
mod fill_view;
mod health;
mod line;
mod metrics;
mod request;
mod sink;
mod transfer;
mod transfer_state;
mod trouble;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use activity::{Awaited, Failure, Snapshot, WaitingView};
pub(crate) use bottleneck::{Bottleneck, ClientLimit};
pub(crate) use fill::{Fill, Traffic};
pub(crate) use fill_view::{FillResult, FillView, RetryReason};
pub(crate) use health::{Health, HealthView};
pub(crate) use line::{LogFormat, loggable_path};
pub(crate) use metrics::Usage;
pub(crate) use request::{ByteRange, Client, Outcome, RequestId, RequestInfo};
pub(crate) use sink::Sink;
pub(crate) use transfer::Transfer;
pub(crate) use transfer_state::{Delivery, Side, TransferView};

/// How often a running transfer or fill logs its progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

pub(crate) struct Telemetry {
    log: Option<line::Log>,
    metrics: metrics::Metrics,
    activity: activity::Activity,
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
        self.activity.transfers.log_progress_if_due();
        self.activity.fills.log_progress_if_due();
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.activity.snapshot()
    }

    pub(crate) fn fills(&self) -> Vec<FillView> {
        self.activity.fills.views()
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
