//! Reading a fill's file while it grows.

use std::ops::Range;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::caller::FAILURE_PATIENCE;
use super::error::CacheError;
use super::flight::{Flight, Phase, State};
use super::segment::{Segment, SegmentStream};
use crate::fetch::FetchError;
use crate::store::Blob;

pub(crate) struct Growing {
    pub(super) flight: Flight,
    pub(super) build: u64,
    pub(super) blob: Arc<Blob>,
    pub(super) size: Option<u64>,
}

impl Growing {
    /// Waits while upstream is failing and the byte at `offset` has not come.
    pub(super) async fn await_recovery(&mut self, offset: u64) -> Result<(), CacheError> {
        let build = self.build;
        let settled = |state: &State| state.retrying.is_none() || has_news(state, build, offset);
        match self.flight.wait_until(Some(FAILURE_PATIENCE), settled).await? {
            (_, Phase::Failed(error)) => Err(error),
            (now, _) if now != build => Err(FetchError::Rebuilt.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn read(self, range: Range<u64>) -> SegmentStream {
        stream::try_unfold((self, range), |(mut growing, range)| async move {
            let Some((segments, reached)) = growing.next(range.clone()).await? else { return Ok(None) };
            Ok::<_, CacheError>(Some((segments, (growing, reached..range.end))))
        })
        .try_flatten()
        .boxed()
    }

    /// Returns the next stretch of `range`, and where it ends.
    async fn next(&mut self, range: Range<u64>) -> Result<Option<(SegmentStream, u64)>, CacheError> {
        if range.is_empty() {
            return Ok(None);
        }
        let build = self.build;
        let available = match self.flight.wait_until(None, |state| has_news(state, build, range.start)).await? {
            (now, _) if now != build => return Err(FetchError::Rebuilt.into()),
            (_, Phase::Streaming { available, .. }) => available,
            (_, Phase::Done(complete)) => complete.size,
            (_, Phase::Unstorable(handoff)) if handoff.overflow.written > range.start => handoff.overflow.written,
            (_, Phase::Unstorable(handoff)) => {
                return Ok(Some((Box::pin(handoff.resume(&range)).await?.read(range.clone()), range.end)));
            }
            (_, Phase::Failed(error)) => return Err(error),
            (_, Phase::Waiting) => return Err(CacheError::Abandoned),
        };
        let end = available.min(range.end);
        let segment = Segment::File(Arc::clone(&self.blob), range.start..end);
        Ok((end > range.start).then(|| (stream::iter([Ok(segment)]).boxed(), end)))
    }
}

fn has_news(state: &State, build: u64, offset: u64) -> bool {
    state.build != build || !matches!(state.phase, Phase::Streaming { available, .. } if available <= offset)
}
