//! What the cache holds and is doing.

use std::sync::Arc;

use http::StatusCode;
use serde::Serialize;

use super::{Exchange, Reply};
use crate::admin::Listed;
use crate::cache::blocking;
use crate::model::Key;
use crate::server::Server;
use crate::server::error::Refusal;
use crate::store::Usage;
use crate::telemetry::{FillView, Snapshot, TransferView};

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
    objects: Vec<Listed>,
    missed: Vec<Key>,
}

/// Blocks while the store is being changed.
fn gather(server: &Server) -> Status {
    let (cache, waiting_for) = (&server.cache, server.obstacles());
    let Snapshot { fills, transfers, recent } = cache.telemetry().snapshot();
    let roots = cache.store().roots();
    Status {
        version: env!("CARGO_PKG_VERSION"),
        ready: waiting_for.is_empty(),
        waiting_for,
        offline: cache.upstreams().is_offline(),
        store: cache.store().usage(),
        fills,
        transfers,
        recent,
        objects: roots.iter().filter(|root| cache.allows_schematics_of(&root.entry.name)).map(Listed::from).collect(),
        missed: cache.store().missed(),
    }
}

pub(super) async fn json(exchange: &Exchange<'_>) -> Result<Reply, Refusal> {
    let server = Arc::clone(exchange.server());
    let json = blocking(move || serde_json::to_string(&gather(&server)).unwrap_or_default()).await?;
    Ok(Reply::new(StatusCode::OK, "application/json", json))
}

pub(super) async fn page(exchange: &Exchange<'_>) -> Result<Reply, Refusal> {
    json(exchange).await
}
