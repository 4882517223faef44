//! One response body, and where its time went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use super::line::{Event, Value};
use super::{Bottleneck, ClientLimit, LogFormat, Outcome, PROGRESS_INTERVAL, RequestInfo, Telemetry};

/// A line's last fields.
const DELIVERY_FIELDS: usize = 4;
/// One line comes early, so that `report` knows something of a pull that has just begun to drag.
const FIRST_PROGRESS: Duration = Duration::from_secs(5);

/// Part of an object, as `Content-Range` states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ByteRange {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) size: u64,
}

impl ByteRange {
    /// Appends `FIRST-LAST/SIZE`.
    pub(crate) fn push_to(self, text: &mut String) {
        for (before, number) in [("", self.first), ("-", self.last), ("/", self.size)] {
            text.extend([before, itoa::Buffer::new().format(number)]);
        }
    }
}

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

/// Logs `transfer-finished` when both the body and the socket have dropped it.
pub(crate) struct Transfer {
    telemetry: Arc<Telemetry>,
    request: Request,
    progress: Mutex<Progress>,
}

#[derive(Clone)]
pub(super) struct Request {
    info: Arc<RequestInfo>,
    outcome: Outcome,
    range: Option<ByteRange>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    requested: Option<u64>,
    sent: u64,
    /// With the bytes that were acknowledged by then.
    delivery: Option<(u64, Delivery)>,
    duration: Duration,
    upstream_wait: Duration,
    client_wait: Duration,
    waiting: Option<(Side, Instant)>,
    lines_logged: u64,
    registered: bool,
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
            progress: Mutex::new(Progress { requested, upstream_wait, ..Progress::default() }),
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

    /// Starts the clock for `side`, unless one is running.
    pub(crate) fn wait_for(self: &Arc<Self>, side: Side) {
        let mut progress = self.progress.lock();
        progress.waiting.get_or_insert_with(|| (side, Instant::now()));
        self.register(&mut progress);
    }

    pub(crate) fn is_written(&self) -> bool {
        self.progress.lock().is_written()
    }

    /// `queued` bytes are written and not yet acknowledged.
    pub(crate) fn note_delivery(&self, queued: u64, delivery: Delivery) {
        let mut progress = self.progress.lock();
        progress.delivery = Some((progress.sent.saturating_sub(queued), delivery));
    }

    pub(crate) fn stop_waiting(&self) {
        self.progress.lock().stop_waiting();
    }

    /// Records the length of a body that had no `Content-Length`, once it has ended without an error.
    pub(crate) fn ended_at(&self, length: u64) {
        self.progress.lock().requested = Some(length);
    }

    /// Shows the transfer on the status page. Most ranges are sent in one write, and never need this.
    fn register(self: &Arc<Self>, progress: &mut Progress) {
        if !std::mem::replace(&mut progress.registered, true) {
            self.telemetry.activity.transfers.add(self);
        }
    }

    fn current_progress(&self) -> Progress {
        let mut progress = *self.progress.lock();
        progress.stop_waiting();
        progress.duration = self.request.info.arrived.elapsed();
        progress
    }

    pub(super) fn view(&self) -> TransferView {
        let waiting = self.progress.lock().waiting.filter(|(side, _)| *side == Side::Upstream);
        let silent_for = waiting.map_or(0.0, |(_, since)| since.elapsed().as_secs_f64());
        TransferView { silent_for, ..self.request.view(&self.current_progress(), "running") }
    }

    pub(super) fn log_progress_if_due(&self) {
        let progress = self.current_progress();
        let due =
            progress.duration.as_secs() / PROGRESS_INTERVAL.as_secs() + u64::from(progress.duration >= FIRST_PROGRESS);
        if due > progress.lines_logged {
            self.progress.lock().lines_logged = due;
            self.log("transfer-progress", &progress, None);
        }
    }

    fn log(&self, name: &'static str, progress: &Progress, status: Option<&'static str>) {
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
            ("rtt", Value::Micros(progress.delivery.map(|(_, tcp)| tcp.rtt))),
            ("retransmits", Value::Count(progress.delivery.map(|(_, tcp)| tcp.retransmits))),
        ];
        // Scripts match the whole of a usual `text` line, so it has the delivery only where that can explain something.
        let is_brief = self.telemetry.has_format(LogFormat::Text) && !progress.was_troubled();
        let fields = &fields[usize::from(status.is_none())..fields.len() - if is_brief { DELIVERY_FIELDS } else { 0 }];
        self.telemetry.emit(&Event { name, client: &info.client.0, method: info.method.as_str(), fields });
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let progress = self.current_progress();
        let Progress { duration, upstream_wait, client_wait, .. } = progress;
        self.telemetry.metrics.count_transfer(progress.is_complete(), duration, upstream_wait, client_wait);
        // The previous server knew only what it had written.
        let status = if self.telemetry.has_format(LogFormat::Legacy) {
            status_word(progress.is_written())
        } else {
            progress.final_status()
        };
        self.log("transfer-finished", &progress, Some(status));
        self.telemetry.activity.finish_transfer(progress.registered.then_some(self), self.request.clone(), progress);
    }
}

impl Progress {
    fn stop_waiting(&mut self) {
        match self.waiting.take() {
            Some((Side::Upstream, since)) => self.upstream_wait += since.elapsed(),
            Some((Side::Client, since)) => self.client_wait += since.elapsed(),
            None => {}
        }
    }

    fn delivered(&self) -> u64 {
        self.delivery.map_or(self.sent, |(delivered, _)| delivered)
    }

    fn client_limit(&self) -> ClientLimit {
        /// TCP counts these times in ticks of up to 10 ms.
        const SHORTEST: Duration = Duration::from_millis(50);
        match self.delivery {
            Some((_, tcp)) if tcp.busy_micros > 0 && self.client_wait >= SHORTEST.max(self.duration / 4) => {
                if tcp.window_limited_micros > tcp.busy_micros / 2 { ClientLimit::Reader } else { ClientLimit::Link }
            }
            _ => ClientLimit::Unknown,
        }
    }

    fn was_troubled(&self) -> bool {
        self.delivered() < self.sent
            || self.client_wait >= Duration::from_millis(250)
            || self.duration >= Duration::from_secs(2)
    }

    fn is_written(&self) -> bool {
        self.requested == Some(self.sent)
    }

    fn is_complete(&self) -> bool {
        self.is_written() && self.delivery.is_none_or(|(_, tcp)| !tcp.is_cut)
    }

    pub(super) fn final_status(&self) -> &'static str {
        status_word(self.is_complete())
    }
}

fn status_word(is_complete: bool) -> &'static str {
    if is_complete { "complete" } else { "interrupted" }
}

impl Request {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.info.path == other.info.path && self.info.client == other.info.client
    }
    pub(super) fn view(&self, progress: &Progress, status: &'static str) -> TransferView {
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
            rtt: progress.delivery.map(|(_, tcp)| tcp.rtt.as_secs_f64()),
            retransmits: progress.delivery.map(|(_, tcp)| tcp.retransmits),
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
