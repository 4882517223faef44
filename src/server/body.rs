//! An object's segments as a response body, a chunk at a time.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use http_body::{Frame, SizeHint};
use tokio::task::JoinHandle;

use super::admission::Busy;
use super::connection::Connection;
use super::socket::{Chunk, ChunkSlot, SENDFILE_CHUNK};
use crate::cache::{CacheError, Segment, Segments};
use crate::model::to_usize;
use crate::store::Blob;
use crate::sys;
use crate::telemetry::{Side, Transfer};

/// Up to this length, copying the bytes in with the headers is cheaper than a second system call.
const SMALL: usize = 16 << 10;
/// What is read from the disk at once. A container is charged for it, and its client waits for all of it.
const COLD_CHUNK: usize = 2 << 20;

pub(super) struct ObjectBody {
    slot: Arc<ChunkSlot>,
    transfer: Option<Arc<Transfer>>,
    current: Option<Segment>,
    rest: Option<BoxStream<'static, Result<Segment, CacheError>>>,
    from_upstream: bool,
    /// The next chunk, while the disk is read for it.
    loading: Option<JoinHandle<io::Result<Chunk>>>,
    length: Option<u64>,
    handed_over: u64,
    _busy: Busy,
}

impl ObjectBody {
    pub(super) fn new(
        segments: Segments,
        length: Option<u64>,
        transfer: Option<Arc<Transfer>>,
        connection: &Connection,
    ) -> Self {
        let (current, rest, from_upstream) = match segments {
            Segments::One(segment) => (Some(segment), None, false),
            Segments::Decoded(stream) => (None, Some(stream), false),
            Segments::FromUpstream(stream) => (None, Some(stream), true),
        };

        Self {
            slot: Arc::clone(&connection.slot),
            transfer,
            current,
            rest,
            from_upstream,
            loading: None,
            length,
            handed_over: 0,
            _busy: connection.activity.busy(),
        }
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Chunk>>> {
        loop {
            if let Some(loading) = &mut self.loading {
                let loaded = ready!(Pin::new(loading).poll(context));
                self.loading = None;
                let chunk = loaded??;
                return Poll::Ready(Ok(Some(chunk)));
            }
            match self.current.take() {
                Some(Segment::Bytes(bytes)) => return Poll::Ready(Ok(Some(Chunk::Memory(bytes)))),
                Some(Segment::File(blob, range)) => {
                    if let Some(chunk) = self.next_file_chunk(blob, range) {
                        return Poll::Ready(Ok(Some(chunk)));
                    }
                }
                None => match ready!(self.poll_segment(context)) {
                    Some(segment) => self.current = Some(segment.map_err(io::Error::other)?),
                    None => return Poll::Ready(Ok(None)),
                },
            }
        }
    }

    fn poll_segment(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Segment, CacheError>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let segment = rest.poll_next_unpin(context);
        match self.transfer.as_ref().filter(|_| self.from_upstream) {
            Some(transfer) if segment.is_pending() => transfer.wait_for(Side::Upstream),
            Some(transfer) => transfer.stop_waiting(),
            None => {}
        }
        segment
    }

    /// Takes a chunk off the front of `range`. `None` means that it is being loaded from the disk.
    fn next_file_chunk(&mut self, blob: Arc<Blob>, range: Range<u64>) -> Option<Chunk> {
        let offset = range.start;
        let left = to_usize(range.end - offset);
        if left <= SMALL {
            return self.read_small(blob, offset, left);
        }
        let mut length = left.min(SENDFILE_CHUNK);
        let mut is_ready = self.is_ready(&blob, offset, length);
        if !is_ready && length > COLD_CHUNK {
            length = COLD_CHUNK;
            is_ready = self.is_ready(&blob, offset, length);
        }
        let end = offset + length as u64;
        if end < range.end {
            self.current = Some(Segment::File(Arc::clone(&blob), end..range.end));
        }
        if is_ready {
            return Some(Chunk::File { blob, offset, length });
        }
        self.loading = Some(tokio::task::spawn_blocking(move || {
            sys::read_ahead(blob.file(), offset, 2 * length as u64);
            // Reading both ends waits until the disk has delivered them.
            blob.read(offset, 1)?;
            blob.read(end - 1, 1)?;
            Ok(Chunk::File { blob, offset, length })
        }));
        None
    }

    /// `None` means that the bytes are being loaded from the disk.
    fn read_small(&mut self, blob: Arc<Blob>, offset: u64, length: usize) -> Option<Chunk> {
        let mut buffer = vec![0; length];
        if sys::read_cached(blob.file(), &mut buffer, offset).is_ok_and(|read| read == length) {
            return Some(Chunk::Memory(buffer.into()));
        }
        self.loading = Some(tokio::task::spawn_blocking(move || blob.read(offset, length).map(Chunk::Memory)));
        None
    }

    /// If both ends are in the page cache, so is the middle: the kernel reads ahead, and evicts, in order.
    fn is_ready(&self, blob: &Blob, offset: u64, length: usize) -> bool {
        is_cached(blob, offset + length as u64 - 1) && (self.handed_over > 0 || is_cached(blob, offset))
    }
}

/// Returns whether a byte is in the page cache. Where the file system cannot tell, as tmpfs cannot, it says yes.
fn is_cached(blob: &Blob, offset: u64) -> bool {
    sys::read_cached(blob.file(), &mut [0], offset)
        .map_or_else(|error| error.kind() == io::ErrorKind::Unsupported, |read| read == 1)
}

impl http_body::Body for ObjectBody {
    type Data = Bytes;
    /// On an error hyper cuts the connection, which every client can tell from a body's end.
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let body = self.get_mut();
        ready!(body.slot.poll_empty(context));
        let next = ready!(body.poll_chunk(context));
        if let (Err(cause), Some(transfer)) = (&next, &body.transfer) {
            transfer.note_cut(cause);
        }
        let Some(chunk) = next? else {
            if body.length.is_some_and(|length| length != body.handed_over) {
                return Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into())));
            }
            if let Some(transfer) = &body.transfer {
                transfer.ended_at(body.handed_over);
            }
            return Poll::Ready(None);
        };
        let bytes = body.slot.put(chunk, body.transfer.clone());
        body.handed_over += bytes.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.length == Some(self.handed_over)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(|length| SizeHint::with_exact(length.saturating_sub(self.handed_over))).unwrap_or_default()
    }
}
