//! One answer from a source, brought to the point where its bytes are new.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::body::{Body, Meter};
use super::{Build, Checkpoint, FetchContext, FetchError};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Hasher, Kind};
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answer, AttemptError, Part};

/// How an attempt ends early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Attempt(#[from] AttemptError),
    /// The bytes themselves are wrong, so repeating the attempt would not help.
    #[error(transparent)]
    Content(#[from] FetchError),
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
    /// An index into the policy's sources.
    pub(super) source: usize,
    pub(super) meter: Arc<Meter>,
    steps: BoxStream<'static, Result<Step, Fault>>,
}

impl Attempt {
    /// Asks for what follows `so_far`, up to `until` if the source can send a range.
    pub(super) fn start(
        context: &FetchContext,
        source: usize,
        mut so_far: Checkpoint,
        until: u64,
        traffic: Traffic,
    ) -> Self {
        let context = context.clone();
        let meter = Arc::new(Meter::default());
        let own_meter = Arc::clone(&meter);
        let opening = async move {
            let (body, end) = open(&context, source, &mut so_far, until, own_meter, traffic).await?;
            let rest = stream::try_unfold(body, move |mut body| async move {
                Ok(Some((body.read().await?.map_or(Step::End(end), Step::Bytes), body)))
            });
            Ok::<_, Fault>(stream::iter([Ok(Step::Opened(Box::new(so_far)))]).chain(rest))
        };
        Self { source, meter, steps: stream::once(opening).try_flatten().boxed() }
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Step, Fault> {
        self.steps.next().await.unwrap_or(Ok(Step::End(End::Closed)))
    }
}

async fn open(
    context: &FetchContext,
    source: usize,
    so_far: &mut Checkpoint,
    until: u64,
    meter: Arc<Meter>,
    traffic: Traffic,
) -> Result<(Body, End), Fault> {
    let source = context.policy.sources.get(source).ok_or(AttemptError::Absent)?;
    let first = so_far.received - so_far.tail.len() as u64;
    let build = so_far.build.clone().filter(|build| first > 0 && build.can_resume_at(source.id()));
    let last = so_far.size.filter(|size| until < *size).map(|_| until - 1);
    let part = build.as_ref().map(|build| part_of(build, first, last));
    let (answer, mut body) = Body::request(context, source, part, meter, traffic).await?;
    if let Some(size) = answer.size {
        context.check_size(size)?;
    }
    let mut end = if answer.framed { End::Framed } else { End::Closed };
    if let (Some(range), Some(build)) = (answer.range, &build) {
        check_range(&answer, build, first, last)?;
        let mut repeated = Vec::with_capacity(so_far.tail.len());
        body.repeat(so_far.tail.len() as u64, |bytes| repeated.extend_from_slice(bytes)).await?;
        // The whole reread that follows tells a new build from a server that is bad at ranges.
        if repeated != so_far.tail || range.size < so_far.received {
            return Err(AttemptError::RangeRefused.into());
        } else if range.last + 1 < range.size {
            end = End::OfRange;
        }
    } else {
        if answer.range.is_some_and(|range| range.first != 0 || range.last.checked_add(1) != Some(range.size)) {
            return Err(AttemptError::RangeRefused.into());
        } else if so_far.received == 0 {
            check_start(&mut body, context, answer.size, answer.media_type.as_deref()).await?;
            so_far.size = None;
            so_far.media_type = answer.media_type;
            so_far.next_page = answer.next_page;
            so_far.server = answer.server;
        } else if so_far.unconfirmed || answer.size.zip(so_far.size).is_some_and(|(new, old)| new != old) {
            // A login page is no reason to give up bytes that could be resumed.
            if so_far.build.is_some() {
                check_start(&mut body, context, answer.size, answer.media_type.as_deref()).await?;
            }
            return Err(FetchError::Rebuilt.into());
        } else {
            match_prefix(&mut body, so_far, end).await?;
        }
        // On these lists some registries state the digest of something else.
        let stated = answer.digest.filter(|_| !matches!(context.key.kind(), Kind::Referrers | Kind::Tags));
        so_far.promised = context.key.digest().or(stated);
        // A digest in the name catches a bad splice at the end, and a registry's servers may each make up a validator.
        let validator =
            answer.validator.filter(|_| context.key.digest().is_none()).map(|tag| (source.id().to_owned(), tag));
        let can_resume = validator.is_some() || context.key.digest().is_some();
        so_far.build =
            can_resume.then(|| Build { size: so_far.size.or(answer.size), digest: so_far.promised, validator });
    }
    so_far.size = so_far.size.or(answer.size);
    so_far.link = answer.link;
    so_far.unconfirmed = false;
    so_far.latency = answer.latency;
    Ok((body, end))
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
async fn check_start(
    body: &mut Body,
    context: &FetchContext,
    size: Option<u64>,
    media_type: Option<&str>,
) -> Result<(), Fault> {
    let mut head = BytesMut::new();
    loop {
        let next = body.read().await?;
        head.extend_from_slice(next.as_deref().unwrap_or_default());
        match sniff(&context.key, &head, next.is_none() || size == Some(head.len() as u64), media_type) {
            Verdict::Fits => break,
            Verdict::NeedsMore => {}
            Verdict::Unfit(cause) => {
                let name = context.key.last_segment();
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
