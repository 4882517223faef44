//! `/image/S/V/A`, its views and its checksums.

use axum::response::Response;
use futures_util::FutureExt;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::cache::{CacheError, Complete, Format, Need, Served};
use crate::model::{Algorithm, AssetRequest, Key, View, asset};
use crate::server::conditions::asks_for_range;
use crate::server::connection::FileHeaders;
use crate::server::context::RequestContext;
use crate::server::error::HttpError;
use crate::server::header_maps::new_headers;
use crate::server::respond::set;
use crate::telemetry::Outcome;

const LONGEST_FILE_NAME: usize = 255;

pub(super) async fn get(request: RequestContext) -> Result<Response, HttpError> {
    let asset = request.asset()?;
    let key = &asset.key;
    let cache = request.cache();
    let caller = request.caller();
    if let Some(signed) = key.with_suffix(".sigstore.json", "")
        && cache.view_for(&AssetRequest { key: signed, ..*asset }).is_some()
    {
        cache.admit(key, &caller)?;
        let message = "a view has no signature, since its bytes are the cache's own; verify the .raw.xz instead";
        return Err(HttpError::new(StatusCode::NOT_FOUND, message));
    }
    let mut prefixed_view = asset.prefixed_view();
    let served = match cache.view_for(asset) {
        Some((source, view)) => {
            // Boxed, so that a plain hit does not pay for the size of this future.
            let (served, format) = Box::pin(get_view(&request, &source, view, asset)).await?;
            if format == Format::Xz {
                prefixed_view = None;
            }
            served
        }
        None if asset.checksum.is_some() => request.slow_path(cache.get(key, &caller, Need::Stored)).await?,
        None => request.get(key, &caller).await?,
    };
    if let Some(algorithm) = asset.checksum {
        return request.slow_path(checksum(&request, &key.last_segment(), served, algorithm)).await;
    }
    let mut name = key.last_segment();
    if prefixed_view == Some(View::Qcow2) {
        // Proxmox and others go by the extension under which a file was saved.
        name = format!("{}.qcow2", name.trim_end_matches(".raw.xz")).into();
    }
    let mut headers = file_headers(&request, &name);
    if let Some(view) = prefixed_view {
        let media_type = if view == View::Qcow2 { asset::content_type(".qcow2") } else { "application/zstd" };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    }
    request.send_file(served, headers).await
}

/// The clients of a prefix detect the format, so without room for the view they get the xz, which is only slower.
async fn get_view(
    request: &RequestContext,
    source: &Key,
    view: View,
    asset: &AssetRequest,
) -> Result<(Served, Format), CacheError> {
    let caller = request.caller();
    let formats = request.cache().formats();
    let can_fall_back = asset.prefixed_view().is_some() && asset.checksum.is_none();
    // A range goes on with a download. Any other request starts afresh.
    let is_resumed = can_fall_back && asks_for_range(&request.head.headers);
    let earlier = if is_resumed { formats.last(source, &caller) } else { None };
    if earlier == Some(Format::Xz) {
        formats.note(source, &caller, Format::Xz);
        return Ok((request.get(source, &caller).await?, Format::Xz));
    }

    let mut disk = None;
    match open_view(request, source, view, &mut disk).await {
        Ok(served) => {
            if can_fall_back {
                formats.note(source, &caller, Format::View);
            }
            Ok((served, Format::View))
        }
        Err(CacheError::NoRoom(cause)) if can_fall_back && earlier.is_none() => {
            if !formats.sent_as_xz().contains(source) {
                request.span().in_scope(|| {
                    tracing::warn!("no room for the views of {source}, so importers get the slower xz: {cause}");
                });
            }
            formats.note(source, &caller, Format::Xz);
            match disk {
                Some(disk) => Ok((disk, Format::Xz)),
                None => Ok((request.get(source, &caller).await?, Format::Xz)),
            }
        }
        Err(error) => Err(error),
    }
}

/// Leaves the xz in `disk` once that is stored, even if its view then fails.
async fn open_view(
    request: &RequestContext,
    source: &Key,
    view: View,
    disk: &mut Option<Served>,
) -> Result<Served, CacheError> {
    let cache = request.cache();
    let caller = request.caller();
    let mut opening = std::pin::pin!(async {
        let disk = disk.insert(cache.get(source, &caller, Need::Stored).await?);
        let (complete, derived) = cache.view(disk.as_complete()?, view, &caller).await?;
        let outcome = if disk.outcome == Outcome::Hit { derived } else { disk.outcome };
        Ok(Served { outcome, ..disk.turned_into(complete) })
    });
    // A view that is already derived is ready at once, and needs no span.
    match opening.as_mut().now_or_never() {
        Some(served) => served,
        None => request.slow_path(opening).await,
    }
}

async fn checksum(
    request: &RequestContext,
    name: &str,
    served: Served,
    algorithm: Algorithm,
) -> Result<Response, HttpError> {
    let sum = request.cache().checksum(served.as_complete()?, algorithm).await?;
    let name = request.query("filename").map_or_else(|| name.to_owned(), |chosen| safe_file_name(&chosen));
    let line = Complete::in_memory(format!("{sum}  {name}\n"), Some("text/plain; charset=utf-8".into()))?;
    let suffix = if algorithm == Algorithm::Sha256 { "sha256" } else { "sha512" };
    let mut headers = new_headers();
    set(&mut headers, header::CONTENT_DISPOSITION, disposition(&format!("{name}.{suffix}")));
    request.send_document(served.turned_into(line), headers).await
}

pub(super) fn file_headers(request: &RequestContext, name: &str) -> HeaderMap {
    let mut headers = new_headers();
    let usual = request.connection.last_file_headers.get(name, || FileHeaders {
        content_type: HeaderValue::from_static(asset::content_type(name)),
        disposition: disposition(name).try_into().ok(),
    });
    headers.insert(header::CONTENT_TYPE, usual.content_type);
    let disposition = match request.query("filename") {
        Some(chosen) => disposition(&chosen).try_into().ok(),
        None => usual.disposition,
    };
    if let Some(disposition) = disposition {
        headers.insert(header::CONTENT_DISPOSITION, disposition);
    }
    headers
}

fn safe_file_name(chosen: &str) -> String {
    let unsafe_anywhere = |c: char| c.is_control() || matches!(c, '/' | '\\' | '"');
    chosen.chars().take(LONGEST_FILE_NAME).map(|c| if unsafe_anywhere(c) { '_' } else { c }).collect()
}

/// RFC 6266: a plain name that every client can take, and beside it the exact one if that differs.
fn disposition(chosen: &str) -> String {
    let exact = safe_file_name(chosen);
    let plain = exact.replace(|c: char| !c.is_ascii(), "_");
    if plain == exact {
        return format!("attachment; filename=\"{plain}\"");
    }
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(&exact, NON_ALPHANUMERIC))
}
