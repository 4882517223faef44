//! Fetching and storing what is small enough to parse: manifests, scripts, lists, schematics and keys.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::download::{Checkpoint, Course, Download, Interruption};
use super::flight::Phase;
use super::{Cache, CacheError, Complete, blocking};
use crate::model::manifest::{self, Manifest};
use crate::model::{Digest, Key, Kind, links, schematic};
use crate::store::{Entry, Eviction, Record, StoreError};

/// A list that goes on longer than this is going in circles.
const MOST_PAGES: usize = 1_000;
/// Upstream answers for any schematic or referrers list that a client makes up. Each costs memory, but next to no quota.
const MOST_MADE_UP: usize = 5_000;

impl Cache {
    pub(super) async fn fill_document(self: &Arc<Self>, course: &Course) -> Result<Phase, CacheError> {
        let kind = course.key.kind();
        let (mut body, first) = fetch_page(course).await?;
        if first.next_page.is_some() && matches!(kind, Kind::Tags | Kind::Referrers) {
            body = join_pages(course, &body, first.next_page).await?;
        }
        if links::has_links(kind) {
            body = links::without_credentials(kind, &body);
        }
        let (cache, key) = (Arc::clone(self), course.key.clone());
        blocking(move || {
            let described = describe(&key, &body, first.media_type.as_deref());
            let record = cache.check_successor(&key, &body).and(described).map_err(|cause| {
                CacheError::BadUpstream(format!(
                    "upstream's answer is unusable: {cause}; check --upstream and any proxy"
                ))
            })?;
            let media_type = record.media_type.clone();
            let entry =
                cache.store_document(record, &body).inspect_err(|error| tracing::warn!("cannot store {key}: {error}"));
            Ok(Phase::Done(Complete { entry: entry.ok().flatten(), ..Complete::in_memory(body, media_type) }))
        })
        .await?
    }

    /// An error sent with a 200 must not replace a good list or key, so a new answer needs the old one's shape.
    fn check_successor(&self, key: &Key, body: &[u8]) -> Result<(), String> {
        let start = |entry: Arc<Entry>| {
            self.store.open_blob(&entry).ok()?.read(0, super::object::clamp(entry.size.min(16))).ok()
        };
        let Some(earlier) = self.store.get(key).and_then(start) else { return Ok(()) };
        let no_longer_a_list = earlier.starts_with(b"[") && body.trim_ascii_start().starts_with(b"{");
        let no_longer_pem = earlier.starts_with(b"-----BEGIN") && !body.trim_ascii_end().ends_with(b"-----");
        if no_longer_a_list || no_longer_pem {
            Err("it is not the kind of thing that it was".to_owned())
        } else {
            Ok(())
        }
    }

    /// Returns the entry that has these bytes now. For a pinned tag that has moved, that is the new manifest's.
    pub(super) fn store_document(&self, mut record: Record, body: &[u8]) -> Result<Option<Arc<Entry>>, StoreError> {
        let by_digest = record.name.repository().map(|repository| Key::manifest(&repository, record.digest));
        let by_digest = by_digest.filter(|_| record.name.kind() == Kind::Tag);
        let unchanged = self.store.get(&record.name).filter(|entry| entry.digest == record.digest);
        if let Some(entry) = unchanged
            && by_digest.as_ref().is_none_or(|key| self.store.get(key).is_some())
            && self
                .store
                .open_blob(&entry)
                .is_ok_and(|blob| blob.read(0, body.len()).is_ok_and(|stored| stored == body))
        {
            entry.confirm();
            self.store.touch(&entry);
            return Ok(Some(entry));
        }

        let sealed = self.store.stage_bytes(body, Eviction::Now)?;
        let mut edit = self.store.edit();
        edit.supply(sealed);
        if let Some(key) = by_digest.as_ref().filter(|key| edit.get(key).is_none())
            && let Ok(manifest) = describe(key, body, record.media_type.as_deref())
        {
            edit.put(manifest);
        }
        record.pinned = edit.get(&record.name).is_some_and(|earlier| earlier.pinned);
        let frozen = by_digest.filter(|_| record.pinned);
        let name = frozen.clone().unwrap_or_else(|| record.name.clone());
        if frozen.is_none() {
            edit.put(record);
        }
        let entry = edit.get(&name);
        edit.commit()?;
        if matches!(name.kind(), Kind::Referrers | Kind::Schematic) {
            self.store.trim_kind(name.kind(), MOST_MADE_UP)?;
        }
        self.announce();
        Ok(entry)
    }
}

/// Checks that `body` is what `key` names, and works out what goes with it.
pub(crate) fn describe(key: &Key, body: &[u8], stated_type: Option<&str>) -> Result<Record, String> {
    let mut record = Record::new(key.clone(), Digest::of(body), body.len() as u64);
    let stated_type =
        stated_type.filter(|name| name.len() <= 255 && name.bytes().all(|b| b == b' ' || b.is_ascii_graphic()));
    let start = body.trim_ascii_start();
    if start.is_empty() || start.starts_with(b"<") {
        return Err("it is empty, or a web page".to_owned());
    }
    let media_type = match (key.kind(), key.repository()) {
        (kind @ (Kind::Tag | Kind::Manifest | Kind::Referrers), Some(repository)) => {
            let stated_type = stated_type.filter(|name| name.starts_with("application/vnd."));
            // A kind of manifest that we cannot read is still served, if its digest or its type vouches for it.
            let vouched_for = kind == Kind::Manifest || (stated_type.is_some() && is_json(body));
            let manifest = Manifest::parse(body)
                .or_else(|cause| if vouched_for { Ok(Manifest::default()) } else { Err(cause) })?;
            record.children = manifest.parts(&repository).into_iter().map(|part| part.key).collect();
            match kind {
                Kind::Tag => record.children = vec![Key::manifest(&repository, record.digest)],
                Kind::Manifest => record.children.extend(Key::signatures(&repository, record.digest)),
                _ => {}
            }
            let own_type = if kind == Kind::Referrers { manifest::INDEX } else { manifest.media_type() };
            stated_type.unwrap_or(own_type).to_owned()
        }
        (Kind::Pxe, _) if !start.starts_with(b"#!ipxe") || str::from_utf8(body).is_err() => {
            return Err("it is not an iPXE script".to_owned());
        }
        (Kind::Pxe, _) => {
            record.children = links::linked(Kind::Pxe, body);
            stated_type.unwrap_or("text/plain").to_owned()
        }
        (Kind::Schematic, _) => {
            record.fingerprints.extend(schematic::fingerprint(body));
            stated_type.unwrap_or("application/yaml").to_owned()
        }
        (Kind::SigningKey, _) => stated_type.unwrap_or("application/x-pem-file").to_owned(),
        _ if is_json(body) => stated_type.unwrap_or("application/json").to_owned(),
        _ => return Err("it is not JSON, or it reports an error".to_owned()),
    };
    let mut seen = HashSet::new();
    record.children.retain(|child| seen.insert(child.clone()));
    record.media_type = Some(media_type.into());
    Ok(record)
}

/// Whole JSON, other than an error's.
fn is_json(body: &[u8]) -> bool {
    match serde_json::from_slice::<HashMap<String, Option<IgnoredAny>>>(body) {
        Ok(fields) => !fields.contains_key("errors") && !fields.contains_key("error"),
        Err(_) => serde_json::from_slice::<IgnoredAny>(body).is_ok(),
    }
}

async fn fetch_page(course: &Course) -> Result<(Vec<u8>, Checkpoint), CacheError> {
    let mut download = Download::new(course.clone(), Checkpoint::default());
    let mut body = Vec::new();
    loop {
        match download.next().await {
            Ok(Some(bytes)) => body.extend_from_slice(&bytes),
            Ok(None) => return Ok((body, download.so_far().clone())),
            Err(Interruption::Rebuilt) => {
                body.clear();
                download.restart()?;
            }
            Err(Interruption::Failed(error)) => return Err(error),
        }
    }
}

/// The stored list is the whole list, so that any page of it can be served.
async fn join_pages(course: &Course, first: &[u8], mut next: Option<String>) -> Result<Vec<u8>, CacheError> {
    let field = if course.key.kind() == Kind::Tags { "tags" } else { "manifests" };
    let unusable = || CacheError::BadUpstream(format!("a page of upstream's list has no \"{field}\""));
    let mut whole: Value = serde_json::from_slice(first).map_err(|_| unusable())?;
    let mut size = first.len() as u64;
    for _ in 0..MOST_PAGES {
        let Some(page) = next else { return Ok(whole.to_string().into_bytes()) };
        let mut course = course.clone();
        course.page = Some(page);
        let (body, checkpoint) = fetch_page(&course).await?;
        size += body.len() as u64;
        course.check_size(size)?;
        let mut page: Value = serde_json::from_slice(&body).map_err(|_| unusable())?;
        if let Some(more) = page.get_mut(field).and_then(Value::as_array_mut) {
            whole.get_mut(field).and_then(Value::as_array_mut).ok_or_else(unusable)?.append(more);
        }
        next = checkpoint.next_page;
    }
    Err(CacheError::TooLarge(format!("upstream's list has more than {MOST_PAGES} pages")))
}
