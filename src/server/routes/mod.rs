//! The route table. Fixed endpoints are in an axum `Router`, and any other path names an object.

mod asset;
mod factory;
mod operations;
mod registry;
mod status;

use std::sync::{Arc, LazyLock};

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::map_request;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::Uri;
use hyper::body::Incoming;
use tower_service::Service;

use super::context::{RequestContext, Routed};
use super::error::HttpError;
use super::guards::Guard::{ContentPort, GetOrHead, OperationsPort, Password, Post};
use super::guards::{self, Guard};
use crate::model::{Endpoint, Target};

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let require = |list: &'static [Guard]| {
        map_request(move |Extension(context): Routed, request: Request| async move {
            guards::check(&context, list).await.map(|()| request)
        })
    };
    Router::new()
        .route("/", get(operations::root).layer(require(&[GetOrHead])))
        .route("/healthz", get(operations::health).layer(require(&[GetOrHead])))
        .route("/readyz", get(operations::ready).layer(require(&[GetOrHead])))
        .route("/metrics", get(operations::metrics).layer(require(&[Password, GetOrHead, OperationsPort])))
        .route("/status", get(status::page::get).layer(require(&[Password, GetOrHead, OperationsPort])))
        .route("/status.json", get(status::json::get).layer(require(&[Password, GetOrHead, OperationsPort])))
        .route("/v2", get(registry::ping).layer(require(&[Password, GetOrHead, ContentPort])))
        .route("/schematics", post(factory::post_schematic).layer(require(&[Password, Post, ContentPort])))
        .fallback(|Extension(request): Routed| async move { object(&request).await })
        .with_state(())
});

/// Returns an endpoint's path in the `Router`, however the client spelled it.
fn canonical_path(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Root => "/",
        Endpoint::Health => "/healthz",
        Endpoint::Ready => "/readyz",
        Endpoint::Metrics => "/metrics",
        Endpoint::Status => "/status",
        Endpoint::StatusJson => "/status.json",
        Endpoint::RegistryPing => "/v2",
        Endpoint::Schematics => "/schematics",
    }
}

/// Serves what the path parser found: `/image/…`, `/v2/…`, or another path of the factory.
async fn object(request: &RequestContext) -> Result<Response, HttpError> {
    guards::check(request, &[Password, GetOrHead]).await?;
    let target = request.path.target.as_ref().map_err(Clone::clone)?;
    guards::check(request, &[ContentPort]).await?;
    // Only assets are not boxed, so that the commonest request has a small future.
    match target {
        Target::Asset(asset) => asset::get(request, asset).await,
        Target::Object(key) if key.kind().is_registry() => Box::pin(registry::get(request, key)).await,
        Target::Object(key) => Box::pin(factory::get(request, key)).await,
        Target::Endpoint(_) => Err(HttpError::new(http::StatusCode::NOT_FOUND, "this endpoint has no route")),
    }
}

pub(super) async fn dispatch(context: &Arc<RequestContext>, body: Incoming) -> Result<Response, HttpError> {
    if let Some(refusal) = context.connection.refusal
        && !matches!(context.path.target, Ok(Target::Endpoint(Endpoint::Health | Endpoint::Ready)))
    {
        let refusal = HttpError::new(http::StatusCode::SERVICE_UNAVAILABLE, refusal.to_string());
        return Err(refusal.with_header(http::header::RETRY_AFTER, "1"));
    }
    let uri = match context.path.target {
        // The `Router` would only reach its fallback, after allocations that a hit can do without.
        Ok(Target::Asset(_) | Target::Object(_)) => return object(context).await,
        Ok(Target::Endpoint(endpoint)) => Uri::from_static(canonical_path(endpoint)),
        Err(_) => context.head.uri.clone(),
    };
    let mut request = Request::new(Body::new(body));
    (*request.method_mut(), *request.uri_mut()) = (context.head.method.clone(), uri);
    request.extensions_mut().insert(Arc::clone(context));
    let Ok(mut response) = context.slow_path(ROUTER.clone().call(request)).await;
    response.extensions_mut().remove::<HttpError>().map_or(Ok(response), Err)
}
