//! The factory's other routes: PXE scripts, schematics, lists, `talosctl` and keys.

use std::collections::BTreeSet;

use axum::response::Response;
use http::header::{self, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::asset;
use crate::cache::{Cache, Complete, Served};
use crate::model::{Kind, links};
use crate::server::auth;
use crate::server::context::RequestContext;
use crate::server::error::HttpError;
use crate::server::header_maps::new_headers;
use crate::telemetry::Outcome;

pub(super) async fn get(request: RequestContext) -> Result<Response, HttpError> {
    let key = request.object()?;
    let cache = request.cache();
    let mut headers = new_headers();
    if key.kind() == Kind::Versions && cache.upstreams().is_offline() {
        let list = Complete::in_memory(bootable_versions(cache), Some("application/json".into()))?;
        return request.send_document(Served::complete(list, Outcome::Hit), headers).await;
    }
    let base = links::has_links(key.kind()).then(|| request.base_url()).transpose()?;
    let mut served = request.get(key, &request.caller()).await?;
    if key.kind() == Kind::Talosctl {
        return request.send_file(served, asset::file_headers(&request, &key.last_segment())).await;
    }
    if let Some(mut base) = base {
        if key.kind() == Kind::Pxe && request.server().secrets.passwords.is_some() {
            base = with_callers_credentials(&request, &base);
        }
        // The answer is made for this caller alone.
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        let stored = served.as_complete()?;
        let rebased = links::rebased(key.kind(), &stored.bytes().await?, &base);
        served = served.turned_into(Complete::in_memory(rebased, stored.media_type.clone())?);
    }
    request.send_document(served, headers).await
}

/// iPXE sends only the credentials that are in the URL it fetches, so a script's URLs must hold them.
fn with_callers_credentials(request: &RequestContext, base: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let Some((user, password)) = auth::credentials(&request.head.headers) else { return base.to_owned() };
    let user = percent_encode(&user, RESERVED);
    let password = percent_encode(&password, RESERVED);
    base.replacen("://", &format!("://{user}:{password}@"), 1)
}

/// Clients boot the newest version listed, so offline the list holds only stored versions.
fn bootable_versions(cache: &Cache) -> String {
    let stored = cache.store().entries(|entry| entry.name.kind() != Kind::Pxe && cache.settings().allows(&entry.name));
    let spelled: BTreeSet<&str> = stored.iter().filter_map(|entry| entry.name.talos_version()).collect();
    let ordered: BTreeSet<semver::Version> =
        spelled.iter().filter_map(|name| name.trim_start_matches('v').parse().ok()).collect();
    ordered.iter().map(|version| format!("v{version}")).collect::<serde_json::Value>().to_string()
}
