//! The route list. Paths are in their plain spelling, which `service` has given each request.

mod asset;
mod factory;
mod operations;
mod peers;
mod registry;
mod schematic;
mod status;

use std::sync::LazyLock;

use axum::Router;
use axum::handler::HandlerWithoutStateExt;
use axum::middleware::{from_fn, map_request_with_state};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::{CACHE_CONTROL, HeaderValue};
use tower::Layer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::set_header::SetResponseHeaderLayer;

use super::compression;
use super::error::HttpError;
use super::exchange::Logged;
use super::guards::Guard::{Admitted, ContentPort, GetOrHead, NamesObject, OperationsPort, Password, Post};
use super::guards::{self, Policy};
use crate::upstream::LOOKUP_PATH;

const OBJECT: Policy =
    Policy { guards: &[Admitted, Password, GetOrHead, NamesObject, ContentPort], logged: Logged::ByObject };
const PING: Policy = Policy { guards: &[Admitted, Password, GetOrHead, ContentPort], logged: Logged::As("registry") };
const SCHEMATIC: Policy = Policy { guards: &[Admitted, Password, Post, ContentPort], logged: Logged::As("schematic") };
const PEER: Policy = Policy { guards: &[Admitted, Password, GetOrHead, ContentPort], logged: Logged::Never };
const OPERATOR: Policy = Policy { guards: &[Admitted, Password, GetOrHead, OperationsPort], logged: Logged::Never };
const ANYONE: Policy = Policy { guards: &[Admitted, GetOrHead], logged: Logged::Never };
/// A server that is full is still alive.
const PROBE: Policy = Policy { guards: &[GetOrHead], logged: Logged::Never };

pub(super) static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    // In a tuple of layers, the first is the outermost.
    let require = |policy: &'static Policy| map_request_with_state(policy, guards::enforce);
    let gzip = (from_fn(compression::pay_for_compressor), compression::gzip());
    let no_store = SetResponseHeaderLayer::overriding(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let live_report = (gzip.clone(), no_store);
    let limit = (from_fn(schematic::explain_limit), RequestBodyLimitLayer::new(schematic::LARGEST));
    let sign_of_life = from_fn(operations::page_or_sign_of_life);

    // These are services, because `get(…).layer(…)` would box each hit twice more, and give a 304 a length.
    let asset = require(&OBJECT).layer(asset::get.into_service());
    let registry = require(&OBJECT).layer(registry::get.into_service());
    let factory = require(&OBJECT).layer(factory::get.into_service());
    let unrouted = require(&OBJECT).layer(unrouted.into_service());

    Router::new()
        .route_service("/image/{*asset}", asset)
        .route("/v2", get(registry::ping).layer(require(&PING)))
        .route_service("/v2/{*name}", registry)
        .route("/schematics", post(schematic::post).layer((require(&SCHEMATIC), limit)))
        .route_service("/schematics/{schematic}", factory.clone())
        .route_service("/pxe/{schematic}/{version}/{platform}", factory.clone())
        .route_service("/versions", factory.clone())
        .route_service("/versions/broken", factory.clone())
        .route_service("/version/{version}/extensions/official", factory.clone())
        .route_service("/version/{version}/overlays/official", factory.clone())
        .route_service("/talosctl/{version}", factory.clone())
        .route_service("/talosctl/{version}/{file}", factory.clone())
        .route_service("/spdx/{schematic}/{version}/{arch}", factory.clone())
        .route_service("/vex/{version}/vex.json", factory.clone())
        .route_service("/scans/{schematic}/{version}/{arch}/{report}", factory.clone())
        .route_service("/secureboot/signing-cert.pem", factory.clone())
        .route_service("/oci/cosign/signing-key.pub", factory)
        .route(LOOKUP_PATH, get(peers::look_up).layer(require(&PEER)))
        .route("/", get(status::page::get).layer((require(&ANYONE), sign_of_life, live_report.clone())))
        .route("/status", get(status::page::get).layer((require(&OPERATOR), live_report.clone())))
        .route("/status.json", get(status::json::get).layer((require(&OPERATOR), live_report)))
        .route("/metrics", get(operations::metrics).layer((require(&OPERATOR), gzip)))
        .route("/healthz", get(operations::health).layer(require(&PROBE)))
        .route("/readyz", get(operations::ready).layer(require(&PROBE)))
        .fallback_service(unrouted)
        .with_state(())
});

/// `NamesObject` has already said what is wrong with a malformed or unknown path, so this is a name without a route.
async fn unrouted() -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, "this name has no route; please report this")
}
