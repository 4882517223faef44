//! Streaming through what cannot be stored. Without a file to share, each client has its own download.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::download::{Checkpoint, Course, Download};
use super::follower::FAILURE_PATIENCE;
use super::object::{PieceStream, clamp};
use super::{Cache, CacheError, Caller, Need, Piece};
use crate::telemetry::FillResult;

/// containerd and others wait 30 s for headers.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// Where a fill stood when the store refused it.
pub(super) struct Handoff {
    pub(super) cause: CacheError,
    /// How much is in the staged file, which its readers still have open.
    pub(super) written: u64,
    unwritten: Vec<Bytes>,
    course: Course,
    so_far: Checkpoint,
    /// The fill's own connection, for the first client that can use it.
    open: Mutex<Option<Download>>,
}

pub(crate) struct Passing {
    download: Download,
    /// Received and not yet passed on, starting at `position`.
    queue: VecDeque<Bytes>,
    position: u64,
    checked: bool,
    _permit: OwnedSemaphorePermit,
}

impl Handoff {
    pub(super) fn new(mut download: Download, written: u64, unwritten: Vec<Bytes>, cause: CacheError) -> Arc<Self> {
        download.course.report_to = None;
        let (course, so_far) = (download.course.clone(), download.so_far().clone());
        Arc::new(Self { cause, written, unwritten, course, so_far, open: Mutex::new(Some(download)) })
    }

    /// For a reader that has had the staged bytes: the rest of the same build.
    pub(super) async fn carry_on(&self) -> Result<Passing, CacheError> {
        let permit = self.permit().await?;
        let open = self.open.lock().take();
        Ok(self.continued(open.unwrap_or_else(|| Download::new(self.course.clone(), self.so_far.clone())), permit))
    }

    /// For a client that has had nothing yet.
    pub(super) async fn start(
        &self,
        cache: &Arc<Cache>,
        caller: &Caller,
        need: Need,
    ) -> Result<Box<Passing>, CacheError> {
        let usable = |size: Option<u64>| need == Need::Stream || (need == Need::Length && size.is_some());
        if !usable(self.so_far.size) {
            return Err(self.cause.clone());
        }
        let busy = |_| CacheError::Busy("twice --max-fills objects are being passed through unstored".to_owned());
        let permit = tokio::time::timeout(LONGEST_WAIT, self.permit()).await.map_err(busy)??;
        if let Some(open) = self.open.lock().take_if(|_| self.written == 0) {
            return Ok(Box::new(self.continued(open, permit)));
        }

        let mut course = Course::new(cache, &self.course.key, caller, Arc::new(Mutex::new(caller.via.clone())));
        let give_up_after = course.give_up_after;
        course.give_up_after = give_up_after.min(FAILURE_PATIENCE);
        let mut download = Download::new(course, Checkpoint::default());
        let queue = download.next().await?.into_iter().collect();
        download.course.give_up_after = give_up_after;
        download.course.fill.finish(FillResult::Bypassed, None);
        if !usable(download.so_far().size) {
            return Err(self.cause.clone());
        }
        Ok(Box::new(Passing { download, queue, position: 0, checked: false, _permit: permit }))
    }

    async fn permit(&self) -> Result<OwnedSemaphorePermit, CacheError> {
        Arc::clone(&self.course.cache.bypasses).acquire_owned().await.map_err(|_| CacheError::abandoned())
    }

    fn continued(&self, download: Download, permit: OwnedSemaphorePermit) -> Passing {
        let queue = self.unwritten.clone().into();
        Passing { download, queue, position: self.written, checked: false, _permit: permit }
    }
}

impl Passing {
    pub(super) fn size(&self) -> Option<u64> {
        self.download.so_far().size
    }

    pub(super) fn read(self, range: Range<u64>) -> PieceStream {
        stream::try_unfold((self, range), |(mut passing, range)| async move {
            Ok(passing.next(&range).await?.map(|bytes| (Piece::Bytes(bytes), (passing, range))))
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
                let mut bytes = front.split_to(front.len().min(clamp(limit - self.position)));
                if front.is_empty() {
                    self.queue.pop_front();
                }
                let unwanted = clamp(range.start.saturating_sub(self.position));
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
                if self.download.course.key.is_disk() {
                    self.download.so_far().check_xz_footer()?;
                }
                self.checked = true;
            }
        }
        Ok(None)
    }
}
