//! A stored `.raw.xz` as zstd and as a plain disk. Both come from one derived file.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tracing::Instrument;

use super::caller::Caller;
use super::complete::{Complete, Content, Identity};
use super::disk::{Derived, DiskView};
use super::error::{CacheError, blocking};
use super::flight::{Flights, Job, Phase};
use super::ingest::{Conflict, Ingester, Route};
use super::verify::Verifier;
use crate::codec::{self, Disk};
use crate::model::{Digest, Key};
use crate::store::{Blob, Entry};
use crate::telemetry::Outcome;

pub(crate) struct Views {
    pub(super) ingester: Arc<Ingester>,
    pub(super) verifier: Verifier,
    pub(super) flights: Arc<Flights>,
    /// Seek tables that have been read, for as long as their blobs stay open.
    pub(super) open_disks: Mutex<Vec<(Weak<Blob>, Arc<Disk>)>>,
}

impl Views {
    pub(crate) fn close_unused(&self) {
        self.open_disks.lock().retain(|(blob, _)| blob.strong_count() > 0);
    }

    /// Returns the zstd form of `source`, deriving it first if need be.
    pub(crate) async fn zstd(
        self: &Arc<Self>,
        source: &Arc<Entry>,
        caller: &Caller,
    ) -> Result<(Complete, Outcome), CacheError> {
        let (store, key) = (&self.ingester.store, Key::view(source.digest));
        let current = || store.get(&key).filter(|view| view.version == Some(codec::VIEW_VERSION));
        // A second round follows only when a stored view turns out to be lost.
        for _ in 0..3 {
            if let Some(entry) = current()
                && let Some(complete) = Complete::open(store, entry).await?
            {
                return Ok((complete, Outcome::Hit));
            }
            let flight = self.flights.join(
                Job::Object(key.clone()),
                caller,
                || current().is_some(),
                |_| {
                    let span = tracing::error_span!(parent: None, "view", path = %source.name, id = %caller.id);
                    let (views, source, hold) = (Arc::clone(self), Arc::clone(source), store.hold(&source.name));
                    async move {
                        let _held = (hold, views.verifier.decoder.acquire().await);
                        blocking(move || views.derive(&source)).await?.map(Phase::Done)
                    }
                    .instrument(span)
                },
            )?;
            if let Some(flight) = flight {
                let outcome = flight.outcome;
                return Ok((flight.result().await?, outcome));
            }
        }
        Err(CacheError::Vanished(key))
    }

    fn derive(&self, source: &Entry) -> Result<Complete, CacheError> {
        let (store, key) = (&self.ingester.store, Key::view(source.digest));
        if let Some(outdated) = store.get(&key) {
            store.forget(&outdated)?;
        }
        let (xz, mut ingest) = (store.open_blob(source)?, self.ingester.begin(Route::Fetched));
        let mut writer = ingest.writer(None)?;
        let derived = self.verifier.decoder.run(|job| codec::derive(xz.file(), source.size, job, &mut writer));
        self.verifier.set_aside_if_damaged(source, &xz, derived)?;
        store.update(source, |record| record.decoded = true)?;
        let blob = Arc::clone(writer.blob());
        let digest = ingest.seal(writer)?;
        ingest.name(&key, digest, None)?.version = Some(codec::VIEW_VERSION);
        ingest.commit(Conflict::Keep)?;
        Ok(Complete::stored(store.get(&key).ok_or_else(|| CacheError::Vanished(source.name.clone()))?, blob))
    }

    /// Opens the plain disk inside `zstd`, which was derived from the blob `source`.
    pub(super) async fn raw(&self, zstd: Complete, source: Digest) -> Result<Complete, CacheError> {
        let (Content::File(blob), Identity::Digest(digest)) = (zstd.content, zstd.identity) else {
            return Err(CacheError::Abandoned);
        };
        let known = self.open_disks.lock().iter().find(|(open, _)| open.as_ptr() == Arc::as_ptr(&blob)).cloned();
        let file = Derived { blob, digest, store: Arc::clone(&self.ingester.store) };
        let disk = if let Some((_, disk)) = known {
            disk
        } else {
            let opened = file.clone();
            let open = move || opened.drop_if_damaged(Disk::open(Arc::clone(opened.blob.file()), zstd.size));
            let disk = Arc::new(blocking(open).await??);
            self.open_disks.lock().push((Arc::downgrade(&file.blob), Arc::clone(&disk)));
            disk
        };
        let (size, content) = (disk.size(), Content::Disk(DiskView { disk, file }));
        Ok(Complete { size, identity: Identity::DiskIn(source), media_type: None, entry: zstd.entry, content })
    }
}
