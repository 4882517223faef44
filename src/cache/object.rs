//! What the cache hands out.

use std::ops::Range;
use std::time::Duration;

use super::bypass::Bypass;
use super::complete::{Complete, Content};
use super::error::CacheError;
use super::growing::Growing;
use super::segment::{Segment, Segments};
use crate::model::to_usize;
use crate::telemetry::Outcome;

pub(crate) struct Served {
    pub(crate) object: Object,
    pub(crate) outcome: Outcome,
    /// How much of the time so far went into waiting for upstream.
    pub(crate) upstream_wait: Duration,
    /// For a stale answer, why there is no newer one.
    pub(crate) refresh_failure: Option<Box<CacheError>>,
}

pub(crate) enum Object {
    Complete(Complete),
    Growing(Growing),
    /// Cannot be stored, and comes straight from upstream.
    Bypass(Box<Bypass>),
}

impl Served {
    pub(super) fn new(object: Object, outcome: Outcome) -> Self {
        Self { object, outcome, upstream_wait: Duration::ZERO, refresh_failure: None }
    }

    pub(crate) fn complete(complete: Complete, outcome: Outcome) -> Self {
        Self::new(Object::Complete(complete), outcome)
    }

    /// An answer that was made from this one, and so had its outcome and its wait.
    pub(crate) fn turned_into(&self, complete: Complete) -> Self {
        Self { upstream_wait: self.upstream_wait, ..Self::complete(complete, self.outcome) }
    }

    /// Succeeds for documents, and for what was asked for as `Need::Stored`.
    pub(crate) fn as_complete(&self) -> Result<&Complete, CacheError> {
        match &self.object {
            Object::Complete(complete) => Ok(complete),
            _ => Err(CacheError::Abandoned),
        }
    }
}

impl Object {
    pub(crate) fn size(&self) -> Option<u64> {
        match self {
            Self::Complete(complete) => Some(complete.size),
            Self::Growing(growing) => growing.size,
            Self::Bypass(bypass) => bypass.size(),
        }
    }

    /// The ID that a download's bytes have from their first arrival on.
    pub(crate) fn build(&self) -> Option<u64> {
        match self {
            Self::Complete(complete) => complete.entry.as_ref()?.build,
            Self::Growing(growing) => Some(growing.build),
            Self::Bypass(bypass) => bypass.build(),
        }
    }

    /// Waits until `range` is likely to come. It goes before the headers, since no error can follow them.
    pub(crate) async fn prepare(&mut self, range: Range<u64>) -> Result<(), CacheError> {
        match self {
            Self::Complete(_) => Ok(()),
            Self::Growing(growing) => growing.await_recovery(range.start).await,
            Self::Bypass(bypass) => bypass.open(&range).await,
        }
    }

    /// `range` has been prepared, is not empty and lies within the object. For one of unknown size, it ends at `u64::MAX`.
    pub(crate) fn read(self, range: Range<u64>) -> Segments {
        match self {
            Self::Complete(complete) => match complete.content {
                Content::File(blob) => Segments::One(Segment::File(blob, range)),
                Content::Memory(bytes) => {
                    Segments::One(Segment::Bytes(bytes.slice(to_usize(range.start)..to_usize(range.end))))
                }
                Content::Disk(disk) => Segments::Decoded(disk.read(range)),
            },
            Self::Growing(growing) => Segments::FromUpstream(growing.read(range)),
            Self::Bypass(bypass) => Segments::FromUpstream(bypass.read(range)),
        }
    }
}
