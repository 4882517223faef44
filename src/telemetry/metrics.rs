//! The Prometheus metrics. No label takes a value that a client chose.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use http::Method;
use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::{FillResult, Outcome, RetryReason};

const PREFIX: &str = "talos_image_cache";
/// From a hit in the page cache to the factory's longest build.
const SECONDS: [f64; 15] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 180.0, 600.0, 1500.0];

/// The store's totals, read at each scrape.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(crate) struct Usage {
    pub(crate) bytes: u64,
    pub(crate) pinned_bytes: u64,
    pub(crate) partial_bytes: u64,
    pub(crate) limit_bytes: u64,
    pub(crate) objects: u64,
    pub(crate) evictions: u64,
    pub(crate) damaged: u64,
    /// Zero unless a write has been running for some seconds.
    pub(crate) disk_stalled_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, EncodeLabelSet)]
struct RequestLabels {
    route: &'static str,
    method: &'static str,
    status: u16,
    cache: &'static str,
}

/// Every request hashes one. There are few series, and the status and these lengths tell most of them apart.
impl Hash for RequestLabels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(usize::from(self.status) << 16 | self.route.len() << 8 | self.cache.len());
    }
}

pub(super) struct Metrics {
    registry: Registry,
    requests: Family<RequestLabels, Counter>,
    first_byte: Histogram,
    interrupted_transfers: Counter,
    complete_transfers: Counter,
    transfer_duration: Histogram,
    upstream_wait: Counter<f64, AtomicU64>,
    client_wait: Counter<f64, AtomicU64>,
    pub(super) sent_bytes: [Counter; 5],
    pub(super) fills: [Counter; 4],
    pub(super) fills_in_flight: Gauge,
    pub(super) upstream_bytes: Counter,
    pub(super) beside_bytes: Counter,
    pub(super) peer_bytes: Counter,
    pub(super) refetched_bytes: Counter,
    pub(super) kept_bytes: Counter,
    pub(super) retries: [Counter; 6],
    pub(super) offline_misses: Counter,
    pub(super) sendfile_misses: Counter,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let r = &mut registry;
        let build: Family<[(&str, &str); 1], Gauge> = plain(r, "build_info", "The release that is running");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let sent_labels = Outcome::ALL.map(Outcome::as_str);
        let retry_labels = RetryReason::ALL.map(<&str>::from);
        let requests = plain(r, "requests", "Requests answered");
        let first_byte = add(r, "first_byte_seconds", "Time from a request to its headers", Histogram::new(SECONDS));
        let [interrupted_transfers, complete_transfers] =
            labelled(r, "transfers", "Bodies that ended", "status", ["interrupted", "complete"]);
        Self {
            requests,
            first_byte,
            interrupted_transfers,
            complete_transfers,
            transfer_duration: add(r, "transfer_duration_seconds", "Time to a body's end", Histogram::new(SECONDS)),
            upstream_wait: plain(r, "upstream_wait_seconds", "Time that transfers waited for upstream"),
            client_wait: plain(r, "client_wait_seconds", "Time that transfers waited for their clients"),
            sent_bytes: labelled(r, "sent_bytes", "Body bytes that sockets took", "cache", sent_labels),
            fills: labelled(r, "fills", "Fills that ended", "result", FillResult::ALL.map(<&str>::from)),
            fills_in_flight: plain(r, "fills_in_flight", "Fills running"),
            upstream_bytes: plain(r, "upstream_bytes", "Body bytes received, rereads included"),
            retries: labelled(r, "upstream_retries", "Attempts that had to be repeated", "reason", retry_labels),
            beside_bytes: plain(
                r,
                "upstream_beside_bytes",
                "Body bytes received by parallel ranges and second attempts",
            ),
            peer_bytes: plain(r, "peer_bytes", "Body bytes received from peers, which are not upstream's"),
            refetched_bytes: plain(r, "upstream_refetched_bytes", "Body bytes that had been received before"),
            kept_bytes: plain(r, "fill_kept_bytes", "Bytes that fills found on disk from an earlier fill"),
            offline_misses: plain(r, "offline_misses", "Requests for what an offline cache lacks"),
            sendfile_misses: plain(r, "sendfile_misses", "Writes that were meant for sendfile and could not use it"),
            registry,
        }
    }

    pub(super) fn count_request(
        &self,
        route: &'static str,
        method: &Method,
        status: u16,
        cache: &'static str,
        first_byte: Duration,
    ) {
        let method = ["GET", "HEAD", "POST"].into_iter().find(|known| method == known).unwrap_or("other");
        self.requests.get_or_create(&RequestLabels { route, method, status, cache }).inc();
        self.first_byte.observe(first_byte.as_secs_f64());
    }

    pub(super) fn count_transfer(&self, complete: bool, duration: Duration, upstream: Duration, client: Duration) {
        let transfers = if complete { &self.complete_transfers } else { &self.interrupted_transfers };
        transfers.inc();
        self.transfer_duration.observe(duration.as_secs_f64());
        for (counter, wait) in [(&self.upstream_wait, upstream), (&self.client_wait, client)] {
            if !wait.is_zero() {
                counter.inc_by(wait.as_secs_f64());
            }
        }
    }

    pub(super) fn render(&self, usage: &Usage, ready: bool, lines_dropped: u64, shared_store_errors: u64) -> String {
        let mut scraped = Registry::with_prefix(PREFIX);
        for (name, help, value) in [
            ("store_bytes", "Bytes stored or reserved", usage.bytes),
            ("store_pinned_bytes", "Bytes that eviction cannot free", usage.pinned_bytes),
            ("store_partial_bytes", "Bytes kept of fills that are not running", usage.partial_bytes),
            ("store_limit_bytes", "The quota", usage.limit_bytes),
            ("store_objects", "Names stored, without views", usage.objects),
            ("store_disk_stalled_seconds", "How long the oldest slow write has run", usage.disk_stalled_seconds),
            ("memory_limit_bytes", "The limit that the memory budget follows", crate::memory::limit()),
            ("memory_leased_bytes", "Memory that connections and work have drawn", crate::memory::leased()),
            ("ready", "Whether /readyz answers 200", ready.into()),
        ] {
            scraped.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
        }
        for (name, help, total) in [
            ("evictions", "Objects evicted to make room", usage.evictions),
            ("damaged", "Blobs found damaged or missing", usage.damaged),
            ("log_lines_dropped", "Log lines that stdout did not take", lines_dropped),
            ("shared_store_errors", "Requests to the bucket that failed", shared_store_errors),
        ] {
            scraped.register(name, help, ConstCounter::new(total));
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.registry);
        let _ = prometheus_text::encode(&mut text, &scraped);
        text
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn plain<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add(registry, name, help, M::default())
}

/// Every series exists from the start, so that its first increase shows in a rate.
fn labelled<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: [&'static str; N],
) -> [Counter; N] {
    let family: Family<[(&str, &str); 1], Counter> = plain(registry, name, help);
    values.map(|value| family.get_or_create(&[(label, value)]).clone())
}
