//! Fetching and storing what is small enough to parse: manifests, scripts, lists, schematics and keys.

use std::sync::Arc;

use serde_json::Value;

use super::complete::Complete;
use super::error::{CacheError, blocking};
use super::ingest::{Conflict, Ingester, Route, describe};
use crate::fetch::{Download, FetchContext, FetchError};
use crate::model::{Key, Kind, clamp, links};
use crate::store::Store;

/// A list that goes on longer than this is going in circles.
const MOST_PAGES: usize = 1_000;

pub(super) async fn fetch(ingester: Arc<Ingester>, context: FetchContext) -> Result<Complete, CacheError> {
    let key = context.key.clone();
    let (mut body, first) = Download::collect(context.clone()).await?;
    if first.next_page.is_some() && matches!(key.kind(), Kind::Tags | Kind::Referrers) {
        body = join_pages(&context, &body, first.next_page).await?;
    }
    blocking(move || store(&ingester, &key, links::without_credentials(key.kind(), &body), first.media_type.as_deref()))
        .await?
}

/// Checks and stores upstream's answer. It is returned even if there is no room for it. Blocks.
pub(super) fn store(
    ingester: &Arc<Ingester>,
    key: &Key,
    body: Vec<u8>,
    stated_type: Option<&str>,
) -> Result<Complete, CacheError> {
    let unusable = |cause: &dyn std::fmt::Display| {
        FetchError::Unusable(format!("upstream's answer is unusable: {cause}; check --upstream and any proxy"))
    };
    if has_changed_shape(&ingester.store, key, &body) {
        return Err(unusable(&"it is not the kind of thing that it was").into());
    }
    let record = match describe(key, &body, stated_type) {
        Err(CacheError::Damaged(cause)) => return Err(unusable(&cause).into()),
        described => described?,
    };
    let (digest, media_type, first_child) =
        (record.digest, record.media_type.clone(), record.children.first().cloned());
    let mut ingest = ingester.begin(Route::Fetched);
    if let Err(error) = ingest.document(record, &body).and_then(|()| ingest.commit(Conflict::Refresh)) {
        tracing::warn!("cannot store {key}: {error}");
    }
    // When a pinned tag has moved, only its new manifest has these bytes.
    let mut entries = [Some(key), first_child.as_ref()].into_iter().filter_map(|name| ingester.store.get(name?));
    Ok(Complete { entry: entries.find(|entry| entry.digest == digest), ..Complete::in_memory(body, media_type) })
}

/// An error sent with a 200 must not replace a good list or key, so a new answer needs the old one's shape.
fn has_changed_shape(store: &Store, key: &Key, body: &[u8]) -> bool {
    let earlier =
        store.get(key).and_then(|entry| store.open_blob(&entry).ok()?.read(0, clamp(entry.size.min(16))).ok());
    let Some(earlier) = earlier else { return false };
    (earlier.starts_with(b"[") && body.trim_ascii_start().starts_with(b"{"))
        || (earlier.starts_with(b"-----BEGIN") && !body.trim_ascii_end().ends_with(b"-----"))
}

/// The stored list is the whole list, so that any page of it can be served.
async fn join_pages(context: &FetchContext, first: &[u8], mut next: Option<String>) -> Result<Vec<u8>, FetchError> {
    let field = if context.key.kind() == Kind::Tags { "tags" } else { "manifests" };
    let unusable = || FetchError::Unusable(format!("a page of upstream's list has no \"{field}\""));
    let mut whole: Value = serde_json::from_slice(first).map_err(|_| unusable())?;
    let mut size = first.len() as u64;
    for _ in 0..MOST_PAGES {
        if next.is_none() {
            return Ok(whole.to_string().into_bytes());
        }
        let (body, checkpoint) = Download::collect(FetchContext { page: next, ..context.clone() }).await?;
        size += body.len() as u64;
        context.check_size(size)?;
        let mut page: Value = serde_json::from_slice(&body).map_err(|_| unusable())?;
        if let Some(more) = page.get_mut(field).and_then(Value::as_array_mut) {
            whole.get_mut(field).and_then(Value::as_array_mut).ok_or_else(unusable)?.append(more);
        }
        next = checkpoint.next_page;
    }
    Err(FetchError::Unusable(format!("upstream's list has more than {MOST_PAGES} pages")))
}
