//! `/`, health, readiness and metrics.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;

use crate::cache::CacheError;
use crate::server::context::RequestContext;
use crate::server::error::{HttpError, response};
use crate::server::exchange::Exchange;
use crate::server::guards::{self, Guard};

/// The guard of `/`. Where the status page is not allowed, any client but a browser gets an empty 200, which test
/// harnesses take as a sign of life.
pub(super) async fn page_or_sign_of_life(request: Request, page: Next) -> Result<Response, HttpError> {
    let exchange = Exchange::of(request.extensions())?;
    let headers = request.headers();
    let accepted = headers.get(http::header::ACCEPT).and_then(|value| value.to_str().ok());
    let is_from_browser = accepted.is_some_and(|accepted| accepted.starts_with("text/html"));
    match guards::check(exchange, headers, &[Guard::Password, Guard::OperationsPort]).await {
        Ok(()) => Ok(page.run(request).await),
        // A browser asks for the password only after a challenge.
        Err(error) if error.status == StatusCode::UNAUTHORIZED && is_from_browser => Err(error),
        Err(_) => match exchange.server().settings.ops_listen.filter(|_| is_from_browser) {
            Some(address) => Ok(super::status::page::point_to_operations_port(address.port(), headers)),
            None => Ok("".into_response()),
        },
    }
}

/// It must not touch the store, which may be waiting for a disk.
pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) async fn ready(request: RequestContext) -> (StatusCode, String) {
    match request.server().not_ready_reasons().as_slice() {
        [] => (StatusCode::OK, "ready\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{}\n", reasons.join("\n"))),
    }
}

pub(super) async fn metrics(request: RequestContext) -> Result<Response, HttpError> {
    let cache = request.cache();
    let ready = request.server().not_ready_reasons().is_empty();
    let bucket_errors = cache.upstreams().shared().map_or(0, |shared| shared.health().errors);
    let text = cache.telemetry().render_metrics(&cache.store().usage(), ready, bucket_errors).into_bytes();
    let text = crate::memory::hold(text).map_err(CacheError::from)?;
    Ok(response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text))
}
