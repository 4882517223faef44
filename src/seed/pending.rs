//! What a server's readiness still waits for.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use super::spec::SeedSpec;
use crate::telemetry::Telemetry;

/// Probes ask every few seconds, so the answer must not grow with the list.
const MOST_DESCRIBED: usize = 100;

/// The seeds that have yet to be stored once, by their place in the list.
pub(crate) struct PendingSeeds(Mutex<BTreeMap<usize, Pending>>);

struct Pending {
    spec: String,
    last_failure: Option<String>,
}

impl PendingSeeds {
    pub(super) fn new(specs: &[SeedSpec]) -> Self {
        let pending = specs.iter().map(|spec| Pending { spec: spec.to_string(), last_failure: None });
        Self(Mutex::new(pending.enumerate().collect()))
    }

    pub(super) fn note_stored(&self, number: usize) {
        self.0.lock().remove(&number);
    }

    pub(super) fn note_failure(&self, number: usize, cause: String) {
        if let Some(pending) = self.0.lock().get_mut(&number) {
            pending.last_failure = Some(cause);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// A line for each of the first few, and one that counts the rest.
    pub(crate) fn describe(&self, telemetry: &Telemetry) -> Vec<String> {
        if self.is_empty() {
            return Vec::new();
        }
        // A fill retries for minutes before it reports a failure.
        let fills = telemetry.fills().into_iter();
        let retrying: HashMap<String, String> =
            fills.filter_map(|fill| fill.last_failure.map(|cause| (fill.path.to_string(), cause))).collect();
        let describe = |Pending { spec, last_failure }: &Pending| match retrying.get(spec).or(last_failure.as_ref()) {
            Some(cause) => format!("missing {spec}: {cause}"),
            None => format!("missing {spec}"),
        };
        let pending = self.0.lock();
        let mut lines: Vec<String> = pending.values().take(MOST_DESCRIBED).map(describe).collect();
        if pending.len() > MOST_DESCRIBED {
            lines.push(format!("and {} more seeds", pending.len() - MOST_DESCRIBED));
        }
        lines
    }
}
