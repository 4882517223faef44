//! A stored `.raw.xz` as zstd and as a plain disk. Both come from one derived file.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};

use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;

use super::flight::{Phase, Purpose};
use super::object::{Content, PieceStream, clamp};
use super::{Cache, CacheError, Caller, Complete, Identity, Need, Piece, Served, blocking};
use crate::codec::{self, CodecError, Disk};
use crate::model::{AssetRequest, Digest, Hasher, Key, View};
use crate::store::{Blob, Entry, Eviction, Record, Staged, Store};
use crate::telemetry::Outcome;

/// Each reader of a disk holds one piece. This much is shared out among them.
const READ_BUDGET: usize = 8 << 20;
const SMALLEST_READ: usize = 16 << 10;
const LARGEST_READ: usize = 512 << 10;

/// Seek tables that have been read, for as long as their blobs stay open.
#[derive(Default)]
pub(super) struct OpenDisks(Mutex<Vec<(Weak<Blob>, Arc<Disk>)>>);

impl OpenDisks {
    pub(super) fn close_unused(&self) {
        self.0.lock().retain(|(blob, _)| blob.strong_count() > 0);
    }
}

#[derive(Clone)]
pub(super) struct DiskView {
    pub(super) disk: Arc<Disk>,
    blob: Arc<Blob>,
    derived: Digest,
    store: Arc<Store>,
}

impl Cache {
    /// The source and the kind of view, if that is what `request` asks for.
    pub(crate) fn view_for(&self, request: &AssetRequest) -> Option<(Key, View)> {
        let key = &request.key;
        if key.is_disk() {
            return request.under_zstd.then(|| (key.clone(), View::Zstd));
        }
        let raw = key.disk_source().map(|source| (source, View::Raw));
        let zstd = || {
            let source = key.with_suffix(".raw.zst", ".raw.xz")?;
            (self.upstreams.is_offline() && self.store.get(&source).is_some()).then_some((source, View::Zstd))
        };
        // A file that someone stored under the view's own name comes first.
        raw.or_else(zstd).filter(|_| self.store.get(key).is_none())
    }

    /// Fills the source and derives from it, as far as either is needed.
    pub(crate) async fn view(
        self: &Arc<Self>,
        source: &Key,
        view: View,
        caller: &Caller,
    ) -> Result<Served, CacheError> {
        let served = self.get(source, caller, Need::Stored).await?;
        let entry = served.as_complete()?.stored_entry()?;
        let (derived, outcome) = self.derived(entry, caller).await?;
        let complete = match view {
            View::Zstd => derived,
            View::Raw => self.as_disk(derived, entry.digest).await?,
        };
        let outcome = if served.outcome == Outcome::Hit { outcome } else { served.outcome };
        Ok(Served { upstream_wait: served.upstream_wait, ..Served::complete(complete, outcome) })
    }

    pub(crate) async fn derived(
        self: &Arc<Self>,
        source: &Arc<Entry>,
        caller: &Caller,
    ) -> Result<(Complete, Outcome), CacheError> {
        let key = Key::view(source.digest);
        if let Some(outdated) = self.store.get(&key).filter(|view| view.version != Some(codec::VIEW_VERSION)) {
            let store = Arc::clone(&self.store);
            blocking(move || store.forget(&outdated)).await??;
        }
        for _ in 0..3 {
            if let Some(entry) = self.store.get(&key)
                && let Some(complete) = self.open(entry).await?
            {
                return Ok((complete, Outcome::Hit));
            }
            let boarding = self.join_or_start(&key, caller, Purpose::Fill, |pilot| {
                let (source, hold) = (Arc::clone(source), self.store.hold(&source.name));
                Box::pin(async move {
                    let (turn, cache) = (pilot.cache.decoder.take_turn().await, Arc::clone(&pilot.cache));
                    let derived = blocking(move || cache.derive(&source)).await.flatten();
                    drop((turn, hold));
                    pilot.land(derived.map_or_else(Phase::Failed, Phase::Done));
                })
            })?;
            if let Some(boarding) = boarding
                && let Some(served) = self.follow(boarding, &key, caller, Need::Stored).await?
            {
                return Ok((served.as_complete()?.clone(), served.outcome));
            }
        }
        Err(CacheError::abandoned())
    }

    fn derive(&self, source: &Entry) -> Result<Complete, CacheError> {
        let xz = self.store.open_blob(source)?;
        let longest = self.settings.max_disk_size.saturating_mul(2);
        let mut output = Output { staged: self.store.stage(0, longest, Eviction::Now)?, hasher: Hasher::default() };
        let derived = self.with_job(|job| codec::derive(xz.file(), source.size, job, &mut output));
        if let Err(CodecError::Damaged(cause)) = &derived {
            self.set_aside(source.digest, &xz, cause);
        }
        derived?;

        let (blob, digest, key) = (Arc::clone(output.staged.blob()), output.hasher.digest(), Key::view(source.digest));
        let sealed = output.staged.seal(digest)?;
        let mut edit = self.store.edit();
        let mut record = Record::new(key.clone(), digest, sealed.size());
        record.version = Some(codec::VIEW_VERSION);
        edit.put(record);
        edit.supply(sealed);
        edit.update(&source.name, |record| record.decoded |= record.digest == source.digest);
        let entry = edit.get(&key).ok_or_else(CacheError::abandoned)?;
        edit.commit()?;
        self.announce();
        Ok(Complete::stored(entry, blob))
    }

    async fn as_disk(&self, derived: Complete, source: Digest) -> Result<Complete, CacheError> {
        let (Content::File(blob), Identity::Digest(digest)) = (derived.content, derived.identity) else {
            return Err(CacheError::abandoned());
        };
        let known = self.disks.0.lock().iter().find(|(open, _)| open.as_ptr() == Arc::as_ptr(&blob)).cloned();
        let disk = if let Some((_, disk)) = known {
            disk
        } else {
            let (store, opened) = (Arc::clone(&self.store), Arc::clone(&blob));
            let open =
                move || drop_if_damaged(Disk::open(Arc::clone(opened.file()), derived.size), &store, digest, &opened);
            let disk = Arc::new(blocking(open).await??);
            self.disks.0.lock().push((Arc::downgrade(&blob), Arc::clone(&disk)));
            disk
        };
        Ok(Complete {
            size: disk.size(),
            identity: Identity::DiskIn(source),
            media_type: None,
            entry: derived.entry,
            content: Content::Disk(DiskView { disk, blob, derived: digest, store: Arc::clone(&self.store) }),
        })
    }
}

/// A damaged view is dropped, so that the next request derives it again.
fn drop_if_damaged<T>(
    read: Result<T, CodecError>,
    store: &Store,
    digest: Digest,
    blob: &Blob,
) -> Result<T, CacheError> {
    if let Err(CodecError::Damaged(cause)) = &read
        && !store.discard(digest, Some(blob.file())).is_empty()
    {
        tracing::warn!("a derived disk is damaged, and will be derived again: {cause}");
    }
    Ok(read?)
}

impl DiskView {
    /// Blocks.
    pub(super) fn decode(&self, offset: u64, most: usize) -> Result<bytes::Bytes, CacheError> {
        drop_if_damaged(self.disk.read(offset, most), &self.store, self.derived, &self.blob)
    }

    pub(super) fn read(self, range: Range<u64>) -> PieceStream {
        /// Each decode has a frame in memory, so few run at once.
        static DECODES: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

        stream::try_unfold((Arc::new(self), range), |(view, range)| async move {
            if range.is_empty() {
                return Ok(None);
            }
            let mut bytes = if let Some(zeros) = view.disk.zeros(range.start) {
                zeros
            } else {
                let share = (READ_BUDGET / Arc::strong_count(&view.disk)).clamp(SMALLEST_READ, LARGEST_READ);
                let (view, most) = (Arc::clone(&view), share.min(clamp(range.end - range.start)));
                let _permit = DECODES.acquire().await;
                blocking(move || view.decode(range.start, most)).await??
            };
            bytes.truncate(clamp(range.end - range.start));
            let rest = range.start + bytes.len() as u64..range.end;
            Ok(Some((Piece::Bytes(bytes), (view, rest))))
        })
        .boxed()
    }
}

struct Output {
    staged: Staged,
    hasher: Hasher,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.staged.append(bytes).map_err(io::Error::other)?;
        self.hasher.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
