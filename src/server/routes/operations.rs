//! Health, readiness and metrics, and which port shows what.

use std::sync::Arc;

use http::StatusCode;

use super::{Exchange, Reply, status};
use crate::cache::blocking;
use crate::model::Endpoint;
use crate::server::Server;
use crate::server::error::Refusal;
use crate::server::listener::Port;
use crate::telemetry::Gauges;

pub(super) async fn get(exchange: &Exchange<'_>, endpoint: Option<Endpoint>, admitted: bool) -> Result<Reply, Refusal> {
    let server = Arc::clone(exchange.server());
    let shown_here = exchange.connection.port == Port::Operations || server.settings.ops_listen.is_none();
    match endpoint {
        Some(Endpoint::Health) => Ok(Reply::text(StatusCode::OK, "ok\n")),
        Some(Endpoint::Ready) => Ok(match server.obstacles().as_slice() {
            [] => Reply::text(StatusCode::OK, "ready\n"),
            obstacles => Reply::text(StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{}\n", obstacles.join("\n"))),
        }),
        // Harnesses take a 200 here as a sign of life.
        Some(Endpoint::Root) if !shown_here || !admitted => Ok(Reply::text(StatusCode::OK, "")),
        Some(Endpoint::Root | Endpoint::Status) if shown_here => status::page(exchange).await,
        Some(Endpoint::StatusJson) if shown_here => status::json(exchange).await,
        Some(Endpoint::Metrics) if shown_here => Ok(Reply::new(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            blocking(move || metrics(&server)).await?,
        )),
        _ if shown_here => Err(Refusal::new(StatusCode::NOT_FOUND, "this is the operations port; ask on the main one")),
        _ => Err(Refusal::new(StatusCode::NOT_FOUND, "this is served on the operations port (--ops-listen)")),
    }
}

/// Blocks while the store is being changed.
fn metrics(server: &Server) -> String {
    let usage = server.cache.store().usage();
    server.cache.telemetry().render_metrics(&Gauges {
        store_bytes: usage.bytes,
        pinned_bytes: usage.pinned_bytes,
        limit_bytes: usage.limit_bytes,
        objects: usage.objects,
        evictions: usage.evictions,
        damaged: usage.damaged,
        ready: server.obstacles().is_empty(),
    })
}
