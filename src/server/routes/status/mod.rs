//! What the cache holds and is doing, as a page and as JSON.
//!
//! Anyone who can reach the port may ask, and probes do so all day. So the work is done for one request at a time, and
//! the answers on their way out are counted: neither a crowd nor a client that stops reading takes much from transfers.

mod filter;
mod json;
mod page;
mod rows;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{self, HeaderValue};
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};

pub(super) use json::get as json;
pub(super) use page::get as page;

use super::Reply;
use crate::cache::{Cache, blocking};
use crate::model::Key;
use crate::server::Server;
use crate::server::error::Refusal;
use crate::store::{Root, Usage};
use crate::telemetry::{FillView, Snapshot, TransferView};
use filter::Filter;

/// How long a change that leaves the store's totals as they were, such as a moved tag, can go unseen.
const INVENTORY_LIFETIME: Duration = Duration::from_secs(5);
const PAGES_IN_FLIGHT: usize = 64;
const JSON_IN_FLIGHT: usize = 8;

/// What requests for the status share.
pub(in crate::server) struct Board {
    /// Whoever holds it has the turn.
    inventory: Arc<Mutex<Option<Inventory>>>,
    page_seats: Arc<Semaphore>,
    json_seats: Arc<Semaphore>,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            inventory: Arc::default(),
            page_seats: Arc::new(Semaphore::new(PAGES_IN_FLIGHT)),
            json_seats: Arc::new(Semaphore::new(JSON_IN_FLIGHT)),
        }
    }
}

/// Kept between requests, because listing the store holds up every change to it.
struct Inventory {
    /// Newest first.
    roots: Arc<[Root]>,
    totals: [u64; 4],
    taken: Instant,
}

impl Inventory {
    fn current(kept: &mut Option<Self>, cache: &Cache, usage: &Usage) -> Arc<[Root]> {
        let totals = [usage.objects, usage.pinned_bytes, usage.evictions, usage.damaged];
        kept.take_if(|kept| kept.totals != totals || kept.taken.elapsed() > INVENTORY_LIFETIME);
        let inventory = kept.get_or_insert_with(|| {
            let mut roots = cache.store().roots();
            roots.retain(|root| cache.allows_schematics_of(&root.entry.name));
            roots.sort_by_cached_key(|root| Reverse(root.entry.stored_at()));
            Self { roots: roots.into(), totals, taken: Instant::now() }
        });
        Arc::clone(&inventory.roots)
    }
}

#[derive(Serialize)]
struct Status {
    version: &'static str,
    ready: bool,
    waiting_for: Vec<String>,
    offline: bool,
    store: Usage,
    fills: Vec<FillView>,
    transfers: Vec<TransferView>,
    recent: Vec<TransferView>,
    missed: Vec<Key>,
    /// Shared, and so not filtered.
    #[serde(skip)]
    roots: Arc<[Root]>,
}

impl Status {
    /// Blocks while the store is being changed.
    fn gather(server: &Server, inventory: &mut Option<Inventory>, filter: &Filter) -> Self {
        let (cache, waiting_for) = (&server.cache, server.obstacles());
        let store = cache.store().usage();
        let roots = Inventory::current(inventory, cache, &store);
        let Snapshot { mut fills, mut transfers, mut recent } = cache.telemetry().snapshot();
        let mut missed = cache.store().missed();
        fills.retain(|fill| filter.admits(&fill.path));
        transfers.retain(|transfer| filter.admits_transfer(transfer));
        recent.retain(|transfer| filter.admits_transfer(transfer));
        missed.retain(|key| filter.admits(key));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            ready: waiting_for.is_empty(),
            waiting_for,
            offline: cache.upstreams().is_offline(),
            store,
            fills,
            transfers,
            recent,
            missed,
            roots,
        }
    }
}

/// Waits for the turn, then gathers the status and runs `present` on it, off the runtime's threads.
async fn in_turn<T: Send + 'static>(
    server: &Arc<Server>,
    filter: Filter,
    present: impl FnOnce(Status, Filter) -> T + Send + 'static,
) -> Result<T, Refusal> {
    // The thread keeps the turn until it is done, even if the client leaves.
    let mut turn = Arc::clone(&server.board.inventory).lock_owned().await;
    let server = Arc::clone(server);
    Ok(blocking(move || present(Status::gather(&server, &mut turn, &filter), filter)).await?)
}

fn uncached(mut reply: Reply) -> Reply {
    reply.response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
}
