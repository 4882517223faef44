//! One response body, and where its time went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::activity::Listed;
use super::line::{Event, Value};
use super::transfer_state::{Delivery, Request, Side, TransferState, TransferView, Wait, status_word};
use super::{ByteRange, LogFormat, Outcome, PROGRESS_INTERVAL, RequestInfo, Telemetry};

/// A line's last fields.
const DELIVERY_FIELDS: usize = 4;
/// One line comes early, so that `report` knows something of a pull that has just begun to drag.
const FIRST_PROGRESS: Duration = Duration::from_secs(5);

/// Logs `transfer-finished` when both the body and the socket have dropped it.
pub(crate) struct Transfer {
    telemetry: Arc<Telemetry>,
    request: Request,
    progress: Mutex<TransferState>,
}

impl Telemetry {
    /// `upstream_wait` is what the request spent waiting before it had headers.
    pub(crate) fn start_transfer(
        self: &Arc<Self>,
        info: Arc<RequestInfo>,
        outcome: Outcome,
        range: Option<ByteRange>,
        requested: Option<u64>,
        upstream_wait: Duration,
    ) -> Arc<Transfer> {
        Arc::new(Transfer {
            telemetry: Arc::clone(self),
            request: Request { info, outcome, range },
            progress: Mutex::new(TransferState { requested, upstream_wait, ..TransferState::default() }),
        })
    }
}

impl Transfer {
    /// Counts bytes that the socket took.
    pub(crate) fn add_sent(self: &Arc<Self>, bytes: u64) {
        self.telemetry.metrics.sent_bytes[self.request.outcome as usize].inc_by(bytes);
        let mut progress = self.progress.lock();
        progress.sent += bytes;
        if progress.requested != Some(progress.sent) {
            self.register(&mut progress);
        }
    }

    /// Notes why the cache cannot send the rest.
    pub(crate) fn note_cut(&self, cause: &dyn std::fmt::Display) {
        self.telemetry.note_failure(&self.request.info.path, &format!("the transfer was cut: {cause}"));
    }

    /// Starts the clock for `side`, unless one is running.
    pub(crate) fn wait_for(self: &Arc<Self>, side: Side) {
        let mut progress = self.progress.lock();
        if progress.waiting.is_none() {
            progress.waiting = Some(Wait { side, since: Instant::now() });
        }
        self.register(&mut progress);
    }

    pub(crate) fn is_written(&self) -> bool {
        self.progress.lock().is_written()
    }

    /// `queued` bytes are written and not yet acknowledged.
    pub(crate) fn note_delivery(&self, queued: u64, delivery: Delivery) {
        let mut progress = self.progress.lock();
        progress.acknowledged = Some(progress.sent.saturating_sub(queued));
        progress.delivery = Some(delivery);
    }

    pub(crate) fn stop_waiting(&self) {
        self.progress.lock().stop_waiting();
    }

    /// Records the length of a body that had no `Content-Length`, once it has ended without an error.
    pub(crate) fn ended_at(&self, length: u64) {
        self.progress.lock().requested = Some(length);
    }

    /// Shows the transfer on the status page. Most ranges are sent in one write, and never need this.
    fn register(self: &Arc<Self>, progress: &mut TransferState) {
        if !progress.registered {
            progress.registered = true;
            self.telemetry.activity.transfers.add(self);
        }
    }

    fn current_progress(&self) -> TransferState {
        let mut progress = *self.progress.lock();
        progress.stop_waiting();
        progress.duration = self.request.info.arrived.elapsed();
        progress
    }

    fn log(&self, name: &'static str, progress: &TransferState, status: Option<&'static str>) {
        let Request { info, outcome, range } = &self.request;
        let fields = [
            ("status", Value::Word(status.unwrap_or_default())),
            ("path", Value::Word(&info.path)),
            ("range", Value::Range(*range)),
            ("requested", Value::Count(progress.requested)),
            ("sent", Value::Count(Some(progress.sent))),
            ("duration", Value::Seconds(progress.duration)),
            ("cache", Value::Word(outcome.as_str())),
            ("upstream_wait", Value::Seconds(progress.upstream_wait)),
            ("client_wait", Value::Seconds(progress.client_wait)),
            ("id", Value::Id(info.id)),
            ("delivered", Value::Count(Some(progress.delivered()))),
            ("client_limit", Value::Word(progress.client_limit().into_str())),
            ("rtt", Value::Micros(progress.delivery.map(|tcp| tcp.rtt))),
            ("retransmits", Value::Count(progress.delivery.map(|tcp| tcp.retransmits))),
        ];
        let mut fields = &fields[..];
        if status.is_none() {
            fields = &fields[1..];
        }
        // Scripts match the whole of a usual `text` line, so it has the delivery only where that can explain something.
        if self.telemetry.has_format(LogFormat::Text) && !progress.was_troubled() {
            fields = &fields[..fields.len() - DELIVERY_FIELDS];
        }
        self.telemetry.emit(&Event { name, client: &info.client.0, method: info.method.as_str(), fields });
    }
}

impl Listed<TransferView> for Transfer {
    fn view(&self) -> TransferView {
        let waiting = self.progress.lock().waiting;
        let silent_for = match waiting {
            Some(Wait { side: Side::Upstream, since }) => since.elapsed().as_secs_f64(),
            _ => 0.0,
        };
        TransferView { silent_for, ..self.request.view(&self.current_progress(), "running") }
    }

    fn log_progress_if_due(&self) {
        let progress = self.current_progress();
        let early_lines = u64::from(progress.duration >= FIRST_PROGRESS);
        let lines_due = early_lines + progress.duration.as_secs() / PROGRESS_INTERVAL.as_secs();
        if lines_due > progress.lines_logged {
            self.progress.lock().lines_logged = lines_due;
            self.log("transfer-progress", &progress, None);
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let progress = self.current_progress();
        let TransferState { duration, upstream_wait, client_wait, .. } = progress;
        self.telemetry.metrics.count_transfer(progress.is_complete(), duration, upstream_wait, client_wait);
        // The previous server knew only what it had written.
        let status = if self.telemetry.has_format(LogFormat::Legacy) {
            status_word(progress.is_written())
        } else {
            progress.final_status()
        };
        self.log("transfer-finished", &progress, Some(status));
        if progress.registered {
            self.telemetry.activity.transfers.remove(self);
        }
        self.telemetry.activity.add_recent(self.request.clone(), progress);
    }
}
