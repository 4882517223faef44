//! `/image/S/V/A`, its views and its checksums.

use axum::response::Response;
use futures_util::FutureExt;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::cache::{Complete, Need, Served};
use crate::model::{Algorithm, AssetRequest, asset};
use crate::server::context::RequestContext;
use crate::server::error::HttpError;
use crate::server::respond::{new_headers, set};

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
        Some((source, view)) => {
            // A view that is already derived is ready at once, and needs no span.
            let mut served = Box::pin(cache.view(&source, view, &caller));
            match served.as_mut().now_or_never() {
                Some(served) => served?,
                None => request.slow_path(served).await?,
            }
        }
        None if asset.checksum.is_some() => request.slow_path(cache.get(key, &caller, Need::Stored)).await?,
        None => request.get(key, &caller).await?,
    };
    if let Some(algorithm) = asset.checksum {
        return request.slow_path(checksum(request, &key.last_segment(), served, algorithm)).await;
    }
    let mut headers = file_headers(request, &key.last_segment());
    if asset.under_zstd && key.is_disk() {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/zstd"));
    }
    request.send_file(served, headers).await
}

async fn checksum(
    request: &RequestContext,
    name: &str,
    served: Served,
    algorithm: Algorithm,
) -> Result<Response, HttpError> {
    let sum = request.cache().checksums.of(served.as_complete()?, algorithm, &request.caller()).await?;
    let name = request.query("filename").map_or_else(|| name.to_owned(), |chosen| safe_file_name(&chosen));
    let line = Complete::in_memory(format!("{sum}  {name}\n"), Some("text/plain; charset=utf-8".into()));
    let suffix = if algorithm == Algorithm::Sha256 { "sha256" } else { "sha512" };
    let mut headers = new_headers();
    set(&mut headers, header::CONTENT_DISPOSITION, disposition(&format!("{name}.{suffix}")));
    request.send_document(Served::complete(line, served.outcome), headers).await
}

pub(super) fn file_headers(request: &RequestContext, name: &str) -> HeaderMap {
    let mut headers = new_headers();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(asset::content_type(name)));
    let disposition = match request.query("filename") {
        Some(chosen) => disposition(&chosen).try_into().ok(),
        None => request.connection.last_disposition.get(name, || disposition(name).try_into().ok()),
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
