//! The factory's other routes: PXE scripts, schematics, lists, `talosctl` and keys.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::body::Body;
use http::StatusCode;
use http::header::{self, HeaderValue};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::sync::Semaphore;

use super::{Exchange, Reply, asset};
use crate::cache::{Cache, CacheError, Complete, Served};
use crate::model::{Key, Kind, links};
use crate::server::auth;
use crate::server::error::Refusal;
use crate::server::respond::new_headers;
use crate::telemetry::Outcome;

const LARGEST_SCHEMATIC: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn get(exchange: &Exchange<'_>, key: &Key) -> Result<Reply, Refusal> {
    let cache = exchange.cache();
    let mut headers = new_headers();
    if key.kind() == Kind::Versions && cache.upstreams().is_offline() {
        let list = Complete::in_memory(bootable_versions(cache), Some("application/json".into()));
        return exchange.send_document(Served::complete(list, Outcome::Hit), headers).await;
    }
    let base = links::has_links(key.kind()).then(|| exchange.base_url()).transpose()?;
    let mut served = exchange.get(key, &exchange.caller()).await?;
    if key.kind() == Kind::Talosctl {
        return exchange.send_file(served, asset::file_headers(exchange, key.last_segment())).await;
    }
    if let Some(mut base) = base {
        if key.kind() == Kind::Pxe && exchange.server().guards.passwords.is_some() {
            base = with_callers_credentials(exchange, &base);
        }
        // The answer is made for this caller alone.
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        let stored = served.as_complete()?;
        let rebased = links::rebased(key.kind(), &stored.bytes().await?, &base);
        served = Served::complete(Complete::in_memory(rebased, stored.media_type.clone()), served.outcome);
    }
    exchange.send_document(served, headers).await
}

/// iPXE sends no credentials but those in the URL at hand.
fn with_callers_credentials(exchange: &Exchange<'_>, base: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let Some((user, password)) = auth::credentials(&exchange.head.headers) else { return base.to_owned() };
    let (user, password) = (percent_encode(&user, RESERVED), percent_encode(&password, RESERVED));
    base.replacen("://", &format!("://{user}:{password}@"), 1)
}

/// Clients boot the newest version listed, so offline the list holds only what is here.
fn bootable_versions(cache: &Cache) -> String {
    let stored =
        cache.store().entries(|entry| entry.name.kind() != Kind::Pxe && cache.allows_schematics_of(&entry.name));
    let spelled: BTreeSet<&str> = stored.iter().filter_map(|entry| entry.name.talos_version()).collect();
    let ordered: BTreeSet<semver::Version> =
        spelled.iter().filter_map(|name| name.trim_start_matches('v').parse().ok()).collect();
    ordered.iter().map(|version| format!("v{version}")).collect::<serde_json::Value>().to_string()
}

pub(super) async fn post_schematic(exchange: &Exchange<'_>, body: Body) -> Result<Reply, Refusal> {
    /// KiB of bodies in memory at once.
    static BODIES: Semaphore = Semaphore::const_new(16 << 10);

    if exchange
        .head
        .headers
        .get_all(header::TRANSFER_ENCODING)
        .iter()
        .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "the only transfer coding supported is chunked"));
    }
    let too_large = || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the schematic is larger than the limit of 1 MiB");
    let stated = body.size_hint().exact().unwrap_or(LARGEST_SCHEMATIC as u64);
    let kibibytes =
        u32::try_from(stated >> 10).ok().filter(|_| stated <= LARGEST_SCHEMATIC as u64).ok_or_else(too_large)?;
    let busy = |_| CacheError::Busy("16 MiB of schematics are being posted".to_owned());
    let _permit = BODIES.try_acquire_many(kibibytes + 1).map_err(busy)?;
    let body = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST_SCHEMATIC).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(_)) => return Err(Refusal::new(StatusCode::BAD_REQUEST, "the schematic was cut short")),
        Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the schematic did not arrive within 30s")),
    };
    let (created, outcome) = exchange.cache().post_schematic(body, &exchange.caller()).await?;
    let json = serde_json::to_string(&created).unwrap_or_default();
    Ok(Reply { outcome: Some(outcome), ..Reply::new(StatusCode::CREATED, "application/json", json) })
}
