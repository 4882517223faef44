//! One answer from a source, brought to the point where its bytes are new.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::body::{Body, Meter};
use super::errand::{Errand, READ_BUFFER};
use super::scheduler::Place;
use super::{Build, Candidate, Checkpoint, FetchError, Shortage};
use crate::memory::{self, Lease};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Hasher, Key, Kind, to_usize};
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answer, AttemptError, Part, Source};

/// How an attempt ends early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Attempt(#[from] AttemptError),
    /// The bytes themselves are wrong, so repeating the attempt would not help.
    #[error(transparent)]
    Content(#[from] FetchError),
    #[error(transparent)]
    Shortage(#[from] Shortage),
    #[error("the follower whose source it was has left")]
    Withdrawn,
}

pub(super) enum Step {
    /// The answer continues the checkpoint, which now has what the answer said.
    Opened(Box<Checkpoint>),
    Bytes(Bytes),
    End(End),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// The body's framing shows that it is whole.
    Framed,
    /// The connection closed, which a cut would look like too.
    Closed,
    /// The range that was asked for is whole, and the object goes on.
    OfRange,
}

pub(super) struct Attempt {
    pub(super) candidate: Candidate,
    pub(super) meter: Arc<Meter>,
    steps: BoxStream<'static, Result<Step, Fault>>,
}

impl Attempt {
    /// Asks for what follows `so_far`, up to `until` if the source can send a range.
    ///
    /// The lead pays for its own memory. Whoever starts an attempt beside it pays for that.
    pub(super) fn start(
        errand: &Arc<Errand>,
        candidate: Candidate,
        so_far: Checkpoint,
        until: u64,
        traffic: Traffic,
    ) -> Self {
        let meter = Arc::new(Meter::default());
        let source = candidate.source.clone();
        let opening = Opening { errand: Arc::clone(errand), source, meter: Arc::clone(&meter), until, traffic };
        Self { candidate, meter, steps: stream::once(opening.steps(so_far)).try_flatten().boxed() }
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Step, Fault> {
        self.steps.next().await.unwrap_or(Ok(Step::End(End::Closed)))
    }
}

struct Opening {
    errand: Arc<Errand>,
    source: Source,
    meter: Arc<Meter>,
    until: u64,
    traffic: Traffic,
}

impl Opening {
    async fn steps(self, mut so_far: Checkpoint) -> Result<BoxStream<'static, Result<Step, Fault>>, Fault> {
        self.take_turn(&so_far).await?;
        // Boxed, since a thousand downloads may be waiting for a turn and need none of its state yet.
        let (body, end, lease) = Box::pin(self.open(&mut so_far)).await?;
        let rest = stream::try_unfold((body, lease), move |(mut body, lease)| async move {
            let step = body.read().await?.map_or(Step::End(end), Step::Bytes);
            Ok(Some((step, (body, lease))))
        });
        Ok(stream::iter([Ok(Step::Opened(Box::new(so_far)))]).chain(rest).boxed())
    }

    async fn take_turn(&self, so_far: &Checkpoint) -> Result<(), Fault> {
        let Self { errand, source, meter, .. } = self;
        if errand.would_wait_at(source) && Box::pin(source.lacks(&errand.key)).await {
            return Err(AttemptError::Absent.into());
        }
        let has_readers = so_far.received > 0 && !so_far.unconfirmed;
        let place = if has_readers { Place::Front } else { Place::Back };
        // A long line is a reason to try the next source, unless that would build the object a second time.
        tokio::select! {
            biased;
            // The line may be full of downloads that wait for the very peer that waits for this one.
            () = errand.until_awaited_by(source), if errand.would_wait_at(source) || !errand.only_looks_at_peers() => {
                Err(AttemptError::Absent.into())
            }
            turn = errand.take_turn(source, place) => Ok(turn?),
            never = meter.report_silence(errand.policy().stall_timeout), if !errand.is_built_at(source) => never,
        }
    }

    async fn open(&self, so_far: &mut Checkpoint) -> Result<(Body, End, Lease), Fault> {
        let first = so_far.received - so_far.tail.len() as u64;
        let build = so_far.build.clone().filter(|build| first > 0 && build.can_resume_at(self.source.id()));
        let last = so_far.size.filter(|size| self.until < *size).map(|_| self.until - 1);
        let part = build.as_ref().map(|build| part_of(build, first, last));
        let answered = Body::request(&self.errand, &self.source, part, Arc::clone(&self.meter), self.traffic).await;
        let (mut answer, mut body) = match answered {
            Err(error) if part.is_some() && error.may_refuse_ranges() => return Err(AttemptError::RangeRefused.into()),
            answered => answered?,
        };
        if let Some(size) = answer.size {
            self.errand.check_size(size)?;
        }
        let lease = match self.traffic {
            Traffic::Lead => pay_for_buffer(&self.errand, answer.size).await?,
            _ => Lease::default(),
        };
        let mut end = if answer.framed { End::Framed } else { End::Closed };
        if let (Some(range), Some(build)) = (answer.range, &build) {
            check_range(&answer, build, first, last)?;
            let mut repeated = Vec::with_capacity(so_far.tail.len());
            body.repeat(so_far.tail.len() as u64, |bytes| repeated.extend_from_slice(bytes)).await?;
            // The whole reread that follows tells a new build from a server that is bad at ranges.
            if repeated != so_far.tail || range.size < so_far.received {
                return Err(AttemptError::RangeRefused.into());
            }
            if range.last + 1 < range.size {
                end = End::OfRange;
            }
        } else {
            self.open_whole(&mut answer, &mut body, so_far, end).await?;
        }
        so_far.size = so_far.size.or(answer.size);
        so_far.link = answer.link;
        so_far.unconfirmed = false;
        so_far.latency = answer.latency;
        Ok((body, end, lease))
    }

    /// Reads an answer that starts at the first byte up to where `so_far` ends.
    async fn open_whole(
        &self,
        answer: &mut Answer,
        body: &mut Body,
        so_far: &mut Checkpoint,
        end: End,
    ) -> Result<(), Fault> {
        let key = &self.errand.key;
        if answer.range.is_some_and(|range| range.first != 0 || range.last.checked_add(1) != Some(range.size)) {
            return Err(AttemptError::RangeRefused.into());
        }
        if so_far.received == 0 {
            check_start(body, key, answer).await?;
            so_far.size = None;
            so_far.media_type.clone_from(&answer.media_type);
            so_far.next_page.clone_from(&answer.next_page);
            so_far.server.clone_from(&answer.server);
            so_far.is_stale = answer.is_stale;
        } else if so_far.unconfirmed || answer.size.zip(so_far.size).is_some_and(|(new, old)| new != old) {
            // A login page is no reason to give up bytes that could be resumed.
            if so_far.build.is_some() {
                check_start(body, key, answer).await?;
            }
            return Err(FetchError::Rebuilt.into());
        } else {
            match_prefix(body, so_far, end).await?;
        }
        // On these lists some registries state the digest of something else.
        let stated = answer.digest.filter(|_| !matches!(key.kind(), Kind::Referrers | Kind::Tags));
        so_far.promised = key.digest().or(stated);
        // A digest in the name catches a bad splice at the end, and a registry's servers may each make up a validator.
        let validator = answer.validator.clone().filter(|_| key.digest().is_none());
        let validator = validator.map(|tag| (self.source.id().to_owned(), tag));
        let can_resume = validator.is_some() || key.digest().is_some();
        so_far.build =
            can_resume.then(|| Build { size: so_far.size.or(answer.size), digest: so_far.promised, validator });
        Ok(())
    }
}

pub(super) async fn pay_for_buffer(errand: &Errand, size: Option<u64>) -> Result<Lease, Shortage> {
    let cost = size.map_or(READ_BUFFER, |size| to_usize(size).min(READ_BUFFER));
    let lease = if errand.is_unstored() { memory::wait_for_client(cost).await } else { memory::take(cost).await };
    Ok(lease?)
}

pub(super) fn part_of(build: &Build, first: u64, last: Option<u64>) -> Part<'_> {
    Part { first, last, validator: build.validator.as_ref().map(|(_, tag)| tag.as_str()), link: None }
}

/// Checks that `answer` is this part of `build`. It may run on to the object's end.
pub(super) fn check_range(answer: &Answer, build: &Build, first: u64, last: Option<u64>) -> Result<(), AttemptError> {
    let is_as_asked = answer.range.is_some_and(|range| {
        range.first == first && (Some(range.last) == last || range.last.checked_add(1) == Some(range.size))
    });
    if is_as_asked && build.has(answer) { Ok(()) } else { Err(AttemptError::RangeRefused) }
}

/// Reads until the first bytes show whether they fit the name, and keeps them to hand out.
async fn check_start(body: &mut Body, key: &Key, answer: &mut Answer) -> Result<(), Fault> {
    let mut head = BytesMut::new();
    loop {
        let next = body.read().await?;
        head.extend_from_slice(next.as_deref().unwrap_or_default());
        let is_all = next.is_none() || answer.size == Some(head.len() as u64);
        match sniff(key, &head, is_all, answer.media_type.as_deref()) {
            Verdict::Fits => break,
            Verdict::NeedsMore => {}
            Verdict::Unfit(cause) => {
                let name = key.last_segment();
                return Err(FetchError::Unusable(format!(
                    "what upstream sent is not {name}: {cause}; check --upstream and any proxy"
                ))
                .into());
            }
        }
    }
    body.unread = head.freeze();
    Ok(())
}

/// Compares by digest, so that it works without a file too.
async fn match_prefix(body: &mut Body, so_far: &Checkpoint, end: End) -> Result<(), Fault> {
    let mut hasher = Hasher::default();
    if body.repeat(so_far.received, |bytes| hasher.update(bytes)).await? > 0 && end == End::Closed {
        return Err(AttemptError::transient(RetryReason::Network, "the connection closed early").into());
    }
    if hasher.digest() == so_far.digest() { Ok(()) } else { Err(FetchError::Rebuilt.into()) }
}
