//! The parts in which an object's bytes are handed to a connection.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::error::CacheError;
use crate::store::Blob;

/// A non-empty run of bytes.
pub(crate) enum Segment {
    File(Arc<Blob>, Range<u64>),
    Bytes(Bytes),
}

/// Ends without an error only when all that was asked for has come.
pub(super) type SegmentStream = BoxStream<'static, Result<Segment, CacheError>>;

pub(crate) enum Segments {
    One(Segment),
    /// Waiting for these is the cache's own time.
    Decoded(SegmentStream),
    FromUpstream(SegmentStream),
}
