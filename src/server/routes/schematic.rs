//! `POST /schematics`.

use std::error::Error;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use http_body_util::{BodyExt, LengthLimitError};

use crate::cache::CacheError;
use crate::memory::{self, Lease};
use crate::server::context::RequestContext;
use crate::server::error::{HttpError, response};
use crate::server::respond::X_CACHE;
use crate::telemetry::Outcome;

pub(super) const LARGEST: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn post(request: Request) -> Result<Response, HttpError> {
    let (request, body) = RequestContext::with_body(request)?;
    request.slow_path(forward(&request, body)).await
}

/// A layer to go around the body's limit, whose own refusal does not say what the limit is.
pub(super) async fn explain_limit(request: Request, limited: Next) -> Response {
    let response = limited.run(request).await;
    let is_explained = response.extensions().get::<HttpError>().is_some();
    if response.status() == StatusCode::PAYLOAD_TOO_LARGE && !is_explained {
        return too_large().into_response();
    }
    response
}

async fn forward(request: &RequestContext, body: Body) -> Result<Response, HttpError> {
    let codings = request.head.headers.get_all(header::TRANSFER_ENCODING);
    if codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(HttpError::new(StatusCode::NOT_IMPLEMENTED, "the only transfer coding supported is chunked"));
    }
    let Ok(received) = tokio::time::timeout(BODY_TIMEOUT, receive(body)).await else {
        return Err(HttpError::new(StatusCode::REQUEST_TIMEOUT, "the schematic did not arrive within 30s"));
    };
    let (created, outcome) = request.cache().post_schematic(received?, &request.caller()).await?;
    let json = memory::hold(serde_json::to_vec(&created).unwrap_or_default()).map_err(CacheError::from)?;
    let mut response = response(StatusCode::CREATED, "application/json", json);
    let waited = if outcome == Outcome::Hit { Duration::ZERO } else { request.info.arrived.elapsed() };
    request.note_answer(Some(outcome), waited);
    response.headers_mut().insert(X_CACHE, HeaderValue::from_static(outcome.as_str()));
    Ok(response)
}

/// Pays for a body as it arrives, since a chunked one states no length.
async fn receive(mut body: Body) -> Result<Bytes, HttpError> {
    /// The body, room to grow, and the factory's answer, which repeats it.
    const COPIES: usize = 4;
    let mut bytes = Vec::new();
    let mut lease = Lease::default();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| refusal_of(&error))?;
        bytes.extend(frame.into_data().unwrap_or_default());
        drop(lease);
        lease = memory::take_for_client(COPIES * bytes.len()).map_err(CacheError::from)?;
    }
    Ok(lease.attach(bytes))
}

fn refusal_of(error: &(dyn Error + 'static)) -> HttpError {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    if causes.any(<dyn Error>::is::<LengthLimitError>) {
        return too_large();
    }
    HttpError::new(StatusCode::BAD_REQUEST, "the schematic was cut short")
}

fn too_large() -> HttpError {
    HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "the schematic is larger than the limit of 1 MiB")
}
