//! An object as a response: its headers, the part that was asked for, and the record of its transfer.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::body::Body;
use axum::response::Response;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Version};

use super::body::ObjectBody;
use super::decision::{Decision, Facts, asks_for_range, decide};
use super::error::Refusal;
use super::routes::{Exchange, Reply};
use crate::cache::{CacheError, Caller, Identity, Need, Object, Served};
use crate::model::Key;
use crate::telemetry::ByteRange;

/// Room for all that an asset's answer has, so that the map is allocated once.
const USUAL_HEADERS: usize = 12;

pub(super) fn new_headers() -> HeaderMap {
    HeaderMap::with_capacity(USUAL_HEADERS)
}

/// All of ours are printable, but a stored media type comes from outside.
pub(super) fn set(headers: &mut HeaderMap, name: HeaderName, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.insert(name, value);
    }
}

impl Exchange<'_> {
    /// Gets `key` as far as this request needs it.
    pub(super) async fn get(&self, key: &Key, caller: &Caller) -> Result<Served, CacheError> {
        if let Some(served) = self.cache().hit(key, caller)? {
            return Ok(served);
        }
        let plain_get = self.head.method == Method::GET && !asks_for_range(&self.head.headers);
        // Without a length, an HTTP/1.0 client could not tell a cut from the end.
        let need = if plain_get && self.head.version != Version::HTTP_10 { Need::Stream } else { Need::Length };
        // Boxed, so that a hit does not pay for the size of this future.
        Box::pin(self.cache().get(key, caller, need)).await
    }

    /// Sends a small answer, which gets no `transfer-finished` line.
    pub(super) async fn send_document(&self, served: Served, headers: HeaderMap) -> Result<Reply, Refusal> {
        self.send(served, headers, false).await
    }

    pub(super) async fn send_file(&self, served: Served, headers: HeaderMap) -> Result<Reply, Refusal> {
        self.send(served, headers, true).await
    }

    async fn send(&self, served: Served, mut headers: HeaderMap, logged: bool) -> Result<Reply, Refusal> {
        let Served { mut object, outcome, mut upstream_wait } = served;
        let (size, is_get) = (object.size(), self.head.method == Method::GET);
        let modified = self.add_validators(&mut headers, &object);
        let etag = headers.get(header::ETAG).and_then(|etag| etag.to_str().ok());
        let (status, range) = match decide(&self.head.headers, is_get, &Facts { size, etag, modified }) {
            Decision::Whole => (StatusCode::OK, None),
            Decision::Part(range) => (StatusCode::PARTIAL_CONTENT, Some(range)),
            Decision::NotModified => (StatusCode::NOT_MODIFIED, None),
            Decision::PreconditionFailed => {
                return Err(Refusal::new(
                    StatusCode::PRECONDITION_FAILED,
                    "the object does not meet the request's condition",
                ));
            }
            Decision::Unsatisfiable => {
                let size = size.unwrap_or_default();
                return Err(Refusal::new(
                    StatusCode::RANGE_NOT_SATISFIABLE,
                    format!("the range lies outside its {size} bytes"),
                )
                .with_header(header::CONTENT_RANGE, &format!("bytes */{size}")));
            }
        };

        let span = range.map_or(0..size.unwrap_or(u64::MAX), |range| range.first..range.last + 1);
        let length = size.map(|_| span.end - span.start);
        let has_body = status != StatusCode::NOT_MODIFIED;
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        if let Some(length) = length.filter(|_| has_body) {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }
        if let Some(range) = range {
            set(&mut headers, header::CONTENT_RANGE, content_range(range));
        }

        let mut body = Body::empty();
        if is_get && has_body && !span.is_empty() {
            if let Object::Growing(growing) = &mut object {
                let began = Instant::now();
                Box::pin(growing.await_recovery(span.start)).await?;
                upstream_wait += began.elapsed();
            }
            let telemetry = self.cache().telemetry();
            let transfer =
                logged.then(|| telemetry.start_transfer(Arc::clone(self.visit), outcome, range, length, upstream_wait));
            let mut pieces = object.read(span);
            if let Some(length) = length.filter(|_| range.is_some()) {
                pieces = self.connection.server.pacing.apply(pieces, length, &self.head.headers, self.connection);
            }
            body = Body::new(ObjectBody::new(pieces, length, transfer, self.connection));
        }
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(Reply { response, outcome: Some(outcome) })
    }

    /// Returns the time of the last change.
    fn add_validators(&self, headers: &mut HeaderMap, object: &Object) -> Option<SystemTime> {
        const REPR_DIGEST: HeaderName = HeaderName::from_static("repr-digest");
        let Object::Complete(complete) = object else { return None };
        let (identity, modified) = (complete.identity, complete.modified());
        let values = self.connection.last_validators.get(&(identity, modified), || validators(identity, modified));
        for (name, value) in [header::ETAG, REPR_DIGEST, header::LAST_MODIFIED].into_iter().zip(values) {
            if let Some(value) = value {
                headers.insert(name, value);
            }
        }
        if let Some(media_type) = &complete.media_type {
            set(headers, header::CONTENT_TYPE, media_type.to_string());
        }
        modified
    }
}

fn content_range(range: ByteRange) -> String {
    let mut value = String::with_capacity(48);
    value.push_str("bytes ");
    range.push_to(&mut value);
    value
}

/// The values of `ETag`, `Repr-Digest` and `Last-Modified`.
pub(super) type Validators = [Option<HeaderValue>; 3];

fn validators(identity: Identity, modified: Option<SystemTime>) -> Validators {
    let (etag, repr_digest) = match identity {
        Identity::Digest(digest) => (format!("\"{digest}\""), Some(digest.to_repr_digest())),
        Identity::DiskIn(source) => (format!("\"raw-of-{source}\""), None),
    };
    [Some(etag), repr_digest, modified.map(httpdate::fmt_http_date)].map(|value| value?.try_into().ok())
}
