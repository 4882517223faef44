//! An object as a response: its headers, the part that was asked for, and the record of its transfer.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::body::Body;
use axum::response::Response;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Version};

use super::body::ObjectBody;
use super::conditions::{Decision, Metadata, asks_for_range, decide};
use super::connection::Validators;
use super::context::RequestContext;
use super::delivery::LARGEST_UNFOLLOWED;
use super::error::HttpError;
use crate::cache::{CacheError, Caller, Identity, Need, Object, Served};
use crate::fetch::FetchError;
use crate::model::Key;
use crate::telemetry::ByteRange;
use crate::upstream::{BUILD_HEADER, LOOP_HEADER};

pub(super) const X_CACHE: HeaderName = HeaderName::from_static("x-cache");

/// Sets a header unless `value` is not printable, as a media type from upstream may not be.
pub(super) fn set(headers: &mut HeaderMap, name: HeaderName, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.insert(name, value);
    }
}

impl RequestContext {
    /// Looks `key` up. On a miss, waits until there is enough of the object to answer this request.
    pub(super) async fn get(&self, key: &Key, caller: &Caller) -> Result<Served, CacheError> {
        if let Some(served) = self.cache().hit(key, caller)? {
            return Ok(served);
        }
        let plain_get = self.head.method == Method::GET && !asks_for_range(&self.head.headers);
        // Without a length, an HTTP/1.0 client could not tell a cut from the end.
        let need = if plain_get && self.head.version != Version::HTTP_10 { Need::Stream } else { Need::Length };
        self.slow_path(self.get_missing(key, caller, need)).await
    }

    async fn get_missing(&self, key: &Key, caller: &Caller, need: Need) -> Result<Served, CacheError> {
        let mut served = self.cache().get(key, caller, need).await?;
        // What is known of an unstored object may be of an earlier build, which shows only once its range is asked for.
        if let Object::Bypass(_) = served.object
            && let Some(range) = self.range_wanted_of(&served.object)
        {
            match served.object.prepare(range.first..range.last + 1).await {
                Err(CacheError::Fetch(FetchError::Rebuilt)) => return self.cache().get(key, caller, need).await,
                prepared => prepared?,
            }
        }
        Ok(served)
    }

    fn range_wanted_of(&self, object: &Object) -> Option<ByteRange> {
        let metadata = Metadata { size: object.size(), etag: None, modified: None };
        match decide(&self.head.headers, self.head.method == Method::GET, &metadata) {
            Decision::Part(range) => Some(range),
            _ => None,
        }
    }

    /// Sends a small answer, which gets no `transfer-finished` line.
    pub(super) fn send_document(
        &self,
        served: Served,
        headers: HeaderMap,
    ) -> impl Future<Output = Result<Response, HttpError>> {
        self.send(served, headers, false)
    }

    pub(super) fn send_file(
        &self,
        served: Served,
        headers: HeaderMap,
    ) -> impl Future<Output = Result<Response, HttpError>> {
        self.send(served, headers, true)
    }

    async fn send(&self, served: Served, mut headers: HeaderMap, logged: bool) -> Result<Response, HttpError> {
        let Served { mut object, outcome, mut upstream_wait, .. } = served;
        self.note_answer(Some(outcome), upstream_wait);
        let size = object.size();
        let is_get = self.head.method == Method::GET;
        let modified = self.add_validators(&mut headers, &object);
        let build = object.build().filter(|_| self.head.headers.contains_key(LOOP_HEADER));
        if let Some(build) = build {
            set(&mut headers, HeaderName::from_static(BUILD_HEADER), format!("\"build-{build:016x}\""));
        }
        // A child cache resumes with the build's name, which stands in for the `ETag` then.
        let resumed = build
            .and_then(|_| headers.get(BUILD_HEADER))
            .filter(|name| self.head.headers.get(header::IF_RANGE) == Some(name));
        let etag = resumed.or(headers.get(header::ETAG)).and_then(|etag| etag.to_str().ok());
        let (status, range) = match decide(&self.head.headers, is_get, &Metadata { size, etag, modified }) {
            Decision::Whole => (StatusCode::OK, None),
            Decision::Part(range) => (StatusCode::PARTIAL_CONTENT, Some(range)),
            Decision::NotModified => (StatusCode::NOT_MODIFIED, None),
            Decision::PreconditionFailed => {
                let message = "the object does not meet the request's condition";
                return Err(HttpError::new(StatusCode::PRECONDITION_FAILED, message));
            }
            Decision::Unsatisfiable => {
                let size = size.unwrap_or_default();
                let message = format!("the range lies outside its {size} bytes");
                let error = HttpError::new(StatusCode::RANGE_NOT_SATISFIABLE, message);
                return Err(error.with_header(header::CONTENT_RANGE, &format!("bytes */{size}")));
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
        headers.insert(X_CACHE, HeaderValue::from_static(outcome.as_str()));

        let mut body = Body::empty();
        if is_get && has_body && !span.is_empty() {
            if !matches!(object, Object::Complete(_)) {
                let began = Instant::now();
                self.slow_path(object.prepare(span.clone())).await?;
                upstream_wait += began.elapsed();
            }
            let telemetry = self.cache().telemetry();
            let transfer =
                logged.then(|| telemetry.start_transfer(Arc::clone(&self.info), outcome, range, length, upstream_wait));
            if length.is_none_or(|length| length > LARGEST_UNFOLLOWED) {
                self.connection.follower.follow(transfer.clone());
            }
            let mut segments = object.read(span);
            if let Some(pacing) = &self.server().pacing
                && let Some(length) = length
                && range.is_some()
            {
                let connection_id = Arc::as_ptr(&self.connection).addr();
                segments = pacing.apply(segments, length, &self.head.headers, &self.info.client, connection_id);
            }
            body = Body::new(ObjectBody::new(segments, length, transfer, &self.connection));
        }
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    /// Adds a complete object's validators and media type, and returns its `Last-Modified` time.
    fn add_validators(&self, headers: &mut HeaderMap, object: &Object) -> Option<SystemTime> {
        const REPR_DIGEST: HeaderName = HeaderName::from_static("repr-digest");
        let Object::Complete(complete) = object else { return None };
        let identity = complete.identity;
        let modified = complete.modified();
        let values = self.connection.last_validators.get(&(identity, modified), || validators(identity, modified));
        if let Some(etag) = values.etag {
            headers.insert(header::ETAG, etag);
        }
        if let Some(digest) = values.repr_digest {
            headers.insert(REPR_DIGEST, digest);
        }
        if let Some(date) = values.last_modified {
            headers.insert(header::LAST_MODIFIED, date);
        }
        if let Some(media_type) = &complete.media_type {
            set(headers, header::CONTENT_TYPE, media_type.to_string());
        }
        modified
    }
}

fn validators(identity: Identity, modified: Option<SystemTime>) -> Validators {
    let (etag, repr_digest) = match identity {
        Identity::Digest(digest) => (format!("\"{digest}\""), Some(digest.to_repr_digest())),
        Identity::DiskIn(source) => (format!("\"raw-of-{source}\""), None),
        Identity::Qcow2Of(zstd) => (format!("\"qcow2-of-{zstd}\""), None),
    };
    Validators {
        etag: etag.try_into().ok(),
        repr_digest: repr_digest.and_then(|digest| digest.try_into().ok()),
        last_modified: modified.and_then(|time| httpdate::fmt_http_date(time).try_into().ok()),
    }
}

/// `headers::ContentRange` formats through `write!`, which is a twentieth of the work for a small range.
fn content_range(range: ByteRange) -> String {
    let mut text = String::with_capacity(48);
    text.push_str("bytes ");
    range.push_to(&mut text);
    text
}
