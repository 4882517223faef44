//! A stored `.raw.xz` as zstd, as qcow2 and as a plain disk. All come from one derived file.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tracing::Instrument;

use super::caller::Caller;
use super::complete::{Complete, Content, Identity};
use super::disk::{Derived, DiskView};
use super::error::{CacheError, blocking};
use super::flight::{Flights, Job, Phase};
use super::formats::Formats;
use super::ingest::{Conflict, Ingester, Route};
use super::own_thread::on_own_thread;
use super::verify::Verifier;
use crate::codec::{self, Disk, Qcow2};
use crate::model::{Digest, Key, View};
use crate::store::{Blob, Entry};
use crate::telemetry::Outcome;

pub(super) struct Views {
    ingester: Arc<Ingester>,
    verifier: Verifier,
    flights: Arc<Flights>,
    /// Tables that have been read, for as long as their blobs stay open.
    open_disks: Mutex<Vec<OpenDisk>>,
    pub(super) formats: Formats,
}

type OpenDisk = (Weak<Blob>, Arc<Disk>, Arc<Qcow2>);

impl Views {
    pub(super) fn new(ingester: Arc<Ingester>, verifier: Verifier, flights: Arc<Flights>) -> Self {
        Self { ingester, verifier, flights, open_disks: Mutex::default(), formats: Formats::default() }
    }

    pub(super) fn close_unused(&self) {
        self.open_disks.lock().retain(|(blob, ..)| blob.strong_count() > 0);
        self.formats.expire();
    }

    fn has_view(&self, source: &Key) -> bool {
        let store = &self.ingester.store;
        store.get(source).is_some_and(|entry| store.get(&Key::view(entry.digest)).is_some())
    }

    /// The disks that are known to lack their views for want of room.
    pub(super) fn without_room(&self) -> BTreeSet<Key> {
        let measured = self.ingester.store.entries(|entry| entry.derived_size.is_some());
        let mut disks = self.formats.sent_as_xz();
        disks.extend(measured.iter().map(|entry| entry.name.clone()));
        disks.retain(|key| !self.has_view(key));
        disks
    }

    /// Returns the zstd form of `source`, deriving it first if need be.
    pub(super) async fn zstd(
        self: &Arc<Self>,
        source: &Arc<Entry>,
        caller: &Caller,
    ) -> Result<(Complete, Outcome), CacheError> {
        let store = &self.ingester.store;
        let key = Key::view(source.digest);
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
                || current().is_some(),
                || {
                    let span = tracing::error_span!(parent: None, "view", path = %source.name, id = %caller.id);
                    Arc::clone(self).derive_in_turn(Arc::clone(source)).instrument(span)
                },
            );
            if let Some(flight) = flight {
                let outcome = flight.outcome;
                return Ok((flight.result().await?, outcome));
            }
        }
        Err(CacheError::Vanished(key))
    }

    async fn derive_in_turn(self: Arc<Self>, source: Arc<Entry>) -> Result<Phase, CacheError> {
        let hold = Arc::new(self.ingester.store.hold());
        let holding = Arc::clone(&hold);
        let name = source.name.clone();
        blocking(move || holding.add(&name)).await?;
        let decoder = self.verifier.decoder.acquire().await;
        let derive = move || {
            // The thread runs on if this future is dropped, so it owns what it relies on.
            let _hold = hold;
            let _decoder = decoder;
            self.derive(&source)
        };
        on_own_thread(derive).await?.map(Phase::Done)
    }

    fn derive(&self, source: &Entry) -> Result<Complete, CacheError> {
        let store = &self.ingester.store;
        let key = Key::view(source.digest);
        if let Some(outdated) = store.get(&key) {
            store.forget(&outdated)?;
        }
        let xz = store.open_blob(source)?;
        let mut ingest = self.ingester.begin(Route::Fetched);
        let derive_into = |out: &mut (dyn io::Write + Send)| {
            let derived = self.verifier.decoder.run(|job| codec::derive(xz.file(), source.size, job, out));
            self.verifier.set_aside_if_damaged(source, &xz, derived).map_err(CacheError::from)
        };
        // Knowing the size lets a view that cannot fit be refused at once, and before anything is evicted for it.
        let measure = || {
            let mut counter = Counter(0);
            derive_into(&mut counter)?;
            let _ = store.update(source, |record| {
                record.decoded = true;
                record.derived_size = Some(counter.0);
            });
            Ok::<_, CacheError>(counter.0)
        };
        // A view is nearly always about as large as its source.
        let surely_fits = || store.check_room(source.size / 4 * if source.pinned { 5 } else { 9 }).is_ok();
        let size = match source.derived_size {
            None if !surely_fits() => Some(measure()?),
            known => known,
        };
        let mut writer = ingest.writer(size)?.without_limit();
        derive_into(&mut writer).or_else(|error| match error {
            CacheError::NoRoom(_) if size.is_none() => measure().and(Err(error)),
            _ => Err(error),
        })?;
        store.update(source, |record| record.decoded = true)?;
        let blob = Arc::clone(writer.blob());
        let digest = ingest.seal(writer)?;
        ingest.name(&key, digest, None)?.version = Some(codec::VIEW_VERSION);
        ingest.commit(Conflict::Keep)?;
        Ok(Complete::stored(store.get(&key).ok_or_else(|| CacheError::Vanished(source.name.clone()))?, blob))
    }

    /// Opens `view` of the disk inside `zstd`, which was derived from the blob `source`.
    pub(super) async fn open(&self, zstd: Complete, source: Digest, view: View) -> Result<Complete, CacheError> {
        let (Content::File(blob), Identity::Digest(digest), View::Raw | View::Qcow2) =
            (&zstd.content, zstd.identity, view)
        else {
            return Ok(zstd);
        };
        let known = self.open_disks.lock().iter().find(|(open, ..)| open.as_ptr() == Arc::as_ptr(blob)).cloned();
        let file = Derived { blob: Arc::clone(blob), digest, store: Arc::clone(&self.ingester.store) };
        let (_, disk, qcow2) = if let Some(known) = known {
            known
        } else {
            let file = file.clone();
            let size = zstd.size;
            let open = move || {
                let disk = file.drop_if_damaged(Disk::open(Arc::clone(file.blob.file()), size))?;
                let qcow2 = file.drop_if_damaged(Qcow2::new(&disk))?;
                Ok::<_, CacheError>((Arc::downgrade(&file.blob), Arc::new(disk), Arc::new(qcow2)))
            };
            let opened = blocking(open).await??;
            self.open_disks.lock().push(opened.clone());
            opened
        };
        let (size, identity, qcow2) = match view {
            View::Qcow2 => (qcow2.size(), Identity::Qcow2Of(digest), Some(qcow2)),
            _ => (disk.size(), Identity::DiskIn(source), None),
        };
        Ok(Complete {
            size,
            identity,
            media_type: None,
            entry: zstd.entry,
            is_another_caches: false,
            content: Content::Disk(DiskView { disk, qcow2, file }),
        })
    }
}

struct Counter(u64);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
