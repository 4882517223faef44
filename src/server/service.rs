//! The layer around every route: it renders errors, adds the common headers and logs the request.
//!
//! It is a plain function, because a `tower` layer around the `Router` would box and clone for each hit.

use std::convert::Infallible;
use std::sync::Arc;

use axum::response::Response;
use http::header::{CACHE_CONTROL, HeaderName, HeaderValue, VARY, X_CONTENT_TYPE_OPTIONS};
use hyper::body::Incoming;

use super::connection::Connection;
use super::context::RequestContext;
use super::error::{ErrorFormat, HttpError};
use super::routes;
use crate::model::Target;
use crate::upstream::REGISTRY_HEADER;

const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const REGISTRY_API_VERSION: HeaderName = HeaderName::from_static("docker-distribution-api-version");

pub(super) async fn handle(
    connection: Arc<Connection>,
    request: http::Request<Incoming>,
) -> Result<Response, Infallible> {
    let (_busy, (head, body)) = (connection.activity.busy(), request.into_parts());
    connection.follower.follow(None);
    let request = Arc::new(RequestContext::new(connection, head));
    let format = request.path.error_format;
    let unanswered = Unanswered(&request);
    let answer = routes::dispatch(&request, body).await;
    std::mem::forget(unanswered);
    let mut response = match answer {
        Ok(response) => response,
        Err(error) => {
            note_failure(&request, &error);
            request.span().in_scope(|| error.render(format))
        }
    };
    let (status, headers) = (response.status(), response.headers_mut());
    if let Ok(id) = HeaderValue::from_bytes(&request.info.id.digits()) {
        headers.insert(X_REQUEST_ID, id);
    }
    if matches!(format, ErrorFormat::Registry(_)) {
        headers.insert(REGISTRY_API_VERSION, HeaderValue::from_static("registry/2.0"));
        headers.insert(VARY, HeaderValue::from_static(REGISTRY_HEADER));
    }
    if matches!(&request.path.target, Ok(Target::Object(key)) if key.kind().is_changeable()) {
        // A proxy may keep it, but must ask again each time.
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    }
    if !status.is_success() {
        // An error may quote a client's text, which no browser must take for a page.
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
    if let Some(label) = request.path.label {
        let (outcome, upstream_wait) = request.answered.get().copied().unwrap_or_default();
        let outcome = outcome.filter(|_| status.as_u16() < 400);
        request.cache().telemetry.log_request(&request.info, label, status.as_u16(), outcome, upstream_wait);
    }
    Ok(response)
}

/// Is dropped only if the client leaves before its headers, as containerd does after 30 s of a build.
struct Unanswered<'a>(&'a RequestContext);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let (request, cache) = (self.0, self.0.cache());
        if let Some(key) = request.key() {
            let was_fetching = cache.store.get(&cache.source_of(key.clone())).is_none();
            cache.telemetry.log_unanswered(&request.info, was_fetching);
        }
    }
}

fn note_failure(request: &RequestContext, error: &HttpError) {
    if error.is_upstreams {
        let _ = request.answered.set((None, request.info.arrived.elapsed()));
    }
    // Clients expect these: a challenge, a failed condition, and the places where no signature is.
    let is_routine = match (&request.path.target, error.status.as_u16()) {
        (Ok(Target::Object(key)), 404) => key.is_signature(),
        (_, status) => [401, 412, 416].contains(&status),
    };
    if !is_routine && request.path.label.is_some_and(|label| label != "other") {
        request.cache().telemetry.note_failure(&request.info.path, &error.message);
    }
}
