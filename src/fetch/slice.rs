//! One range of a known build, asked of its source as a range. No digest can check it, since the rest is not read.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::attempt::{Fault, check_range, part_of, pay_for_buffer};
use super::body::Body;
use super::errand::Errand;
use super::retry::{Break, Retry};
use super::scheduler::Place;
use super::{Build, Checkpoint, DownloadError, FetchContext, FetchError, Policy};
use crate::memory::Lease;
use crate::model::to_usize;
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{AttemptError, Source};

/// A build of which a source can send any range.
#[derive(Clone)]
pub(crate) struct Sliceable {
    build: Build,
    source_id: String,
    pub(crate) size: u64,
}

impl Sliceable {
    /// `None` unless `source` has given the build a size, and a way to tell it from another.
    pub(crate) fn of(so_far: &Checkpoint, source: &Source) -> Option<Self> {
        let build = so_far.build.clone().filter(|build| build.can_resume_at(source.id()))?;
        Some(Self { size: build.size?, build, source_id: source.id().to_owned() })
    }

    /// Tells the build from any other, and is the same in every download of it.
    pub(crate) fn name(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.build.hash(&mut hasher);
        hasher.finish()
    }
}

pub(crate) struct Slice {
    errand: Arc<Errand>,
    build: Build,
    /// What has yet to be handed out.
    range: Range<u64>,
    open: Option<(Body, Lease)>,
    retry: Retry,
}

impl Slice {
    /// `None` if the source does not send that range of that build, for whatever reason.
    pub(crate) async fn open(
        context: &FetchContext,
        whole: &Sliceable,
        range: Range<u64>,
    ) -> Result<Option<Self>, DownloadError> {
        let mut policy = Policy::clone(&context.policy());
        policy.candidates.retain(|candidate| candidate.id() == whole.source_id);
        let errand = Errand::new(context.under(policy));
        errand.become_unstored();
        let mut slice = Self { errand, build: whole.build.clone(), range, open: None, retry: Retry::new() };
        match slice.request(Place::Back).await {
            Ok(open) => Ok(Some(Self { open: Some(open), ..slice })),
            Err(Fault::Shortage(shortage)) => Err(shortage.into()),
            Err(_) => Ok(None),
        }
    }

    async fn request(&mut self, place: Place) -> Result<(Body, Lease), Fault> {
        let source = self.retry.choose(&self.errand.policy())?.source;
        self.errand.take_turn(&source, place).await?;
        let first = self.range.start;
        let last = Some(self.range.end - 1);
        let part = part_of(&self.build, first, last);
        let (answer, body) = Body::request(&self.errand, &source, Some(part), Arc::default(), Traffic::Lead).await?;
        check_range(&answer, &self.build, first, last)?;
        let lease = pay_for_buffer(&self.errand, Some(self.range.end - first)).await?;
        Ok((body, lease))
    }

    /// `None` at the end of the range.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, DownloadError> {
        while !self.range.is_empty() {
            match self.read().await {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(Fault::Attempt(AttemptError::RangeRefused) | Fault::Withdrawn) => {
                    return Err(FetchError::Rebuilt.into());
                }
                Err(Fault::Attempt(error)) => self.pause_after(error).await?,
                Err(Fault::Content(error)) => return Err(error.into()),
                Err(Fault::Shortage(shortage)) => return Err(shortage.into()),
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<Bytes, Fault> {
        let (mut body, lease) = match self.open.take() {
            Some(open) => open,
            None => self.request(Place::Front).await?,
        };
        let cut = || AttemptError::transient(RetryReason::Network, "a range ended before its length");
        let mut bytes = body.read().await?.ok_or_else(cut)?;
        bytes.truncate(to_usize(self.range.end - self.range.start));
        self.range.start += bytes.len() as u64;
        self.retry.note_new_bytes(&*self.errand.observer);
        self.open = Some((body, lease));
        Ok(bytes)
    }

    async fn pause_after(&mut self, error: AttemptError) -> Result<(), FetchError> {
        self.errand.end_turns();
        let policy = self.errand.policy();
        let observer = &*self.errand.observer;
        let at = Break { offset: self.range.start, kept: self.range.start };
        if let Some(pause) = self.retry.after(error, at, &policy, observer)? {
            tokio::time::sleep(pause).await;
            self.retry.end_pause(&policy, observer)?;
        }
        Ok(())
    }
}
