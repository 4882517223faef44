//! Bringing in one name with everything under it, and pinning it only when it is whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::Seeder;
use crate::cache::{CacheError, Caller, Complete, Need, blocking};
use crate::command::{CommandError, Context};
use crate::fetch::{FetchError, Retries};
use crate::model::manifest::{Manifest, Part};
use crate::model::{Key, Kind, Reference, links, text};
use crate::store::{Hold, Store, StoreError};

const PARTS_AT_ONCE: usize = 4;
/// A registry that fails only on signatures is reported after this, not after `--give-up-after`.
const SIGNATURE_PATIENCE: Duration = Duration::from_secs(5);

/// What an image's manifests name, as far as they have been read.
#[derive(Default)]
struct Parts {
    seen: HashSet<Key>,
    /// Assets and layers, with their sizes where a manifest states them.
    files: Vec<Part>,
    holds: Vec<Hold>,
}

impl Seeder {
    /// Returns the size of it all.
    pub(super) async fn pull_and_pin(&self, reference: &Reference, caller: &Caller) -> Result<u64, CommandError> {
        let (store, key) = (&self.cache.store, &reference.key);
        self.cache.admit(key, caller)?;
        let mut found_parts = Parts { holds: vec![store.hold(key)], ..Parts::default() };
        let pinned = store.get(reference.root()).filter(|entry| entry.pinned);
        // Signatures were looked for when it was pinned. Past the TTL, more may have come.
        let just_seeded = pinned.as_ref().is_some_and(|entry| !self.cache.is_past_ttl(entry, caller));

        let mut manifest = None;
        if key.kind().is_document() {
            let document = self.fetch(key, caller).await?;
            let entry = Arc::clone(document.stored_entry()?);
            let is_new = pinned.is_none_or(|pinned| pinned.digest != entry.digest);
            let signatures =
                (is_new || !just_seeded).then_some(if is_new { Signatures::Required } else { Signatures::Wanted });
            found_parts.holds.push(store.hold(&entry.name));
            self.read_documents(document, caller, signatures, &mut found_parts).await?;
            manifest = key
                .repository()
                .filter(|_| reference.root().kind() == Kind::Tag)
                .map(|repository| Key::manifest(repository, entry.digest));
        } else {
            found_parts.files.push(Part { key: key.clone(), size: 0, required: true });
        }
        self.fetch_files(found_parts.files, caller).await?;

        let (store, root) = (Arc::clone(store), reference.root().clone());
        let pin = move || {
            // A tag goes to the manifest that was just pulled, which moves it if it was pinned elsewhere.
            let is_stored = match manifest {
                Some(manifest) => store.pin_alias(&root, &manifest)?,
                None => !store.set_pins(std::slice::from_ref(&root), true)?.is_empty(),
            };
            if is_stored { Ok(store.total_size(&root)) } else { Err(CacheError::Vanished(root)) }
        };
        Ok(blocking(pin).await??)
    }

    async fn fetch(&self, key: &Key, caller: &Caller) -> Result<Complete, CacheError> {
        self.asked.lock().insert(key.clone());
        self.making_room(|| async {
            let object = self.cache.get(key, caller, Need::Stored).await?.as_complete()?.clone();
            object.stored_entry()?;
            Ok(object)
        })
        .await
    }

    /// Repeats `work` while it lacks room that the store can reclaim for a seed.
    async fn making_room<T, F: Future<Output = Result<T, CacheError>>>(
        &self,
        work: impl Fn() -> F,
    ) -> Result<T, CacheError> {
        loop {
            let (result, store) = (work().await, Arc::clone(&self.cache.store));
            let lacks_quota = |cause: &(dyn std::error::Error + Send + Sync + 'static)| match cause.downcast_ref() {
                Some(StoreError::OverQuota { needed, limit, .. }) => needed <= limit,
                _ => false,
            };
            if !matches!(&result, Err(CacheError::NoRoom(cause)) if lacks_quota(&**cause))
                || !blocking(move || store.reclaim()).await??
            {
                return result;
            }
        }
    }

    /// Reads every manifest before any layer is fetched, so that an image too large for the quota fails early.
    async fn read_documents(
        &self,
        root: Complete,
        caller: &Caller,
        signatures: Option<Signatures>,
        found_parts: &mut Parts,
    ) -> Result<(), CommandError> {
        let mut pending = vec![(root, signatures)];
        while let Some((document, signatures)) = pending.pop() {
            let name = document.stored_entry()?.name.clone();
            let mut parts = parts_of(&document).await?;
            parts.retain(|part| found_parts.seen.insert(part.key.clone()));
            let (documents, files): (Vec<_>, Vec<_>) =
                parts.into_iter().partition(|part| part.key.kind().is_document());
            found_parts.files.extend(files);

            let fetches = stream::iter(documents)
                .map(|part| async move { within(&part.key, self.fetch(&part.key, caller).await) });
            let found: Vec<Complete> = fetches.buffered(PARTS_AT_ONCE).try_collect().await?;
            pending.extend(found.into_iter().map(|document| (document, signatures)));

            if let (Some(signatures), Some(repository), Some(digest)) = (signatures, name.repository(), name.digest()) {
                for key in Key::signatures(repository, digest) {
                    if found_parts.seen.insert(key.clone()) {
                        // Nobody looks for the signatures of a signature.
                        pending
                            .extend(self.fetch_signature(&key, caller, signatures).await?.map(|found| (found, None)));
                    }
                }
            }
        }
        Ok(())
    }

    async fn fetch_signature(
        &self,
        key: &Key,
        caller: &Caller,
        signatures: Signatures,
    ) -> Result<Option<Complete>, CommandError> {
        let most = if signatures == Signatures::Required { Retries::For(SIGNATURE_PATIENCE) } else { Retries::None };
        let retries = caller.overrides.retries.unwrap_or(Retries::For(self.cache.settings.give_up_after)).min(most);
        match self.fetch(key, &caller.with_retries(retries)).await {
            Ok(found) => Ok(Some(found)),
            Err(cause) if cause.is_not_found() => Ok(None),
            // A registry without referrers may answer them with any kind of refusal, but an outage could hide one.
            Err(cause @ (CacheError::Fetch(FetchError::Unavailable(_)) | CacheError::NoRoom(_)))
                if signatures == Signatures::Required =>
            {
                within(key, Err(cause))
            }
            Err(cause) => {
                self.reporter.warn(format_args!("cannot look for a signature at {key}: {cause}"));
                Ok(None)
            }
        }
    }

    async fn fetch_files(&self, files: Vec<Part>, caller: &Caller) -> Result<(), CommandError> {
        let store = Arc::clone(&self.cache.store);
        let absent = files.iter().filter(|part| part.required && store.get(&part.key).is_none());
        let sizes: HashMap<_, _> = absent.map(|part| (part.key.digest(), part.size)).collect();
        let needed = sizes.values().copied().fold(0, u64::saturating_add);
        if needed > 0 {
            self.making_room(|| {
                let store = Arc::clone(&store);
                async move { Ok(blocking(move || store.check_room(needed)).await??) }
            })
            .await?;
        }
        let several = files.len() > 1;
        let fetches = stream::iter(files).map(|part| async move {
            match self.fetch_file(&part.key, caller).await {
                Err(cause) if !part.required && cause.is_not_found() => Ok(()),
                fetched if several => within(&part.key, fetched),
                fetched => Ok(fetched?),
            }
        });
        fetches.buffer_unordered(PARTS_AT_ONCE).try_collect().await
    }

    /// Says which pinned disks have no views, and what quota would hold them.
    pub(super) fn warn_of_missing_views(&self) {
        let store = &self.cache.store;
        let disks: Vec<_> = self
            .cache
            .views
            .without_room()
            .iter()
            .filter_map(|key| store.get(key))
            .filter(|disk| disk.pinned)
            .collect();
        let sizes: HashMap<_, _> =
            disks.iter().map(|disk| (disk.digest, disk.derived_size.unwrap_or(disk.size))).collect();
        if let Some(first) = disks.first() {
            // One more MiB covers the lists and schematics that come along.
            let quota = (store.usage().pinned_bytes + sizes.values().sum::<u64>()).div_ceil(1 << 20) + 1;
            self.reporter.warn(format_args!(
                "there is no room for the views of {} disks, such as {}, so importers get the much slower xz; \
 they fit with --max-size {quota}MiB on a volume of that size",
                disks.len(),
                first.name
            ));
        }
    }

    async fn fetch_file(&self, key: &Key, caller: &Caller) -> Result<(), CacheError> {
        let entry = Arc::clone(self.fetch(key, caller).await?.stored_entry()?);
        if !key.is_disk() {
            return Ok(());
        }
        // Deriving decodes all of it, which is the full check too.
        match self.cache.views.zstd(&entry, caller).await {
            // The seed ends with one warning for all such disks.
            Err(CacheError::NoRoom(_)) => {
                let (cache, entry) = (Arc::clone(&self.cache), self.cache.store.get(key).unwrap_or(entry));
                blocking(move || cache.verifier.verify(&entry, !entry.decoded, |_| {})).await?
            }
            derived => derived.map(drop),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signatures {
    /// Not being able to look is a failure.
    Required,
    Wanted,
}

/// Names the part that failed, unless the error already does.
fn within<T>(part: &Key, result: Result<T, CacheError>) -> Result<T, CommandError> {
    match result {
        Err(CacheError::Offline(_)) => Ok(result?),
        _ => result.context(part),
    }
}

/// What a stored document cannot do without. Signatures are not among it.
async fn parts_of(document: &Complete) -> Result<Vec<Part>, CacheError> {
    let entry = document.stored_entry()?;
    let required = |key: Key| Part { key, size: 0, required: true };
    match (entry.name.kind(), entry.name.repository()) {
        (Kind::Tag, Some(repository)) => Ok(vec![required(Key::manifest(repository, entry.digest))]),
        (Kind::Manifest | Kind::Referrers, Some(repository)) => {
            let manifest = Manifest::parse(&document.bytes().await?).map_err(CacheError::damaged)?;
            if let Some(digest) = manifest.unsupported_digest() {
                return Err(FetchError::Unusable(format!(
                    "it names {}, and only sha256 is supported",
                    text::quoted(digest)
                ))
                .into());
            }
            Ok(manifest.parts(repository))
        }
        (Kind::Pxe, _) => Ok(links::linked(Kind::Pxe, &document.bytes().await?).into_iter().map(required).collect()),
        _ => Ok(Vec::new()),
    }
}

/// What `key` needs offline and the store lacks, as far as can be told without a network.
pub(crate) async fn missing_parts(store: &Arc<Store>, key: &Key) -> Vec<Key> {
    let (mut pending, mut seen, mut missing) = (vec![key.clone()], HashSet::new(), Vec::new());
    while let Some(key) = pending.pop() {
        if !seen.insert(key.clone()) {
            continue;
        }
        let Some(entry) = store.get(&key) else {
            missing.push(key);
            continue;
        };
        pending
            .extend(entry.children.iter().filter(|child| child.is_signature() && store.get(child).is_some()).cloned());
        match Complete::open(store, entry).await {
            Ok(Some(object)) => match parts_of(&object).await {
                Ok(parts) => pending.extend(parts.into_iter().filter(|part| part.required).map(|part| part.key)),
                Err(_) => missing.push(key),
            },
            _ => missing.push(key),
        }
    }
    missing
}
