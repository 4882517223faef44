//! Streaming through what cannot be stored. Without a file to share, each client has its own download.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::caller::{FAILURE_PATIENCE, Need};
use super::error::CacheError;
use super::segment::{Segment, SegmentStream};
use crate::fetch::{Checkpoint, Download, FetchContext, FetchError, Retries};
use crate::model::to_usize;

/// containerd and others wait 30 s for headers.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// Where the store stopped taking a fill's bytes.
pub(super) struct Overflow {
    pub(super) cause: CacheError,
    /// How much is in the staged file, which its readers still have open.
    pub(super) written: u64,
    pub(super) unwritten: Vec<Bytes>,
}

/// What a fill leaves its readers when it cannot be stored.
pub(super) struct Handoff {
    pub(super) overflow: Overflow,
    context: FetchContext,
    so_far: Checkpoint,
    /// The fill's own connection, for the first client that can use it.
    open: Mutex<Option<Download>>,
    permits: Arc<Semaphore>,
}

pub(crate) struct Bypass {
    download: Download,
    /// Received and not yet passed on, starting at `position`.
    queue: VecDeque<Bytes>,
    position: u64,
    checked: bool,
    _permit: OwnedSemaphorePermit,
}

impl Handoff {
    pub(super) fn new(download: Download, overflow: Overflow, permits: Arc<Semaphore>) -> Self {
        let context = download.context().clone();
        let so_far = download.so_far().clone();
        Self { overflow, context, so_far, open: Mutex::new(Some(download)), permits }
    }

    /// Gives a reader that has had the staged bytes the rest of the same build.
    pub(super) async fn resume(&self) -> Result<Bypass, CacheError> {
        let permit = self.permit().await?;
        let open = self.open.lock().take();
        Ok(self.continued(open.unwrap_or_else(|| Download::new(self.context.clone(), self.so_far.clone())), permit))
    }

    /// Serves a client that has had nothing yet. `new_context` is called if it needs a download of its own.
    pub(super) async fn start(
        &self,
        need: Need,
        new_context: impl FnOnce() -> FetchContext,
    ) -> Result<Bypass, CacheError> {
        if !need.takes_stream(self.so_far.size) {
            return Err(self.overflow.cause.clone());
        }
        let busy = |_| FetchError::Busy("twice --max-fills objects are being passed through unstored".to_owned());
        let permit = tokio::time::timeout(LONGEST_WAIT, self.permit()).await.map_err(busy)??;
        if let Some(open) = self.open.lock().take_if(|_| self.overflow.written == 0) {
            return Ok(self.continued(open, permit));
        }
        // Until the first byte, the client can still be told of a failure.
        let context = new_context();
        let mut impatient = context.clone();
        impatient.policy.retries = context.policy.retries.min(Retries::For(FAILURE_PATIENCE));
        let mut download = Download::new(impatient, Checkpoint::default());
        let queue = download.next().await?.into_iter().collect();
        if !need.takes_stream(download.so_far().size) {
            return Err(self.overflow.cause.clone());
        }
        Ok(Bypass { download: download.with_context(context), queue, position: 0, checked: false, _permit: permit })
    }

    async fn permit(&self) -> Result<OwnedSemaphorePermit, CacheError> {
        Arc::clone(&self.permits).acquire_owned().await.map_err(|_| CacheError::Abandoned)
    }

    fn continued(&self, download: Download, permit: OwnedSemaphorePermit) -> Bypass {
        let queue = self.overflow.unwritten.clone().into();
        let position = self.overflow.written;
        Bypass { download, queue, position, checked: false, _permit: permit }
    }
}

impl Bypass {
    pub(super) fn size(&self) -> Option<u64> {
        self.download.so_far().size
    }

    pub(super) fn read(self, range: Range<u64>) -> SegmentStream {
        stream::try_unfold((self, range), |(mut bypass, range)| async move {
            Ok(bypass.next(&range).await?.map(|bytes| (Segment::Bytes(bytes), (bypass, range))))
        })
        .boxed()
    }

    async fn next(&mut self, range: &Range<u64>) -> Result<Option<Bytes>, CacheError> {
        while self.position < range.end {
            let Checkpoint { received, size, .. } = *self.download.so_far();
            let limit = if self.checked { received } else { Checkpoint::releasable(size, received) }.min(range.end);
            if self.position < limit
                && let Some(front) = self.queue.front_mut()
            {
                let mut bytes = front.split_to(front.len().min(to_usize(limit - self.position)));
                if front.is_empty() {
                    self.queue.pop_front();
                }
                let unwanted = to_usize(range.start.saturating_sub(self.position));
                self.position += bytes.len() as u64;
                if unwanted < bytes.len() {
                    bytes.advance(unwanted);
                    return Ok(Some(bytes));
                }
            } else if self.checked {
                break;
            } else if let Some(bytes) = self.download.next().await? {
                self.queue.push_back(bytes);
            } else {
                if self.download.context().key.is_disk() {
                    self.download.so_far().check_xz_footer()?;
                }
                self.checked = true;
            }
        }
        Ok(None)
    }
}
