//! Requests that have no answer yet, and what has failed lately.

use std::sync::Arc;
use std::time::Duration;

use super::activity::{Failure, Listed, WaitingView};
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

    /// Logs a request whose client left before the headers, with nginx's status for that.
    pub(crate) fn log_unanswered(&self, info: &RequestInfo, waited_for_upstream: bool) {
        let waited = info.arrived.elapsed();
        if let Some(log) = &self.log
            && log.format != LogFormat::Legacy
        {
            let upstream_wait = if waited_for_upstream { waited } else { Duration::ZERO };
            log.request(info, 499, "NONE", waited, Some(upstream_wait));
        }
        // What it was waiting for is the better cause, if that has failed too.
        if self.activity.failures.lock().iter().all(|earlier| earlier.path != *info.path) {
            self.note_failure(
                &info.path,
                &format!("the client left after {:.1}s, before there was an answer", waited.as_secs_f64()),
            );
        }
    }

    /// Keeps only the latest for each path, so that one client's retries push out nothing.
    pub(crate) fn note_failure(&self, path: &str, cause: &str) {
        let failure = Failure {
            time: format!("{:.0}", jiff::Timestamp::now()),
            path: path.to_owned(),
            cause: text::one_line(cause, 400),
        };
        let mut failures = self.activity.failures.lock();
        failures.retain(|earlier| earlier.path != path);
        failures.truncate(MOST_FAILURES - 1);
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
            waiting_for: "upstream",
            key: self.key.clone(),
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.telemetry.activity.waiting.remove(self);
    }
}
