//! Bringing in one name with everything under it, and pinning it only when it is whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::Seeder;
use super::parts::parts_of;
use crate::cache::{CacheError, Caller, Complete, Need, blocking};
use crate::command::{CommandError, Context};
use crate::fetch::{FetchError, Retries};
use crate::model::manifest::Part;
use crate::model::{Key, Kind, Reference};
use crate::store::{Entry, Hold, Reclaimable, StoreError};

const PARTS_AT_ONCE: usize = 4;
/// A registry that fails only on signatures is reported after this, not after `--give-up-after`.
const SIGNATURE_PATIENCE: Duration = Duration::from_secs(5);

/// What an image's manifests name, as far as they have been read.
#[derive(Default)]
struct Parts {
    seen: HashSet<Key>,
    /// Assets and layers, with their sizes where a manifest states them.
    files: Vec<Part>,
    indexes: Vec<Arc<Entry>>,
    holds: Vec<Hold>,
}

/// What is looked for beside a manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signatures {
    /// Not being able to look is a failure.
    Required,
    Wanted,
    /// They were looked for a moment ago.
    Known,
    /// It is part of a signature, which has no signatures of its own and is for every platform.
    Inside,
}

impl Seeder {
    /// Returns the size of it all.
    pub(super) async fn pull_and_pin(&self, reference: &Reference, caller: &Caller) -> Result<u64, CommandError> {
        let (store, key, root) = (&self.cache.store, &reference.key, reference.root().clone());
        self.cache.admit(key, caller)?;
        let mut found = Parts { holds: vec![store.hold(key)], ..Parts::default() };
        let pinned = store.get(&root).filter(|entry| entry.pinned);
        // Signatures were looked for when it was pinned. Past the TTL, more may have come.
        let just_seeded = pinned.as_ref().is_some_and(|entry| !self.cache.is_past_ttl(entry, caller));
        let mut manifest = None;
        if key.kind().is_document() {
            self.progress.expect(&root, [&key.clone().into()]);
            let document = self.fetch(key, caller).await?;
            let entry = Arc::clone(document.stored_entry()?);
            let signatures = match pinned.filter(|pinned| pinned.digest == entry.digest) {
                None => Signatures::Required,
                Some(_) if just_seeded => Signatures::Known,
                Some(_) => Signatures::Wanted,
            };
            found.holds.push(store.hold(&entry.name));
            self.read_documents(&root, document, caller, signatures, &mut found).await?;
            manifest = key
                .repository()
                .filter(|_| root.kind() == Kind::Tag)
                .map(|repository| Key::manifest(repository, entry.digest));
        } else {
            found.files.push(key.clone().into());
        }
        self.progress.expect(&root, &found.files);
        self.fetch_files(found.files, caller).await?;

        let (store, owner, platforms) = (Arc::clone(store), self.owner, self.platforms.clone());
        let pin = move || {
            for index in found.indexes.iter().filter(|index| !(platforms.is_empty() && index.platforms.is_empty())) {
                store.add_platforms(&index.name, &platforms)?;
            }
            // A tag goes to the manifest that was just pulled, which moves it if it was pinned elsewhere.
            let is_stored = match manifest {
                Some(manifest) => store.pin_alias(&root, &manifest, owner)?,
                None => !store.set_pins(std::slice::from_ref(&root), Some(owner))?.is_empty(),
            };
            if is_stored { Ok(store.total_size(&root)) } else { Err(CacheError::Vanished(root)) }
        };
        Ok(blocking(pin).await??)
    }

    async fn fetch(&self, key: &Key, caller: &Caller) -> Result<Complete, CacheError> {
        self.making_room(Reclaimable::RetiredAndDerived, || async {
            let object = self.cache.get(key, caller, Need::Stored).await?.as_complete()?.clone();
            if object.entry.is_none() {
                self.check_room(object.size).await?;
            }
            object.stored_entry()?;
            Ok(object)
        })
        .await
    }

    async fn check_room(&self, needed: u64) -> Result<(), CacheError> {
        let store = Arc::clone(&self.cache.store);
        Ok(blocking(move || store.check_room(needed)).await??)
    }

    /// Repeats `work` while it lacks room that the store can reclaim for a seed.
    async fn making_room<T, F: Future<Output = Result<T, CacheError>>>(
        &self,
        what: Reclaimable,
        work: impl Fn() -> F,
    ) -> Result<T, CacheError> {
        loop {
            let evictions = self.cache.store.evictions();
            let result = work().await;
            let Err(CacheError::NoRoom(cause)) = &result else { return result };
            let Some(&(StoreError::OverQuota { needed, .. } | StoreError::DiskFull { needed, .. })) =
                cause.downcast_ref()
            else {
                return result;
            };
            let store = Arc::clone(&self.cache.store);
            // Another seed may have just reclaimed enough for both.
            if !blocking(move || store.reclaim(needed, what)).await?? && self.cache.store.evictions() == evictions {
                return result;
            }
        }
    }

    /// Reads every manifest before any layer is fetched, so that an image too large for the quota fails early.
    async fn read_documents(
        &self,
        root: &Key,
        first: Complete,
        caller: &Caller,
        signatures: Signatures,
        found: &mut Parts,
    ) -> Result<(), CommandError> {
        let mut pending = vec![(first, signatures)];
        while let Some((document, signatures)) = pending.pop() {
            let entry = document.stored_entry()?;
            let mut parts =
                parts_of(&document, if signatures == Signatures::Inside { &[] } else { &self.platforms }).await?;
            if entry.name.kind() == Kind::Manifest
                && signatures != Signatures::Inside
                && parts.iter().any(|part| part.key.kind() == Kind::Manifest)
            {
                found.indexes.push(Arc::clone(entry));
            }
            parts.retain(|part| found.seen.insert(part.key.clone()));
            let (documents, files): (Vec<_>, Vec<_>) =
                parts.into_iter().partition(|part| part.key.kind().is_document());
            found.files.extend(files);
            self.progress.expect(root, &documents);
            let fetches = stream::iter(documents)
                .map(|part| async move { within(&part.key, self.fetch(&part.key, caller).await) });
            let children: Vec<Complete> = fetches.buffered(PARTS_AT_ONCE).try_collect().await?;
            pending.extend(children.into_iter().map(|document| (document, signatures)));
            let looks = matches!(signatures, Signatures::Required | Signatures::Wanted);
            let Some((repository, digest)) = entry.name.repository().zip(entry.name.digest()).filter(|_| looks) else {
                continue;
            };
            for key in Key::attachments(repository, digest).filter(|key| found.seen.insert(key.clone())) {
                let Some(attached) = self.fetch_signature(&key, caller, signatures).await? else { continue };
                pending.push((attached, Signatures::Inside));
                // The first release listed no attestation or SBOM under a manifest, so its pin would not cover them.
                if !entry.children.contains(&key) {
                    let (store, entry) = (Arc::clone(&self.cache.store), Arc::clone(entry));
                    blocking(move || store.update(&entry, |record| record.children.push(key))).await??;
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
        let absent = files.iter().filter(|part| part.required && self.cache.store.get(&part.key).is_none());
        let sizes: HashMap<_, _> = absent.map(|part| (part.key.digest(), part.size)).collect();
        let needed = sizes.values().copied().fold(0, u64::saturating_add);
        if needed > 0 {
            self.making_room(Reclaimable::RetiredAndDerived, || self.check_room(needed)).await?;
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

    async fn fetch_file(&self, key: &Key, caller: &Caller) -> Result<(), CacheError> {
        let fetched = Arc::clone(self.fetch(key, caller).await?.stored_entry()?);
        if !key.is_disk() {
            return Ok(());
        }
        let entry = || self.cache.store.get(key).unwrap_or_else(|| Arc::clone(&fetched));
        // Deriving decodes all of it, which is the full check too.
        match self.making_room(Reclaimable::Retired, || async { self.cache.views.zstd(&entry(), caller).await }).await {
            // The seed ends with one warning for all such disks.
            Err(CacheError::NoRoom(_)) => {
                let (verifier, entry) = (self.cache.verifier.clone(), entry());
                blocking(move || verifier.verify(&entry, !entry.decoded, |_| {})).await?
            }
            derived => derived.map(drop),
        }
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
}

/// Names the part that failed, unless the error already does.
fn within<T>(part: &Key, result: Result<T, CacheError>) -> Result<T, CommandError> {
    match result {
        Err(CacheError::Offline(_)) => Ok(result?),
        _ => result.context(part),
    }
}
