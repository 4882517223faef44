//! The start of an ingest: writing blobs, and checking that each can be what its name says.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;

use super::describe::{describe, describe_file};
use super::records::Records;
use super::terms::Route;
use super::writer::Writer;
use crate::cache::decoder::Decoder;
use crate::cache::error::CacheError;
use crate::codec::{self, CodecError};
use crate::fetch::{Checkpoint, FetchError};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Digest, Hasher, Key, Kind, LARGEST_DOCUMENT, links, to_usize};
use crate::store::{Blob, Partial, Record, Sealed, Store};

const SNIFFED: u64 = 4096;
const READ_STEP: usize = 256 << 10;

/// What every ingest shares.
pub(crate) struct Ingester {
    pub(crate) store: Arc<Store>,
    pub(in crate::cache) decoder: Arc<Decoder>,
    pub(in crate::cache) max_object_size: u64,
    /// Tells the background work that the store has something new.
    pub(crate) news: watch::Sender<()>,
    /// The same, only for disks.
    pub(crate) new_disks: Arc<tokio::sync::Notify>,
}

pub(crate) struct Ingest {
    pub(super) shared: Arc<Ingester>,
    pub(super) route: Route,
    pub(super) blobs: HashMap<Digest, Sealed>,
    /// The names that the commit will give.
    pub(crate) records: Records,
}

impl Ingester {
    pub(crate) fn begin(self: &Arc<Self>, route: Route) -> Ingest {
        Ingest { shared: Arc::clone(self), route, blobs: HashMap::new(), records: Records::default() }
    }
}

impl Ingest {
    /// Starts a blob, and reserves `size` for it.
    pub(crate) fn writer(&self, size: Option<u64>) -> Result<Writer, CacheError> {
        let size = size.unwrap_or(0);
        self.check_size(size)?;
        Ok(Writer::new(self.shared.store.stage(size, self.route.eviction())?, self.shared.max_object_size))
    }

    /// Makes a written blob durable, mends any damaged copy with it, and keeps it for the commit.
    pub(crate) fn seal(&mut self, writer: Writer) -> Result<Digest, CacheError> {
        let sealed = writer.seal()?;
        let digest = sealed.digest();
        self.blobs.insert(digest, sealed);
        Ok(digest)
    }

    /// Starts the file of a download, which attempts fill in any order.
    pub(in crate::cache) fn partial(&self, key: &Key, size: Option<u64>) -> Result<Arc<Partial>, CacheError> {
        Ok(self.shared.store.new_partial(key, size.unwrap_or(0))?)
    }

    /// The same as [`Self::seal`] for a download, which has hashed its bytes in order to resume.
    pub(in crate::cache) fn seal_download(&mut self, partial: &Partial, end: &Checkpoint) -> Result<(), CacheError> {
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
        self.copy(input, Some(size), |bytes| Ok(hasher.write_all(bytes)?))?;
        Ok(hasher.digest())
    }

    fn copy(
        &self,
        mut input: impl Read,
        size: Option<u64>,
        mut take: impl FnMut(&[u8]) -> Result<(), CacheError>,
    ) -> Result<(), CacheError> {
        let mut buffer = vec![0; size.map_or(READ_STEP, |size| to_usize(size).clamp(512, READ_STEP))];
        while !self.route.has_lost_its_sender() {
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
            return Ok(self.records.insert(record));
        }
        if size > LARGEST_DOCUMENT {
            return Err(FetchError::DocumentTooLarge.into());
        }
        let body = links::without_credentials(key.kind(), &blob.read(0, to_usize(size))?);
        self.document(describe(key, &body, media_type)?, &body)
    }

    /// Names a file whose bytes were only hashed. Such an ingest can be judged, but not stored.
    pub(crate) fn assume(&mut self, key: &Key, digest: Digest, size: u64) -> Result<&mut Record, CacheError> {
        self.check_size(size)?;
        Ok(self.records.insert(Record::new(key.clone(), digest, size)))
    }

    fn check_size(&self, size: u64) -> Result<(), FetchError> {
        let limit = self.shared.max_object_size;
        if size > limit { Err(FetchError::ObjectTooLarge(limit)) } else { Ok(()) }
    }

    /// Adds a document that [`describe`] has checked. A tag brings its manifest's own name too.
    pub(in crate::cache) fn document(&mut self, record: Record, body: &[u8]) -> Result<&mut Record, CacheError> {
        let stored = self.open(record.digest).ok().and_then(|(blob, size)| blob.read_checked(size, record.digest));
        if stored.is_none() {
            self.read(body, Some(record.size))?;
        }
        if let (Kind::Tag, [manifest], Route::Fetched) = (record.name.kind(), &record.children[..], &self.route) {
            self.records.insert(describe(manifest, body, record.media_type.as_deref())?);
        }
        Ok(self.records.insert(record))
    }

    /// A download has been sniffed on its way, and its disk is decoded later. What a person provides gets both now.
    fn check_file(&self, key: &Key, digest: Digest, blob: &Blob, size: u64) -> Result<Record, CacheError> {
        let mut record = describe_file(key, digest, size, blob.reader());
        record.provided = !self.route.is_fetched();
        if record.provided {
            self.check_size(size)?;
            if let Verdict::Unfit(cause) =
                sniff(key, &blob.read(0, to_usize(size.min(SNIFFED)))?, size <= SNIFFED, None)
            {
                return Err(CacheError::damaged(cause));
            }
        }
        if key.is_disk() {
            record.children = vec![Key::view(digest)];
            record.decoded = record.provided;
            if !record.provided {
                match codec::check_index(blob.file(), size) {
                    // A disk past a limit is sound as far as can be told, and only its views are refused.
                    Ok(_) | Err(CodecError::TooLarge(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            } else if !self.shared.store.get(key).is_some_and(|stored| stored.digest == digest && stored.decoded) {
                self.shared.decoder.verify(blob, size, || self.route.has_lost_its_sender())?;
            }
        }
        Ok(record)
    }
}
