//! An object whose every byte has been checked.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::disk::DiskView;
use super::error::{CacheError, blocking};
use crate::fetch::FetchError;
use crate::memory;
use crate::model::{Digest, LARGEST_DOCUMENT, to_usize};
use crate::store::{Blob, Entry, Store, StoreError};

/// A document and its parsed form take at most this many times its size.
pub(super) const PARSING_FACTOR: usize = 8;

#[derive(Clone)]
pub(crate) struct Complete {
    pub(crate) size: u64,
    pub(crate) identity: Identity,
    pub(crate) media_type: Option<Arc<str>>,
    /// `None` if it is not stored.
    pub(crate) entry: Option<Arc<Entry>>,
    /// Upstream gave no answer in time, so this is a parent's or a peer's copy, and may be old.
    pub(crate) is_another_caches: bool,
    pub(super) content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Identity {
    Digest(Digest),
    /// The disk inside the xz file with this digest. Its own would take a pass over all of it.
    DiskIn(Digest),
    /// The qcow2 file that is computed from the zstd file with this digest.
    Qcow2Of(Digest),
}

#[derive(Clone)]
pub(super) enum Content {
    File(Arc<Blob>),
    Memory(Bytes),
    Disk(DiskView),
}

impl Complete {
    pub(super) fn stored(entry: Arc<Entry>, blob: Arc<Blob>) -> Self {
        let size = entry.size;
        let identity = Identity::Digest(entry.digest);
        let media_type = entry.media_type.clone();
        Self { size, identity, media_type, entry: Some(entry), is_another_caches: false, content: Content::File(blob) }
    }

    /// Counts as a use. `None` if the blob turns out to be lost.
    pub(crate) async fn open(store: &Arc<Store>, entry: Arc<Entry>) -> Result<Option<Self>, CacheError> {
        store.touch(&entry);
        if let Some(blob) = Store::reuse(&entry) {
            return Ok(Some(Self::stored(entry, blob)));
        }
        let store = Arc::clone(store);
        match blocking(move || store.open_to_serve(&entry).map(|blob| Self::stored(entry, blob))).await? {
            Ok(complete) => Ok(Some(complete)),
            Err(StoreError::Lost(_)) => Ok(None),
            Err(error) => Err(CacheError::Unreadable(Arc::new(error))),
        }
    }

    pub(crate) fn in_memory(bytes: impl Into<Vec<u8>>, media_type: Option<Arc<str>>) -> Result<Self, CacheError> {
        let bytes = memory::hold(bytes.into())?;
        let identity = Identity::Digest(Digest::of(&bytes));
        Ok(Self {
            size: bytes.len() as u64,
            identity,
            media_type,
            entry: None,
            is_another_caches: false,
            content: Content::Memory(bytes),
        })
    }

    pub(crate) fn modified(&self) -> Option<SystemTime> {
        self.entry.as_ref().map(|entry| entry.stored_at())
    }

    pub(crate) fn stored_entry(&self) -> Result<&Arc<Entry>, CacheError> {
        self.entry
            .as_ref()
            .ok_or_else(|| CacheError::NoRoom(Arc::new(std::io::Error::other("the quota or the disk is full"))))
    }

    /// Reads all of a document. While the bytes are held, there is memory for parsing them too.
    pub(crate) async fn bytes(&self) -> Result<Bytes, CacheError> {
        let size = self.size;
        let lease = memory::take(to_usize(size.min(LARGEST_DOCUMENT)) * PARSING_FACTOR).await?;
        match self.content.clone() {
            Content::Memory(bytes) => Ok(lease.attach(bytes)),
            Content::File(blob) if size <= LARGEST_DOCUMENT => {
                Ok(lease.attach(blocking(move || blob.read(0, to_usize(size))).await??))
            }
            _ => Err(FetchError::DocumentTooLarge.into()),
        }
    }
}
