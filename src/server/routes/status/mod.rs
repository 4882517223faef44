//! What the cache holds and is doing, as a page and as JSON.
//!
//! Anyone who can reach the port may ask, and probes do so all day. So the status is gathered for one request at a
//! time, and responses in flight are limited: neither many clients nor one that stops reading can slow transfers much.

mod filter;
pub(super) mod json;
mod name;
pub(super) mod page;
mod rows;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Mutex;

use crate::admin::Extensions;
use crate::cache::{Cache, CacheError};
use crate::model::Key;
use crate::server::error::HttpError;
use crate::server::state::Server;
use crate::store::{Misses, Root};
use crate::telemetry::{Awaited, Failure, FillView, HealthView, Snapshot, TransferView, Usage, WaitingView};
use crate::upstream::PeerView;
use filter::Filter;

/// How old the times of last use can be, which change with no revision of the store.
const INVENTORY_LIFETIME: Duration = Duration::from_secs(5);

/// Its lock also lets only one request at a time gather the status.
static INVENTORY: Mutex<Option<Inventory>> = Mutex::const_new(None);

/// The list of stored objects. It is kept between requests, because listing the store blocks every change to it.
struct Inventory {
    /// Newest first.
    roots: Arc<[Root]>,
    extensions: Arc<Extensions>,
    revision: u64,
    taken: Instant,
}

impl Inventory {
    fn current(kept: &mut Option<Self>, cache: &Cache, usage: &Usage) -> (Arc<[Root]>, Arc<Extensions>) {
        let revision = cache.store().revision();
        // While the disk hangs, the last list stands.
        if kept.as_ref().is_none_or(|kept| kept.revision != revision || kept.taken.elapsed() > INVENTORY_LIFETIME)
            && let Some(mut roots) = cache.store().roots_within(Duration::from_secs(1))
        {
            roots.retain(|root| cache.settings().allows(&root.entry.name));
            roots.sort_by_cached_key(|root| Reverse(root.entry.stored_at()));
            let known = kept.take().map(|kept| kept.extensions).unwrap_or_default();
            let extensions =
                if usage.disk_stalled_seconds > 0 { known } else { known.renewed(cache.store(), &roots).into() };
            *kept = Some(Self { extensions, roots: roots.into(), revision, taken: Instant::now() });
        }
        kept.as_ref().map(|kept| (Arc::clone(&kept.roots), Arc::clone(&kept.extensions))).unwrap_or_default()
    }
}

#[derive(Serialize)]
struct Status {
    version: &'static str,
    ready: bool,
    waiting_for: Vec<String>,
    /// How many connections a drain still waits for. `None` unless the server is stopping.
    draining: Option<usize>,
    offline: bool,
    store: Usage,
    /// `None` without a bucket.
    shared_store: Option<HealthView>,
    /// As of the last miss.
    peers: Vec<PeerView>,
    fills: Vec<FillView>,
    transfers: Vec<TransferView>,
    recent: Vec<TransferView>,
    waiting: Vec<WaitingView>,
    failures: Vec<Failure>,
    missed: Vec<Key>,
    missed_without_name: Vec<String>,
    #[serde(skip)]
    extensions: Arc<Extensions>,
    #[serde(skip)]
    data_dir: String,
    no_room_for_views: Vec<Key>,
    /// Not filtered, because all requests share it.
    #[serde(skip)]
    roots: Arc<[Root]>,
}

impl Status {
    /// Blocks, but not for long.
    fn gather(server: &Server, inventory: &mut Option<Inventory>, filter: &mut Filter) -> Self {
        let cache = &server.cache;
        let waiting_for = server.not_ready_reasons();
        let store = cache.store().usage();
        let (roots, extensions) = Inventory::current(inventory, cache, &store);
        filter.look_up(cache.store(), &roots);
        let Snapshot { mut fills, mut transfers, mut recent, mut waiting, mut failures } = cache.telemetry().snapshot();
        waiting.retain(|request| {
            filter.matches_request(&request.path, &[&request.client, &request.id])
                || request.key.as_ref().is_some_and(|key| filter.matches(key))
        });
        for request in &mut waiting {
            request.waiting_for = request.key.as_ref().map_or(Awaited::Upstream, |key| awaited(key, cache, &fills));
        }
        failures.retain(|failure| filter.matches_request(&failure.path, &[&failure.cause]));
        fills.retain(|fill| filter.matches(&fill.path));
        for list in [&mut transfers, &mut recent] {
            list.retain(|transfer| filter.matches_request(&transfer.path, &[&transfer.client, &transfer.id]));
        }
        let Misses { names: mut missed, nameless: mut missed_without_name } = cache.store().misses();
        missed.retain(|key| filter.matches(key));
        missed_without_name.retain(|description| filter.matches_text(description));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            ready: waiting_for.is_empty(),
            waiting_for,
            draining: server.draining.borrow().then(|| server.connections.len()),
            offline: cache.upstreams().is_offline(),
            store,
            peers: cache.upstreams().peers().map(|peers| peers.views()).unwrap_or_default(),
            shared_store: cache.upstreams().shared().map(|shared| shared.health()),
            fills,
            transfers,
            recent,
            waiting,
            failures,
            extensions,
            data_dir: std::path::absolute(cache.store().directory()).unwrap_or_default().display().to_string(),
            missed,
            missed_without_name,
            no_room_for_views: cache.disks_without_views().into_iter().filter(|key| filter.matches(key)).collect(),
            roots,
        }
    }
}

/// What a request for `key` that has no headers yet is waiting for.
fn awaited(key: &Key, cache: &Cache, fills: &[FillView]) -> Awaited {
    let source = cache.source_of(key.clone());
    match fills.iter().find(|fill| fill.path == source) {
        Some(fill) if fill.last_failure.is_some() => Awaited::Retry,
        Some(fill) if fill.received > 0 => Awaited::Download,
        Some(_) if source.is_built_on_request() => Awaited::Build,
        Some(_) => Awaited::Upstream,
        None if cache.store().get(&source).is_none() => Awaited::Turn,
        None if source.is_disk() => Awaited::View,
        None => Awaited::Disk,
    }
}

/// Waits for earlier requests, then gathers the status and runs `present` on it, off the runtime's threads.
async fn with_status<T: Send + 'static>(
    server: &Arc<Server>,
    mut filter: Filter,
    present: impl FnOnce(Status, Filter) -> T + Send + 'static,
) -> Result<T, HttpError> {
    // The thread holds the lock until it is done, even if the client leaves.
    let mut inventory = INVENTORY.lock().await;
    let server = Arc::clone(server);
    // Not one from the pool, which may all be waiting for the disk.
    let (sender, result) = tokio::sync::oneshot::channel();
    let work = move || {
        let status = Status::gather(&server, &mut inventory, &mut filter);
        let _ = sender.send(present(status, filter));
    };
    let _ = std::thread::Builder::new().name("status".to_owned()).spawn(work);
    Ok(result.await.map_err(|_| CacheError::Abandoned)?)
}
