//! One fetch from upstream, as the log and the status page know it.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::activity::Listed;
use super::fill_view::{FillCounts, FillResult, FillView, RetryReason};
use super::line::{Event, Value};
use super::{Client, PROGRESS_INTERVAL, RequestId, Telemetry};
use crate::model::Key;

/// Where a fill's bytes came from.
#[derive(Clone, Copy)]
pub(crate) enum Traffic {
    /// Over the network, by the attempt at the front.
    Lead,
    /// Over the network, by a range further on or by a second attempt.
    Beside,
    /// Over the network, from a peer.
    Peer,
    /// The part of those three that had come before.
    Refetched,
    /// From the disk, where an earlier fill left them.
    Kept,
}

pub(crate) struct Fill {
    telemetry: Arc<Telemetry>,
    key: Key,
    client: Option<Client>,
    id: RequestId,
    started: Instant,
    progress: Mutex<FillState>,
}

#[derive(Clone, Default)]
struct FillState {
    last_failure: Option<String>,
    last_byte: Option<Instant>,
    received: u64,
    size: Option<u64>,
    retries: u32,
    counts: FillCounts,
    lines_logged: u64,
    finished: bool,
}

impl Telemetry {
    /// `client` and `id` are those of the request that caused it. A seed has no client.
    pub(crate) fn start_fill(self: &Arc<Self>, key: &Key, client: Option<Client>, id: RequestId) -> Arc<Fill> {
        let telemetry = Arc::clone(self);
        let key = key.clone();
        let started = Instant::now();
        let fill = Arc::new(Fill { telemetry, key, client, id, started, progress: Mutex::default() });
        self.metrics.fills_in_flight.inc();
        self.activity.fills.add(&fill);
        fill.log("fill-started", &[]);
        fill
    }
}

impl Fill {
    pub(crate) fn count(&self, traffic: Traffic, bytes: u64) {
        let metrics = &self.telemetry.metrics;
        let mut progress = self.progress.lock();
        if matches!(traffic, Traffic::Lead | Traffic::Beside | Traffic::Peer) {
            progress.counts.arrived += bytes;
            progress.last_byte = Some(Instant::now());
        }
        let counts = &mut progress.counts;
        if matches!(traffic, Traffic::Lead | Traffic::Beside) {
            metrics.upstream_bytes.inc_by(bytes);
        }
        let (own, total) = match traffic {
            Traffic::Lead => return,
            Traffic::Beside => (&mut counts.beside, &metrics.beside_bytes),
            Traffic::Peer => (&mut counts.peer, &metrics.peer_bytes),
            Traffic::Refetched => (&mut counts.refetched, &metrics.refetched_bytes),
            Traffic::Kept => (&mut counts.kept, &metrics.kept_bytes),
        };
        *own += bytes;
        total.inc_by(bytes);
    }

    pub(crate) fn set_connections(&self, open: usize) {
        self.progress.lock().counts.connections = open;
    }

    pub(crate) fn advance(&self, received: u64, size: Option<u64>) {
        let mut progress = self.progress.lock();
        progress.received = received;
        progress.size = size;
        progress.last_byte = Some(Instant::now());
    }

    pub(crate) fn has_received(&self) -> bool {
        self.progress.lock().received > 0
    }

    pub(crate) fn recovered(&self) {
        self.progress.lock().last_failure = None;
    }

    /// `offset` is where the attempt broke, and `kept` how much the next one builds on.
    pub(crate) fn retry(&self, reason: RetryReason, offset: u64, kept: u64, detail: &str) {
        if reason == RetryReason::Rebuilt {
            self.progress.lock().counts.kept = 0;
            self.count(Traffic::Refetched, offset);
        }
        self.progress.lock().retries += 1;
        self.progress.lock().last_failure = Some(detail.to_owned());
        self.telemetry.metrics.retries[reason as usize].inc();
        self.telemetry.note_failure(&self.key.to_string(), &format!("an attempt failed, and was retried: {detail}"));
        let offset = Value::Count(Some(offset));
        let kept = Value::Count(Some(kept));
        let detail = Value::Sentence(detail);
        let reason = Value::Word(reason.into());
        self.log("fill-retry", &[("reason", reason), ("offset", offset), ("kept", kept), ("detail", detail)]);
    }

    /// Logs and counts the end of the fill. Later calls do nothing.
    pub(crate) fn finish(&self, result: FillResult, cause: Option<&str>) {
        let mut progress = self.progress.lock();
        if std::mem::replace(&mut progress.finished, true) {
            return;
        }
        let received = progress.received;
        let FillCounts { kept, refetched, beside, peer, .. } = progress.counts;
        drop(progress);
        self.telemetry.activity.fills.remove(self);
        self.telemetry.metrics.fills_in_flight.dec();
        self.telemetry.metrics.fills[result as usize].inc();
        let mut fields = vec![
            ("result", Value::Word(result.into())),
            ("received", Value::Count(Some(received))),
            ("duration", Value::Seconds(self.started.elapsed())),
        ];
        fields.extend(cause.map(|cause| ("detail", Value::Sentence(cause))));
        let counts = [("kept", kept), ("refetched", refetched), ("beside", beside), ("peer", peer)];
        fields.extend(
            counts.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| (name, Value::Count(Some(bytes)))),
        );
        self.log("fill-finished", &fields);
    }

    fn log(&self, name: &'static str, fields: &[(&'static str, Value<'_>)]) {
        let path = self.key.to_string();
        let fields = [&[("path", Value::Word(&path))], fields, &[("id", Value::Id(self.id))]].concat();
        let client = self.client.as_ref().map_or("-", |client| &client.0);
        self.telemetry.emit(&Event { name, client, method: "GET", fields: &fields });
    }
}

impl Listed<FillView> for Fill {
    fn view(&self) -> FillView {
        let FillState { received, size, retries, last_failure, last_byte, counts, .. } = self.progress.lock().clone();
        let duration = self.started.elapsed().as_secs_f64();
        let silent_for = last_byte.unwrap_or(self.started).elapsed().as_secs_f64();
        FillView { counts, path: self.key.clone(), received, size, retries, last_failure, duration, silent_for }
    }

    fn log_progress_if_due(&self) {
        let duration = self.started.elapsed();
        let due = duration.as_secs() / PROGRESS_INTERVAL.as_secs();
        let mut progress = self.progress.lock();
        if due > std::mem::replace(&mut progress.lines_logged, due) {
            let received = Value::Count(Some(progress.received));
            let size = Value::Count(progress.size);
            let duration = Value::Seconds(duration);
            self.log("fill-progress", &[("received", received), ("size", size), ("duration", duration)]);
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        self.finish(FillResult::Failed, Some("it was abandoned"));
    }
}
