//! Requests that have no answer yet, and what has failed lately.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::{Awaited, Failure, Listed, WaitingView};
use super::{LogFormat, RequestInfo, Telemetry};
use crate::model::{Key, text};

const MOST_FAILURES: usize = 50;

/// A request is listed as waiting until this is dropped.
pub(crate) struct Waiting {
    telemetry: Arc<Telemetry>,
    info: Arc<RequestInfo>,
    key: Option<Key>,
}

impl Telemetry {
    pub(crate) fn start_waiting(self: &Arc<Self>, info: Arc<RequestInfo>, key: Option<Key>) -> Arc<Waiting> {
        let waiting = Arc::new(Waiting { telemetry: Arc::clone(self), info, key });
        self.activity.waiting.add(&waiting);
        waiting
    }

    /// Logs a request whose client left before the headers, with nginx's status for that. `awaited` is what was still
    /// being fetched for it, if anything.
    pub(crate) fn log_unanswered(&self, info: &RequestInfo, awaited: Option<&Key>) {
        let waited = info.arrived.elapsed();
        if let Some(log) = &self.log
            && log.format != LogFormat::Legacy
        {
            let upstream_wait = if awaited.is_some() { waited } else { Duration::ZERO };
            log.request(info, 499, "NONE", waited, Some(upstream_wait));
        }
        let mut cause = format!("the client left after {:.1}s, before there was an answer", waited.as_secs_f64());
        let fill = awaited.and_then(|key| self.fills().into_iter().find(|fill| fill.path == *key));
        if let Some(failure) = fill.and_then(|fill| fill.last_failure) {
            cause = format!("{cause}; its download was being retried: {failure}");
        }
        self.note_failure(&info.path, &cause);
    }

    pub(crate) fn note_failure(&self, path: &str, cause: &str) {
        self.add_failure(path, cause, false);
    }

    /// For a path that names nothing, such as a mistyped one.
    pub(crate) fn note_stray_request(&self, path: &str, cause: &str) {
        self.add_failure(path, cause, true);
    }

    /// Keeps only the latest for each path, so that one client's retries push out nothing. Nor does a scanner.
    fn add_failure(&self, path: &str, cause: &str, is_stray: bool) {
        let failure = Failure {
            time: format!("{:.0}", jiff::Timestamp::now()),
            path: path.to_owned(),
            cause: text::one_line(cause, 400),
            noted: Instant::now(),
            is_stray,
        };
        let mut failures = self.activity.failures.lock();
        failures.retain(|earlier| earlier.path != path);
        if failures.len() == MOST_FAILURES {
            let oldest_stray = failures.iter().rposition(|earlier| earlier.is_stray);
            failures.remove(oldest_stray.unwrap_or(MOST_FAILURES - 1));
        }
        failures.push_front(failure);
    }
}

impl Listed<WaitingView> for Waiting {
    fn view(&self) -> WaitingView {
        let RequestInfo { client, path, id, arrived, .. } = &*self.info;
        let duration = arrived.elapsed().as_secs_f64();
        WaitingView {
            id: id.to_string(),
            client: client.0.to_string(),
            path: path.to_string(),
            duration,
            waiting_for: Awaited::Upstream,
            key: self.key.clone(),
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.telemetry.activity.waiting.remove(self);
    }
}
