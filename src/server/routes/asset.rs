//! `/image/S/V/A`, its views and its checksums.

use axum::response::Response;
use futures_util::FutureExt;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::cache::{CacheError, Complete, Format, Need, Served};
use crate::model::{Algorithm, AssetRequest, Key, View, asset};
use crate::server::conditions::asks_for_range;
use crate::server::context::RequestContext;
use crate::server::error::HttpError;
use crate::server::respond::{new_headers, set};
use crate::telemetry::Outcome;

const LONGEST_FILE_NAME: usize = 255;

pub(super) async fn get(request: &RequestContext, asset: &AssetRequest) -> Result<Response, HttpError> {
    let (cache, caller, key) = (request.cache(), request.caller(), &asset.key);
    if let Some(signed) = key.with_suffix(".sigstore.json", "")
        && cache.view_for(&AssetRequest { key: signed, ..*asset }).is_some()
    {
        cache.admit(key, &caller)?;
        let message = "a view has no signature, since its bytes are the cache's own; verify the .raw.xz instead";
        return Err(HttpError::new(StatusCode::NOT_FOUND, message));
    }
    let served = match cache.view_for(asset) {
        Some((source, view)) => match get_view(request, &source, view, asset).await? {
            (served, Format::View) => served,
            (served, Format::Xz) => return request.send_file(served, file_headers(request, &key.last_segment())).await,
        },
        None if asset.checksum.is_some() => request.slow_path(cache.get(key, &caller, Need::Stored)).await?,
        None => request.get(key, &caller).await?,
    };
    if let Some(algorithm) = asset.checksum {
        return request.slow_path(checksum(request, &key.last_segment(), served, algorithm)).await;
    }
    let mut headers = file_headers(request, &key.last_segment());
    if let Some(view) = asset.prefixed_view() {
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
    let (cache, caller) = (request.cache(), request.caller());
    let (formats, can_fall_back) = (&cache.views.formats, asset.prefixed_view().is_some() && asset.checksum.is_none());
    // A range goes on with a download. Any other request starts afresh.
    let earlier =
        (can_fall_back && asks_for_range(&request.head.headers)).then(|| formats.last(source, &caller)).flatten();
    let mut disk = None;
    if earlier != Some(Format::Xz) {
        // A view that is already derived is ready at once, and needs no span.
        let mut pending = Box::pin(async {
            let disk = disk.insert(cache.get(source, &caller, Need::Stored).await?);
            let (complete, derived) = cache.view(disk.as_complete()?, view, &caller).await?;
            let outcome = if disk.outcome == Outcome::Hit { derived } else { disk.outcome };
            Ok(Served { outcome, ..disk.turned_into(complete) })
        });
        let served = match pending.as_mut().now_or_never() {
            Some(served) => served,
            None => request.slow_path(&mut pending).await,
        };
        drop(pending);
        match served {
            Err(CacheError::NoRoom(cause)) if can_fall_back && earlier.is_none() => {
                if !formats.sent_as_xz().contains(source) {
                    request.span().in_scope(|| {
                        tracing::warn!("no room for the views of {source}, so importers get the slower xz: {cause}");
                    });
                }
            }
            served => {
                let served = served?;
                if can_fall_back {
                    formats.note(source, &caller, Format::View);
                }
                return Ok((served, Format::View));
            }
        }
    }
    formats.note(source, &caller, Format::Xz);
    match disk {
        Some(disk) => Ok((disk, Format::Xz)),
        None => Ok((request.get(source, &caller).await?, Format::Xz)),
    }
}

async fn checksum(
    request: &RequestContext,
    name: &str,
    served: Served,
    algorithm: Algorithm,
) -> Result<Response, HttpError> {
    let sum = request.cache().checksums.of(served.as_complete()?, algorithm, &request.caller()).await?;
    let name = request.query("filename").map_or_else(|| name.to_owned(), |chosen| safe_file_name(&chosen));
    let line = Complete::in_memory(format!("{sum}  {name}\n"), Some("text/plain; charset=utf-8".into()))?;
    let suffix = if algorithm == Algorithm::Sha256 { "sha256" } else { "sha512" };
    let mut headers = new_headers();
    set(&mut headers, header::CONTENT_DISPOSITION, disposition(&format!("{name}.{suffix}")));
    request.send_document(served.turned_into(line), headers).await
}

pub(super) fn file_headers(request: &RequestContext, name: &str) -> HeaderMap {
    let mut headers = new_headers();
    let usual = || (HeaderValue::from_static(asset::content_type(name)), disposition(name).try_into().ok());
    let (content_type, usual) = request.connection.last_file_headers.get(name, usual);
    headers.insert(header::CONTENT_TYPE, content_type);
    if let Some(disposition) = request.query("filename").map_or(usual, |chosen| disposition(&chosen).try_into().ok()) {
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
