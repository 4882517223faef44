//! The disk inside a derived zstd file, read at any offset, plain or as qcow2.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use tokio::sync::Semaphore;

use super::error::{CacheError, blocking};
use super::segment::{Segment, SegmentStream};
use crate::codec::{CodecError, Disk, Qcow2};
use crate::memory;
use crate::model::{Digest, to_usize};
use crate::store::{Blob, Store};

/// Each reader of a disk holds one segment. It is large while there is memory to spare.
const SMALL_READ: usize = 16 << 10;
const LARGE_READ: usize = 256 << 10;
/// A small segment, and the state of its stream.
const READER_COST: usize = SMALL_READ + (6 << 10);

/// An open zstd file that the store derived.
#[derive(Clone)]
pub(super) struct Derived {
    pub(super) blob: Arc<Blob>,
    pub(super) digest: Digest,
    pub(super) store: Arc<Store>,
}

impl Derived {
    /// A damaged file is dropped, so that the next request derives it again.
    pub(super) fn drop_if_damaged<T>(&self, read: Result<T, CodecError>) -> Result<T, CacheError> {
        if let Err(CodecError::Damaged(cause)) = &read
            && !self.store.discard(self.digest, Some(self.blob.file())).is_empty()
        {
            tracing::warn!("a derived disk is damaged, and will be derived again: {cause}");
        }
        Ok(read?)
    }
}

#[derive(Clone)]
pub(super) struct DiskView {
    pub(super) disk: Arc<Disk>,
    pub(super) qcow2: Option<Arc<Qcow2>>,
    pub(super) file: Derived,
}

impl DiskView {
    /// Reads at least one byte. Blocks.
    pub(super) fn decode(&self, offset: u64, most: usize) -> Result<Bytes, CacheError> {
        self.file.drop_if_damaged(match &self.qcow2 {
            Some(qcow2) => qcow2.read(&self.disk, offset, most),
            None => self.disk.read(offset, most),
        })
    }

    pub(super) fn read(self, range: Range<u64>) -> SegmentStream {
        /// Each decode has a frame in memory, so few run at once.
        static DECODES: Semaphore = Semaphore::const_new(4);
        stream::try_unfold((Arc::new(self), range, None), |(view, range, own)| async move {
            if range.is_empty() {
                return Ok(None);
            }
            let own = match own {
                Some(lease) => lease,
                None => memory::take(READER_COST).await?,
            };
            let mut bytes = if let Some(zeros) = view.disk.zeros(range.start).filter(|_| view.qcow2.is_none()) {
                zeros
            } else {
                let _permit = DECODES.acquire().await;
                let view = Arc::clone(&view);
                let left = to_usize(range.end - range.start);
                let spare = memory::take_spare(left.min(LARGE_READ));
                let most = left.min(if spare.is_some() { LARGE_READ } else { SMALL_READ });
                spare.unwrap_or_default().attach(blocking(move || view.decode(range.start, most)).await??)
            };
            bytes.truncate(to_usize(range.end - range.start));
            let rest = range.start + bytes.len() as u64..range.end;
            Ok(Some((Segment::Bytes(bytes), (view, rest, Some(own)))))
        })
        .boxed()
    }
}
