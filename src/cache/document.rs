//! Fetching and storing what is small enough to parse: manifests, scripts, lists, schematics and keys.

use std::sync::Arc;

use super::complete::{Complete, PARSING_FACTOR};
use super::error::{CacheError, blocking};
use super::ingest::{Conflict, Ingester, Route, describe};
use crate::fetch::{Checkpoint, Download, DownloadError, FetchContext, FetchError, Policy, Retries};
use crate::memory::{self, Lease};
use crate::model::manifest::Manifest;
use crate::model::{Digest, Key, Kind, LARGEST_DOCUMENT, RawList, links, to_usize};
use crate::store::{LISTED_NAME_MEMORY, Store};
use crate::upstream::Source;

/// A list that goes on longer than this is going in circles.
const MOST_PAGES: usize = 1_000;
/// A manifest that lists more is stored only while the index has room for their names.
const USUAL_PARTS: usize = 256;

pub(super) async fn fetch(ingester: Arc<Ingester>, context: FetchContext) -> Result<Complete, CacheError> {
    let key = context.key.clone();
    if let Some(unchanged) = confirm_tag(&ingester.store, &context).await? {
        return Ok(unchanged);
    }
    if key.kind() == Kind::Manifest {
        let ingester = Arc::clone(&ingester);
        let key = key.clone();
        if let Some(shared) = blocking(move || share_manifest(&ingester, &key)).await? {
            return Ok(shared);
        }
    }
    let mut allowance = Allowance::default();
    let (mut body, first) = collect_whole(context, &mut allowance).await?;
    allowance.cover_parsing(body.len()).await?;
    blocking(move || {
        if key.kind() == Kind::Tags {
            body = with_sorted_tags(&body).unwrap_or(body);
        }
        let _allowance = allowance;
        let clean = links::without_credentials(key.kind(), &body);
        drop(body);
        let stored = store(&ingester, &key, clean, first.media_type.as_deref())?;
        if let Some(entry) = stored.entry.as_ref().filter(|_| key.kind() == Kind::Versions) {
            let _ = ingester.store.update(entry, |record| record.server = first.server.map(Arc::from));
        }
        Ok(Complete { is_another_caches: first.is_stale, ..stored })
    })
    .await?
}

/// Stores the manifest `key` from another repository's copy, if an index of its own repository names it. Blocks.
fn share_manifest(ingester: &Arc<Ingester>, key: &Key) -> Option<Complete> {
    let digest = key.digest().filter(|_| ingester.store.has_parent(key))?;
    let (blob, size) = ingester.store.open_digest(digest).ok().filter(|(_, size)| *size <= LARGEST_DOCUMENT)?;
    let _lease = memory::try_take(to_usize(size) * PARSING_FACTOR).ok()?;
    let body = blob.read(0, to_usize(size)).ok().filter(|body| Digest::of(body) == digest)?;
    // Without a type of its own, only upstream can say what it is.
    Manifest::parse(&body).ok().filter(Manifest::states_its_type)?;
    store(ingester, key, body.to_vec(), None).ok()
}

/// The specification asks for this order, which docker-registry does not keep. `None` if there is nothing to change.
fn with_sorted_tags(body: &[u8]) -> Option<Vec<u8>> {
    let mut list = RawList::parse(body, "tags").filter(|list| !list.items.is_sorted_by_key(|tag| tag.get()))?;
    list.items.sort_unstable_by_key(|tag| tag.get());
    Some(list.to_vec())
}

/// Returns the stored tag if a `HEAD` shows that it has not moved. Docker Hub counts only a `GET` against its quota.
async fn confirm_tag(store: &Arc<Store>, context: &FetchContext) -> Result<Option<Complete>, CacheError> {
    let key = &context.key;
    let Some(entry) = store.get(key).filter(|_| key.kind() == Kind::Tag) else { return Ok(None) };
    if Download::new(context.clone(), Checkpoint::default()).stated_digest().await? != Some(entry.digest) {
        return Ok(None);
    }
    entry.confirm();
    Complete::open(store, entry).await
}

/// The memory for a document, which grows as the document arrives.
#[derive(Default)]
struct Allowance(Lease);

impl Allowance {
    /// A vector that grows by doubling takes up to twice what it holds.
    async fn cover_receiving(&mut self, received: usize, stated: Option<u64>) -> Result<(), CacheError> {
        let size = stated.map_or(received, to_usize);
        Ok(self.0.grow_to(2 * received, size * PARSING_FACTOR).await?)
    }

    async fn cover_parsing(&mut self, size: usize) -> Result<(), CacheError> {
        Ok(self.0.grow_to(size * PARSING_FACTOR, 0).await?)
    }
}

/// Reads a document. A list's pages all come from one source, since another's cursor would lead into another list.
async fn collect_whole(
    mut context: FetchContext,
    allowance: &mut Allowance,
) -> Result<(Vec<u8>, Checkpoint), CacheError> {
    loop {
        let (body, download) = collect(context.clone(), allowance, 0).await?;
        let mut first = download.so_far().clone();
        let has_upstream = context.policy().candidates.iter().any(|candidate| candidate.source.is_upstream());
        first.is_stale |=
            context.key.kind().is_changeable() && has_upstream && download.source().is_some_and(Source::is_peers);
        let is_paged = first.next_page.is_some() && matches!(context.key.kind(), Kind::Tags | Kind::Referrers);
        let Some(source) = download.source().filter(|_| is_paged).cloned() else { return Ok((body, first)) };
        drop(download);
        let (mut same, others) = split_by_source(&context.policy(), &source);
        let has_fallback = others.candidates.iter().any(|other| other.source.is_upstream());
        if has_fallback {
            same.retries = Retries::None;
        }
        match join_pages(&context.under(same), body, first.next_page.clone(), allowance).await {
            Ok(whole) => return Ok((whole, first)),
            Err(CacheError::Fetch(_)) if has_fallback => context = context.under(others),
            Err(error) => return Err(error),
        }
    }
}

/// The policy with only `source`, and with only the others.
fn split_by_source(policy: &Policy, source: &Source) -> (Policy, Policy) {
    let (same, others) = policy.candidates.iter().cloned().partition(|candidate| candidate.id() == source.id());
    (Policy { candidates: same, ..policy.clone() }, Policy { candidates: others, ..policy.clone() })
}

/// Reads a page that follows `earlier` bytes, starting over if it is rebuilt meanwhile.
async fn collect(
    context: FetchContext,
    allowance: &mut Allowance,
    earlier: usize,
) -> Result<(Vec<u8>, Download), CacheError> {
    let mut download = Download::new(context, Checkpoint::default());
    let mut body = Vec::new();
    loop {
        match download.next().await {
            Ok(Some(bytes)) => {
                let received = earlier + body.len() + bytes.len();
                let so_far = download.so_far();
                download.context().check_size(received as u64)?;
                allowance
                    .cover_receiving(received, so_far.size.filter(|_| earlier == 0 && so_far.next_page.is_none()))
                    .await?;
                body.extend_from_slice(&bytes);
            }
            Ok(None) => return Ok((body, download)),
            Err(DownloadError::Upstream(FetchError::Rebuilt)) => {
                body.clear();
                download.restart()?;
            }
            Err(error) => return Err(error.into()),
        }
    }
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
    let digest = record.digest;
    let media_type = record.media_type.clone();
    let first_child = record.children.first().cloned();
    let mut ingest = ingester.begin(Route::Fetched);
    let parts = key.repository().and_then(|repository| Some(Manifest::parse(&body).ok()?.parts(repository).len()));
    if let Some(parts) = parts.filter(|parts| *parts > USUAL_PARTS)
        && !memory::index_has_room(parts * LISTED_NAME_MEMORY)
    {
        tracing::warn!("cannot store {key}, which lists {parts} parts: {}", memory::Exhausted);
    } else if let Err(error) = ingest.document(record, &body).map(drop).and_then(|()| ingest.commit(Conflict::Refresh))
    {
        tracing::warn!("cannot store {key}: {error}");
    }
    // When a pinned tag has moved, only its new manifest has these bytes.
    let mut entries = [Some(key), first_child.as_ref()].into_iter().filter_map(|name| ingester.store.get(name?));
    let stored = entries.find(|entry| entry.digest == digest);
    match stored.and_then(|entry| Some((ingester.store.open_blob(&entry).ok()?, entry))) {
        Some((blob, entry)) => Ok(Complete { media_type, ..Complete::stored(entry, blob) }),
        None => Complete::in_memory(body, media_type),
    }
}

/// An error sent with a 200 must not replace a good list or key, so a new answer needs the old one's shape.
fn has_changed_shape(store: &Store, key: &Key, body: &[u8]) -> bool {
    let earlier =
        store.get(key).and_then(|entry| store.open_blob(&entry).ok()?.read(0, to_usize(entry.size.min(16))).ok());
    let Some(earlier) = earlier else { return false };
    (earlier.starts_with(b"[") && body.trim_ascii_start().starts_with(b"{"))
        || (earlier.starts_with(b"-----BEGIN") && !body.trim_ascii_end().ends_with(b"-----"))
}

/// The stored list is the whole list, so that any page of it can be served.
async fn join_pages(
    context: &FetchContext,
    first: Vec<u8>,
    mut next: Option<String>,
    allowance: &mut Allowance,
) -> Result<Vec<u8>, CacheError> {
    let field = if context.key.kind() == Kind::Tags { "tags" } else { "manifests" };
    let unusable = || FetchError::Unusable(format!("a page of upstream's list has no \"{field}\""));
    let mut pages = vec![first];
    while pages.len() <= MOST_PAGES {
        let earlier = pages.iter().map(Vec::len).sum();
        if next.is_none() {
            allowance.cover_parsing(earlier).await?;
            let mut lists = pages.iter().map(|page| RawList::parse(page, field).ok_or_else(unusable));
            let mut whole = lists.next().ok_or_else(unusable)??;
            lists.try_for_each(|list| list.map(|list| whole.items.extend(list.items)))?;
            return Ok(whole.to_vec());
        }
        let (body, download) =
            collect(FetchContext { page: next.take(), ..context.clone() }, allowance, earlier).await?;
        pages.push(body);
        next.clone_from(&download.so_far().next_page);
    }
    Err(FetchError::Unusable(format!("upstream's list has more than {MOST_PAGES} pages")).into())
}
