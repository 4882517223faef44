//! How a store that the cache can do without, such as the bucket, has been answering.

use parking_lot::Mutex;
use serde::Serialize;

use crate::model::text;

#[derive(Default)]
pub(crate) struct Health(Mutex<HealthView>);

#[derive(Clone, Default, Serialize)]
pub(crate) struct HealthView {
    pub(crate) errors: u64,
    /// Whether the latest request failed.
    pub(crate) failing: bool,
    pub(crate) last_error: Option<String>,
    /// RFC 3339.
    pub(crate) last_error_time: Option<String>,
}

impl Health {
    pub(crate) fn note_success(&self) {
        self.0.lock().failing = false;
    }

    pub(crate) fn note_failure(&self, cause: &str) {
        let mut health = self.0.lock();
        health.errors += 1;
        health.failing = true;
        health.last_error = Some(text::one_line(cause, 400));
        health.last_error_time = Some(format!("{:.0}", jiff::Timestamp::now()));
    }

    pub(crate) fn view(&self) -> HealthView {
        self.0.lock().clone()
    }
}
