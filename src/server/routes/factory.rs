//! The factory's other routes: PXE scripts, schematics, lists, `talosctl` and keys.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::StatusCode;
use http::header::{self, HeaderValue};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::sync::Semaphore;

use super::asset;
use crate::cache::{Cache, CacheError, Complete, Served};
use crate::fetch::FetchError;
use crate::model::{Key, Kind, links};
use crate::server::auth;
use crate::server::context::{RequestContext, Routed};
use crate::server::error::{HttpError, response};
use crate::server::respond::{X_CACHE, new_headers};
use crate::telemetry::Outcome;

const LARGEST_SCHEMATIC: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn get(request: &RequestContext, key: &Key) -> Result<Response, HttpError> {
    let cache = request.cache();
    let mut headers = new_headers();
    if key.kind() == Kind::Versions && cache.upstreams.is_offline() {
        let list = Complete::in_memory(bootable_versions(cache), Some("application/json".into()));
        return request.send_document(Served::complete(list, Outcome::Hit), headers).await;
    }
    let base = links::has_links(key.kind()).then(|| request.base_url()).transpose()?;
    let mut served = request.get(key, &request.caller()).await?;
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
        served = Served::complete(Complete::in_memory(rebased, stored.media_type.clone()), served.outcome);
    }
    request.send_document(served, headers).await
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
    /// One permit for each KiB of request bodies in memory.
    static BODIES: Semaphore = Semaphore::const_new(16 << 10);

    let codings = request.head.headers.get_all(header::TRANSFER_ENCODING);
    if codings.iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(HttpError::new(StatusCode::NOT_IMPLEMENTED, "the only transfer coding supported is chunked"));
    }
    let too_large = || HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "the schematic is larger than the limit of 1 MiB");
    let stated = body.size_hint().exact().unwrap_or(LARGEST_SCHEMATIC as u64);
    let kibibytes =
        u32::try_from(stated >> 10).ok().filter(|_| stated <= LARGEST_SCHEMATIC as u64).ok_or_else(too_large)?;
    let busy = |_| CacheError::from(FetchError::Busy("16 MiB of schematics are being posted".to_owned()));
    let _permit = BODIES.try_acquire_many(kibibytes + 1).map_err(busy)?;
    let body = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST_SCHEMATIC).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(_)) => return Err(HttpError::new(StatusCode::BAD_REQUEST, "the schematic was cut short")),
        Err(_) => return Err(HttpError::new(StatusCode::REQUEST_TIMEOUT, "the schematic did not arrive within 30s")),
    };
    let (created, outcome) = request.cache().schematics.post(body, &request.caller()).await?;
    let json = serde_json::to_string(&created).unwrap_or_default();
    let mut response = response(StatusCode::CREATED, "application/json", json);
    response.headers_mut().insert(X_CACHE, HeaderValue::from_static(outcome.as_str()));
    Ok(response)
}
