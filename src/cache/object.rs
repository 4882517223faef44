//! What the cache hands out, and how its bytes are read.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::bypass::Passing;
use super::follower::Growing;
use super::views::DiskView;
use super::{CacheError, blocking};
use crate::model::Digest;
use crate::store::{Blob, Entry};
use crate::telemetry::Outcome;

pub(crate) struct Served {
    pub(crate) object: Object,
    pub(crate) outcome: Outcome,
    /// How much of the time so far went into waiting for upstream.
    pub(crate) upstream_wait: Duration,
}

pub(crate) enum Object {
    Complete(Complete),
    Growing(Growing),
    /// Cannot be stored, and comes straight from upstream.
    Passing(Box<Passing>),
}

/// An object whose every byte has been checked.
#[derive(Clone)]
pub(crate) struct Complete {
    pub(crate) size: u64,
    pub(crate) identity: Identity,
    pub(crate) media_type: Option<Arc<str>>,
    /// `None` if it is not stored.
    pub(crate) entry: Option<Arc<Entry>>,
    pub(super) content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Identity {
    Digest(Digest),
    /// The disk inside the xz file with this digest. Its own would take a pass over all of it.
    DiskIn(Digest),
}

#[derive(Clone)]
pub(super) enum Content {
    File(Arc<Blob>),
    Memory(Bytes),
    Disk(DiskView),
}

/// Never empty.
pub(crate) enum Piece {
    File(Arc<Blob>, Range<u64>),
    Bytes(Bytes),
}

pub(super) type PieceStream = BoxStream<'static, Result<Piece, CacheError>>;

/// A stream ends without an error only when all that was asked for has come.
pub(crate) enum Pieces {
    One(Piece),
    /// Waiting for these is the cache's own time.
    Decoded(PieceStream),
    FromUpstream(PieceStream),
}

impl Served {
    pub(crate) fn complete(complete: Complete, outcome: Outcome) -> Self {
        Self { object: Object::Complete(complete), outcome, upstream_wait: Duration::ZERO }
    }

    /// For documents, and for what was asked for as [`super::Need::Stored`].
    pub(crate) fn as_complete(&self) -> Result<&Complete, CacheError> {
        match &self.object {
            Object::Complete(complete) => Ok(complete),
            _ => Err(CacheError::abandoned()),
        }
    }
}

impl Object {
    pub(crate) fn size(&self) -> Option<u64> {
        match self {
            Self::Complete(complete) => Some(complete.size),
            Self::Growing(growing) => growing.size(),
            Self::Passing(passing) => passing.size(),
        }
    }

    /// `range` is not empty and lies within the object. For one of unknown size, it ends at `u64::MAX`.
    pub(crate) fn read(self, range: Range<u64>) -> Pieces {
        match self {
            Self::Complete(complete) => match complete.content {
                Content::File(blob) => Pieces::One(Piece::File(blob, range)),
                Content::Memory(bytes) => Pieces::One(Piece::Bytes(bytes.slice(clamp(range.start)..clamp(range.end)))),
                Content::Disk(disk) => Pieces::Decoded(disk.read(range)),
            },
            Self::Growing(growing) => Pieces::FromUpstream(growing.read(range)),
            Self::Passing(passing) => Pieces::FromUpstream(passing.read(range)),
        }
    }
}

impl Complete {
    pub(super) fn stored(entry: Arc<Entry>, blob: Arc<Blob>) -> Self {
        Self {
            size: entry.size,
            identity: Identity::Digest(entry.digest),
            media_type: entry.media_type.clone(),
            entry: Some(entry),
            content: Content::File(blob),
        }
    }

    pub(crate) fn in_memory(bytes: impl Into<Bytes>, media_type: Option<Arc<str>>) -> Self {
        let bytes = bytes.into();
        let identity = Identity::Digest(Digest::of(&bytes));
        Self { size: bytes.len() as u64, identity, media_type, entry: None, content: Content::Memory(bytes) }
    }

    pub(crate) fn modified(&self) -> Option<SystemTime> {
        self.entry.as_ref().map(|entry| entry.stored_at())
    }

    pub(crate) fn stored_entry(&self) -> Result<&Arc<Entry>, CacheError> {
        self.entry.as_ref().ok_or_else(|| CacheError::NoRoom("the quota or the disk is full".to_owned()))
    }

    /// All of a document.
    pub(crate) async fn bytes(&self) -> Result<Bytes, CacheError> {
        match self.content.clone() {
            Content::Memory(bytes) => Ok(bytes),
            Content::File(blob) if self.size <= super::LARGEST_DOCUMENT => {
                let size = clamp(self.size);
                Ok(blocking(move || blob.read(0, size)).await??)
            }
            _ => Err(CacheError::TooLarge("it is too large to be a document".to_owned())),
        }
    }
}

pub(super) fn clamp(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
