//! The factory's other routes: PXE scripts, schematics, lists, `talosctl` and keys.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use http_body::Body as _;
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::asset;
use crate::cache::{Cache, CacheError, Complete, Served};
use crate::memory::{self, Lease};
use crate::model::{Key, Kind, links};
use crate::server::auth;
use crate::server::context::{RequestContext, Routed};
use crate::server::error::{HttpError, response};
use crate::server::respond::{X_CACHE, new_headers, set};
use crate::telemetry::Outcome;

const LARGEST_SCHEMATIC: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn get(request: &RequestContext, key: &Key) -> Result<Response, HttpError> {
    let cache = request.cache();
    let mut headers = new_headers();
    if key.kind() == Kind::Versions && cache.upstreams.is_offline() {
        name_the_factory(cache, key, &mut headers);
        let list = Complete::in_memory(bootable_versions(cache), Some("application/json".into()))?;
        return request.send_document(Served::complete(list, Outcome::Hit), headers).await;
    }
    let base = links::has_links(key.kind()).then(|| request.base_url()).transpose()?;
    let mut served = request.get(key, &request.caller()).await?;
    name_the_factory(cache, key, &mut headers);
    if key.kind() == Kind::Talosctl {
        return request.send_file(served, asset::file_headers(request, &key.last_segment())).await;
    }
    if let Some(mut base) = base {
        if key.kind() == Kind::Pxe && request.server().secrets.passwords.is_some() {
            base = with_callers_credentials(request, &base);
        }
        // The answer is made for this caller alone.
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        let stored = served.as_complete()?;
        let rebased = links::rebased(key.kind(), &stored.bytes().await?, &base);
        served = served.turned_into(Complete::in_memory(rebased, stored.media_type.clone())?);
    }
    request.send_document(served, headers).await
}

fn name_the_factory(cache: &Cache, key: &Key, headers: &mut http::HeaderMap) {
    if let Some(server) = cache.store.get(key).and_then(|entry| entry.server.clone()) {
        set(headers, header::SERVER, server.to_string());
    }
}

/// iPXE sends only the credentials that are in the URL it fetches, so a script's URLs must hold them.
fn with_callers_credentials(request: &RequestContext, base: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let Some((user, password)) = auth::credentials(&request.head.headers) else { return base.to_owned() };
    let (user, password) = (percent_encode(&user, RESERVED), percent_encode(&password, RESERVED));
    base.replacen("://", &format!("://{user}:{password}@"), 1)
}

/// Clients boot the newest version listed, so offline the list holds only stored versions.
fn bootable_versions(cache: &Cache) -> String {
    let stored = cache.store.entries(|entry| entry.name.kind() != Kind::Pxe && cache.settings.allows(&entry.name));
    let spelled: BTreeSet<&str> = stored.iter().filter_map(|entry| entry.name.talos_version()).collect();
    let ordered: BTreeSet<semver::Version> =
        spelled.iter().filter_map(|name| name.trim_start_matches('v').parse().ok()).collect();
    ordered.iter().map(|version| format!("v{version}")).collect::<serde_json::Value>().to_string()
}

pub(super) async fn post_schematic(request: Routed, body: Body) -> Result<Response, HttpError> {
    let codings = request.head.headers.get_all(header::TRANSFER_ENCODING);
    if codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(HttpError::new(StatusCode::NOT_IMPLEMENTED, "the only transfer coding supported is chunked"));
    }
    let late = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the schematic did not arrive within 30s");
    let body = tokio::time::timeout(BODY_TIMEOUT, receive(body)).await.map_err(late)??;
    let (created, outcome) = request.cache().schematics.post(body, &request.caller()).await?;
    let json = memory::hold(serde_json::to_vec(&created).unwrap_or_default()).map_err(CacheError::from)?;
    let mut response = response(StatusCode::CREATED, "application/json", json);
    let waited = if outcome == Outcome::Hit { Duration::ZERO } else { request.info.arrived.elapsed() };
    let _ = request.answered.set((Some(outcome), waited));
    response.headers_mut().insert(X_CACHE, HeaderValue::from_static(outcome.as_str()));
    Ok(response)
}

/// Pays for a body as it arrives, since a chunked one states no length.
async fn receive(mut body: Body) -> Result<Bytes, HttpError> {
    /// The body, room to grow, and the factory's answer, which repeats it.
    const COPIES: usize = 4;
    let (mut bytes, mut lease) = (Vec::new(), Lease::default());
    while bytes.len() as u64 + body.size_hint().lower() <= LARGEST_SCHEMATIC as u64 {
        let Some(frame) = body.frame().await else { return Ok(lease.attach(bytes)) };
        let frame = frame.map_err(|_| HttpError::new(StatusCode::BAD_REQUEST, "the schematic was cut short"))?;
        bytes.extend(frame.into_data().unwrap_or_default());
        drop(lease);
        lease = memory::take_for_client(COPIES * bytes.len()).map_err(CacheError::from)?;
    }
    Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "the schematic is larger than the limit of 1 MiB"))
}
