//! The only way into the store: begin, write blobs, name them, commit. Dropping an [`Ingest`] aborts it.
//!
//! All of it blocks.

mod describe;
mod writer;

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;

pub(crate) use describe::describe;
pub(crate) use writer::Writer;

use super::decoder::Decoder;
use super::error::CacheError;
use crate::codec::{self, CodecError};
use crate::fetch::{Checkpoint, FetchError};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Digest, Hasher, Key, Kind, LARGEST_DOCUMENT, Storage, clamp, links};
use crate::store::{Blob, Edit, Entry, Eviction, Partial, PinOwner, Record, Sealed, Store, StoreError};

const SNIFFED: u64 = 4096;
const READ_STEP: usize = 256 << 10;
/// How many objects of a capped kind are kept. Each costs memory, but next to no quota.
const MOST_CAPPED: usize = 5_000;

/// What every ingest shares.
pub(crate) struct Ingester {
    pub(crate) store: Arc<Store>,
    pub(super) decoder: Arc<Decoder>,
    pub(super) max_object_size: u64,
    /// Tells the background work that the store has something new.
    pub(crate) news: watch::Sender<()>,
    /// The same, only for disks.
    pub(crate) new_disks: Arc<tokio::sync::Notify>,
}

/// Where bytes come from, which decides how strictly they are checked and whether they are pinned.
pub(crate) enum Route {
    /// A download or a derivation.
    Fetched,
    /// A file that was found under `image/`.
    Adopted,
    Command(Box<dyn Sender>),
}

/// A command that is sending bytes.
pub(crate) trait Sender: Send {
    fn has_left(&self) -> bool;
    /// Blocks until the command has shown that it outlived its input. Ctrl-C closes a pipe just as its end does.
    fn confirms_end(&self) -> bool;
}

/// What to do with a name that is stored with other bytes. A replacement keeps the pin.
#[derive(Clone, Copy)]
pub(crate) enum Conflict {
    Keep,
    Replace,
    /// Replace, but leave a pinned tag, whose new image would not be complete.
    Refresh,
    /// Replace only this digest, and do not bring back a name that has gone.
    Swap(Digest),
    /// Fail, except for the kinds that may be replaced.
    Refuse {
        except: fn(Kind) -> bool,
    },
}

pub(crate) struct Ingest {
    shared: Arc<Ingester>,
    route: Route,
    blobs: HashMap<Digest, Sealed>,
    records: Vec<Record>,
}

impl Ingester {
    pub(crate) fn begin(self: &Arc<Self>, route: Route) -> Ingest {
        Ingest { shared: Arc::clone(self), route, blobs: HashMap::new(), records: Vec::new() }
    }
}

impl Ingest {
    /// Starts a blob, and reserves `size` for it.
    pub(crate) fn writer(&self, size: Option<u64>) -> Result<Writer, CacheError> {
        let limit = self.shared.max_object_size;
        if size.is_some_and(|size| size > limit) {
            return Err(FetchError::ObjectTooLarge(limit).into());
        }
        // A command that is refused must have changed nothing, so it evicts only after its commit.
        let eviction = if matches!(self.route, Route::Fetched) { Eviction::Now } else { Eviction::Deferred };
        Ok(Writer::new(self.shared.store.stage(size.unwrap_or(0), eviction)?, limit))
    }

    /// Makes a written blob durable, mends any damaged copy with it, and keeps it for the commit.
    pub(crate) fn seal(&mut self, writer: Writer) -> Result<Digest, CacheError> {
        let sealed = writer.seal()?;
        Ok(*self.blobs.entry(sealed.digest()).insert_entry(sealed).key())
    }

    /// Starts the file of a download, which attempts fill in any order.
    pub(super) fn partial(&self, key: &Key, size: Option<u64>) -> Result<Arc<Partial>, CacheError> {
        Ok(self.shared.store.new_partial(key, size.unwrap_or(0))?)
    }

    /// The same as [`Self::seal`] for a download, which has hashed its bytes in order to resume.
    pub(super) fn seal_download(&mut self, partial: &Partial, end: &Checkpoint) -> Result<(), CacheError> {
        self.blobs.insert(end.digest(), partial.seal(end.received, end.digest())?);
        Ok(())
    }

    /// Writes and seals all of `input`.
    pub(crate) fn read(&mut self, input: impl Read, size: Option<u64>) -> Result<Digest, CacheError> {
        let mut writer = self.writer(size)?;
        self.copy(input, size, |bytes| writer.append(bytes))?;
        self.seal(writer)
    }

    /// Hashes all of `input` and stores none of it.
    pub(crate) fn skip(&self, input: impl Read, size: u64) -> Result<Digest, CacheError> {
        let mut hasher = Hasher::default();
        self.copy(input, Some(size), |bytes| Ok(hasher.write_all(bytes)?)).map(|()| hasher.digest())
    }

    fn copy(
        &self,
        mut input: impl Read,
        size: Option<u64>,
        mut take: impl FnMut(&[u8]) -> Result<(), CacheError>,
    ) -> Result<(), CacheError> {
        let mut buffer = vec![0; size.map_or(READ_STEP, |size| clamp(size).clamp(512, READ_STEP))];
        while !matches!(&self.route, Route::Command(sender) if sender.has_left()) {
            match input.read(&mut buffer).map_err(|error| CacheError::Input(Arc::new(error)))? {
                0 => return Ok(()),
                count => take(&buffer[..count])?,
            }
        }
        Err(CacheError::Interrupted)
    }

    /// Takes a file that is already in the data directory, and leaves it where it is.
    pub(crate) fn link(&mut self, path: &Path) -> Result<Digest, CacheError> {
        self.seal(Writer::existing(self.shared.store.stage_existing(path)?)?)
    }

    pub(crate) fn has(&self, digest: Digest) -> bool {
        self.blobs.contains_key(&digest)
    }

    /// Opens a blob of this ingest or of the store, and returns its size too.
    pub(crate) fn open(&self, digest: Digest) -> Result<(Arc<Blob>, u64), CacheError> {
        Ok(match self.blobs.get(&digest) {
            Some(sealed) => (sealed.open()?, sealed.size()),
            None => self.shared.store.open_digest(digest)?,
        })
    }

    /// Checks that the blob `digest` can be what `key` names, and gives it that name at the commit.
    pub(crate) fn name(
        &mut self,
        key: &Key,
        digest: Digest,
        media_type: Option<&str>,
    ) -> Result<&mut Record, CacheError> {
        let (blob, size) = self.open(digest)?;
        if !key.kind().is_document() {
            let record = self.check_file(key, digest, &blob, size)?;
            self.records.push(record);
        } else if size <= LARGEST_DOCUMENT {
            let body = links::without_credentials(key.kind(), &blob.read(0, clamp(size))?);
            self.document(describe(key, &body, media_type)?, &body)?;
        } else {
            return Err(FetchError::DocumentTooLarge.into());
        }
        self.records.last_mut().ok_or(CacheError::Abandoned)
    }

    /// Adds a document that [`describe`] has checked. A tag brings its manifest's own name too.
    pub(super) fn document(&mut self, record: Record, body: &[u8]) -> Result<(), CacheError> {
        let stored = self.open(record.digest).ok().and_then(|(blob, size)| blob.read(0, clamp(size)).ok());
        if stored.is_none_or(|stored| stored != body) {
            self.read(body, Some(record.size))?;
        }
        if let (Kind::Tag, [manifest], Route::Fetched) = (record.name.kind(), &record.children[..], &self.route) {
            self.records.push(describe(manifest, body, record.media_type.as_deref())?);
        }
        self.records.push(record);
        Ok(())
    }

    /// A download has been sniffed on its way, and its disk is decoded later. What a person provides gets both now.
    fn check_file(&self, key: &Key, digest: Digest, blob: &Blob, size: u64) -> Result<Record, CacheError> {
        let mut record = Record::new(key.clone(), digest, size);
        record.provided = !matches!(self.route, Route::Fetched);
        if record.provided {
            if size > self.shared.max_object_size {
                return Err(FetchError::ObjectTooLarge(self.shared.max_object_size).into());
            }
            if let Verdict::Unfit(cause) = sniff(key, &blob.read(0, clamp(size.min(SNIFFED)))?, size <= SNIFFED, None) {
                return Err(CacheError::damaged(cause));
            }
        }
        if key.is_disk() {
            (record.children, record.decoded) = (vec![Key::view(digest)], record.provided);
            if !record.provided {
                match codec::check_index(blob.file(), size) {
                    // A disk past a limit is sound as far as can be told, and only its views are refused.
                    Ok(_) | Err(CodecError::TooLarge(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            } else if !self.shared.store.get(key).is_some_and(|stored| stored.digest == digest && stored.decoded) {
                self.shared.decoder.verify(blob, size)?;
            }
        }
        Ok(record)
    }

    /// Gives all the names in one change. Returns those that it pinned.
    pub(crate) fn commit(mut self, conflict: Conflict) -> Result<Vec<Key>, CacheError> {
        if matches!(&self.route, Route::Command(sender) if !sender.confirms_end()) {
            return Err(CacheError::Interrupted);
        }
        let store = Arc::clone(&self.shared.store);
        let mut edit = store.edit();
        conflict.refuse(self.records.iter().map(|record| (&record.name, record.digest)), |key| edit.get(key))?;
        if let Some(gone) =
            self.records.iter().find(|record| !self.has(record.digest) && edit.blob_size(record.digest).is_none())
        {
            return Err(CacheError::Vanished(gone.name.clone()));
        }
        let names: Vec<Key> = self.records.iter().map(|record| record.name.clone()).collect();
        let pinned_before = matches!(self.route, Route::Command(_)).then(|| edit.pinned_bytes());
        // Signatures go last: where one points back at what it signs, the edge that is dropped must be its own.
        self.records.sort_by_key(|record| record.name.is_signature());
        for record in std::mem::take(&mut self.records) {
            self.put(&mut edit, record, conflict);
        }
        let pinned = if matches!(self.route, Route::Fetched) { Vec::new() } else { pin_roots(&mut edit, &names) };
        if let Some(kept) = pinned_before
            && edit.pinned_bytes() > store.limit().max(kept)
        {
            return Err(StoreError::OverQuota { needed: edit.pinned_bytes() - kept, kept, limit: store.limit() }.into());
        }
        if edit.is_empty() {
            return Ok(pinned);
        }
        if matches!(self.route, Route::Adopted) {
            edit.skip_links();
        }
        self.blobs.drain().for_each(|(_, sealed)| edit.supply(sealed));
        edit.commit()?;
        self.shared.news.send_replace(());
        if names.iter().any(Key::is_disk) {
            self.shared.new_disks.notify_one();
        }

        let capped = names.iter().map(Key::kind).find(|kind| kind.policy().storage == Storage::Capped);
        let trimmed = match (&self.route, capped) {
            (Route::Command(_), _) => store.trim(),
            (Route::Fetched, Some(kind)) => store.trim_kind(kind, MOST_CAPPED),
            _ => Ok(()),
        };
        if let Err(error) = trimmed {
            tracing::warn!("cannot evict down to the quota: {error}");
        }
        Ok(pinned)
    }

    fn put(&self, edit: &mut Edit<'_>, mut record: Record, conflict: Conflict) {
        let replaces = |stored: &Entry| match conflict {
            Conflict::Keep => false,
            Conflict::Replace | Conflict::Refuse { .. } => true,
            Conflict::Refresh => !(stored.pinned && stored.name.kind() == Kind::Tag),
            Conflict::Swap(digest) => stored.digest == digest,
        };
        match edit.get(&record.name) {
            Some(stored) if stored.digest == record.digest => {
                if matches!(self.route, Route::Fetched) {
                    stored.confirm();
                    self.shared.store.touch(&stored);
                }
                edit.update(&record.name, |kept| {
                    kept.provided |= record.provided;
                    kept.decoded |= record.decoded;
                    if matches!(self.route, Route::Command(_)) {
                        kept.server = record.server.clone().or(kept.server.take());
                    }
                });
                if matches!(self.route, Route::Command(_)) {
                    edit.add_platforms(&record.name, &record.platforms);
                }
            }
            Some(stored) if replaces(&stored) => {
                (record.pinned, record.pin_owner) = (stored.pinned, stored.pin_owner);
                edit.put(record);
            }
            None if !matches!(conflict, Conflict::Swap(_)) => edit.put(record),
            _ => {}
        }
    }
}

impl Conflict {
    /// Fails with the `incoming` names that this rule refuses.
    pub(crate) fn refuse<'k>(
        self,
        incoming: impl Iterator<Item = (&'k Key, Digest)>,
        stored: impl Fn(&Key) -> Option<Arc<Entry>>,
    ) -> Result<(), CacheError> {
        let Self::Refuse { except } = self else { return Ok(()) };
        let taken = incoming
            .filter(|(name, digest)| !except(name.kind()) && stored(name).is_some_and(|entry| entry.digest != *digest));
        let names: Vec<Key> = taken.map(|(name, _)| name.clone()).collect();
        if names.is_empty() { Ok(()) } else { Err(CacheError::Conflict(names)) }
    }
}

/// Pins those of `names` that no other of them lists.
fn pin_roots(edit: &mut Edit<'_>, names: &[Key]) -> Vec<Key> {
    let children: HashSet<Key> =
        names.iter().filter_map(|name| edit.get(name)).flat_map(|entry| entry.children.clone()).collect();
    let roots = names.iter().filter(|name| !children.contains(name));
    roots.filter(|name| edit.update(name, |record| record.set_pin(Some(PinOwner::Operator)))).cloned().collect()
}
