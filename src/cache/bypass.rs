//! Streaming through what cannot be stored. Without a file to share, each client has its own download.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::caller::{FAILURE_PATIENCE, Need};
use super::error::CacheError;
use super::fill_log::FillLog;
use super::segment::{Segment, SegmentStream};
use super::too_large::TooLarge;
use crate::fetch::{Checkpoint, Download, FetchContext, FetchError, Place, Policy, Retries, Slice, Sliceable};
use crate::model::to_usize;

/// Reading past this many unwanted bytes costs less than another request.
const NEAR: u64 = 256 << 10;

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
    /// `Some` if its source can send ranges of it.
    pub(super) whole: Option<Sliceable>,
    context: FetchContext,
    so_far: Checkpoint,
    /// The fill's own connection, for the first client that can use it.
    open: Mutex<Option<Download>>,
}

/// What a client needs for a download of its own.
pub(super) struct Requisites {
    pub(super) context: FetchContext,
    pub(super) log: Arc<FillLog>,
    pub(super) too_large: TooLarge,
}

pub(crate) struct Bypass {
    size: Option<u64>,
    /// `Some` if ranges of the same build can be had later.
    build: Option<u64>,
    stage: Stage,
}

enum Stage {
    /// How to fetch it depends on the range, which [`Bypass::open`] is yet to be told.
    Unopened {
        whole: Sliceable,
        requisites: Box<Requisites>,
        at_hand: Option<Box<Passage>>,
    },
    Whole(Box<Passage>),
    Slice(Box<Slice>),
}

/// A download that is checked as a fill is, and so is read in order.
struct Passage {
    download: Download,
    /// Received and not yet passed on, starting at `position`.
    queue: VecDeque<Bytes>,
    position: u64,
    is_checked: bool,
}

impl Handoff {
    pub(super) fn new(download: Download, overflow: Overflow) -> Self {
        let so_far = download.so_far().clone();
        let whole = download.source().and_then(|source| Sliceable::of(&so_far, source));
        let context = download.context().clone();
        Self { overflow, whole, context, so_far, open: Mutex::new(Some(download.unstored())) }
    }

    /// Gives a reader that has had the staged bytes `range` of the same build.
    pub(super) async fn resume(&self, range: &Range<u64>) -> Result<Bypass, CacheError> {
        let size = self.so_far.size;
        if let Some(whole) = self.whole.as_ref().filter(|_| range.start > self.so_far.received + NEAR)
            && let Some(slice) = Slice::open(&self.context, whole, range.clone()).await?
        {
            return Ok(Bypass { size, build: None, stage: Stage::Slice(Box::new(slice)) });
        }
        let open = self.open.lock().take();
        let mut download = open.unwrap_or_else(|| Download::new(self.context.clone(), self.so_far.clone()).unstored());
        download.retake_turn(Place::Front).await?;
        Ok(Bypass { size, build: None, stage: Stage::Whole(self.continued(download)) })
    }

    /// Serves a client that has had nothing yet.
    pub(super) async fn start(&self, need: Need, requisites: Requisites) -> Result<Bypass, CacheError> {
        if !need.takes_stream(self.so_far.size) {
            return Err(self.overflow.cause.clone());
        }
        let open = self.open.lock().take_if(|_| self.overflow.written == 0);
        let at_hand = open.map(|download| self.continued(download));
        if let Some(whole) = self.whole.clone().filter(|_| need == Need::Length) {
            return Ok(Bypass::unopened_with(whole, requisites, at_hand));
        }
        let passage = Passage::open(at_hand, &requisites).await?;
        let size = passage.download.so_far().size;
        if !need.takes_stream(size) {
            return Err(self.overflow.cause.clone());
        }
        Ok(Bypass { size, build: passage.build(), stage: Stage::Whole(passage) })
    }

    fn continued(&self, download: Download) -> Box<Passage> {
        let queue = self.overflow.unwritten.clone().into();
        Box::new(Passage { download, queue, position: self.overflow.written, is_checked: false })
    }
}

impl Bypass {
    pub(super) fn unopened(whole: Sliceable, requisites: Requisites) -> Self {
        Self::unopened_with(whole, requisites, None)
    }

    fn unopened_with(whole: Sliceable, requisites: Requisites, at_hand: Option<Box<Passage>>) -> Self {
        let requisites = Box::new(requisites);
        Self {
            size: Some(whole.size),
            build: Some(whole.name()),
            stage: Stage::Unopened { whole, requisites, at_hand },
        }
    }

    pub(super) fn build(&self) -> Option<u64> {
        self.build
    }

    pub(super) fn size(&self) -> Option<u64> {
        self.size
    }

    /// Asks upstream for `range`, unless that is on its way.
    pub(super) async fn open(&mut self, range: &Range<u64>) -> Result<(), CacheError> {
        let Stage::Unopened { whole, requisites, at_hand } = &mut self.stage else { return Ok(()) };
        let is_all = *range == (0..whole.size);
        let is_near = at_hand.as_ref().is_some_and(|passage| range.start <= passage.download.so_far().received + NEAR);
        if !is_all && !is_near {
            let opened = Slice::open(&requisites.context, whole, range.clone()).await?;
            requisites.log.finish_unstored(None);
            if let Some(slice) = opened {
                self.stage = Stage::Slice(Box::new(slice));
                return Ok(());
            }
            requisites.too_large.forget(&requisites.context.key);
        }
        let passage = Passage::open(at_hand.take(), requisites).await?;
        if passage.build() != self.build {
            requisites.too_large.forget(&requisites.context.key);
            return Err(FetchError::Rebuilt.into());
        }
        self.stage = Stage::Whole(passage);
        Ok(())
    }

    pub(super) fn read(self, range: Range<u64>) -> SegmentStream {
        stream::try_unfold((self, range), |(mut bypass, range)| async move {
            let bytes = match &mut bypass.stage {
                Stage::Whole(passage) => passage.next(&range).await?,
                Stage::Slice(slice) => slice.next().await?,
                Stage::Unopened { .. } => return Err(CacheError::Abandoned),
            };
            Ok(bytes.map(|bytes| (Segment::Bytes(bytes), (bypass, range))))
        })
        .boxed()
    }
}

impl Passage {
    fn build(&self) -> Option<u64> {
        Some(Sliceable::of(self.download.so_far(), self.download.source()?)?.name())
    }

    /// Goes on with the connection that is `at_hand`, or else downloads from the first byte.
    async fn open(at_hand: Option<Box<Self>>, requisites: &Requisites) -> Result<Box<Self>, CacheError> {
        if let Some(mut passage) = at_hand {
            passage.download.retake_turn(Place::Back).await?;
            return Ok(passage);
        }
        // Until the first byte, the client can still be told of a failure.
        let patient = requisites.context.policy();
        let retries = patient.retries.min(Retries::For(FAILURE_PATIENCE));
        let (policy, receiver) = watch::channel(Arc::new(Policy { retries, ..Policy::clone(&patient) }));
        let context = FetchContext { policy: receiver, ..requisites.context.clone() };
        let mut download = Download::new(context, Checkpoint::default()).unstored();
        let first = download.next().await.map_err(CacheError::from).inspect_err(|error| requisites.log.fail(error))?;
        policy.send_replace(patient);
        requisites.log.finish_unstored(None);
        Ok(Box::new(Self { download, queue: first.into_iter().collect(), position: 0, is_checked: false }))
    }

    async fn next(&mut self, range: &Range<u64>) -> Result<Option<Bytes>, CacheError> {
        while self.position < range.end {
            let Checkpoint { received, size, .. } = *self.download.so_far();
            let releasable = if self.is_checked { received } else { Checkpoint::releasable(size, received) };
            let limit = releasable.min(range.end);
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
            } else if self.is_checked {
                break;
            } else if let Some(bytes) = self.download.next().await? {
                self.queue.push_back(bytes);
            } else {
                if self.download.context().key.is_disk() {
                    self.download.so_far().check_xz_footer()?;
                }
                self.is_checked = true;
            }
        }
        Ok(None)
    }
}
