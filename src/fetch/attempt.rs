//! One answer from upstream, brought to the point where its bytes are new.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::time::timeout;

use super::{Checkpoint, FetchContext, FetchError, Via};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Hasher, Kind, clamp};
use crate::telemetry::{ByteRange, RetryReason};
use crate::upstream::{Answer, AttemptError, Request, Source};

const LOOP_CHECK: Duration = Duration::from_secs(3);

/// How an attempt ends early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Attempt(#[from] AttemptError),
    /// The bytes themselves are wrong, so repeating the attempt would not help.
    #[error(transparent)]
    Content(#[from] FetchError),
}

pub(super) struct Attempt {
    body: BoxStream<'static, Result<Bytes, AttemptError>>,
    /// Read, but not yet handed out.
    unread: Bytes,
    pub(super) framed: bool,
}

impl Attempt {
    pub(super) async fn open(context: &FetchContext, source: usize, so_far: &mut Checkpoint) -> Result<Self, Fault> {
        let overlap_start = so_far.received - so_far.tail.len() as u64;
        let resumable = so_far.resumable.clone().filter(|(from, _)| *from == source && overlap_start > 0);
        let resume = resumable.as_ref().map(|(_, validator)| (overlap_start, validator.as_deref()));
        let answer = ask(context, source, resume).await?;
        let Answer { size, range, validator, digest, media_type, framed, next_page, body } = answer;
        let mut attempt = Self { body: body.fuse().boxed(), unread: Bytes::new(), framed };

        if let Some(size) = size {
            context.check_size(size)?;
        }
        let other_size = so_far.received > 0 && size.zip(so_far.size).is_some_and(|(new, old)| new != old);
        match (range, resume) {
            (Some(ByteRange { first, last, size }), Some((asked, known))) => {
                // A digest in the name outranks a validator, which each of a registry's servers may make up anew.
                let other_build = (context.key.digest().is_none() && known != validator.as_deref())
                    || digest.zip(so_far.promised).is_some_and(|(stated, promised)| stated != promised);
                let is_the_rest = first == asked && last.checked_add(1) == Some(size) && size >= so_far.received;
                if !is_the_rest || other_size || other_build {
                    return Err(AttemptError::RangeRefused.into());
                }
                attempt.match_overlap(context, &so_far.tail).await?;
                so_far.size = Some(size);
                return Ok(attempt);
            }
            (Some(ByteRange { first: 0, last, size }), None) if last.checked_add(1) == Some(size) => {}
            (Some(_), None) => return Err(AttemptError::RangeRefused.into()),
            (None, _) => {}
        }

        if other_size {
            return Err(FetchError::Rebuilt.into());
        } else if so_far.received > 0 {
            attempt.match_prefix(context, so_far).await?;
            so_far.size = so_far.size.or(size);
        } else {
            attempt.check_start(context, size, media_type.as_deref()).await?;
            so_far.size = size;
            so_far.media_type = media_type;
            so_far.next_page = next_page;
        }
        // On these lists some registries state the digest of something else.
        let stated = digest.filter(|_| !matches!(context.key.kind(), Kind::Referrers | Kind::Tags));
        so_far.promised = context.key.digest().or(stated);
        // A digest in the name catches a bad splice at the end, so it needs no validator.
        so_far.resumable = (validator.is_some() || context.key.digest().is_some()).then_some((source, validator));
        Ok(attempt)
    }

    pub(super) async fn read(&mut self, context: &FetchContext) -> Result<Option<Bytes>, AttemptError> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        let patience = context.policy.stall_timeout;
        let stalled = |_| {
            let patience = humantime::format_duration(patience);
            AttemptError::transient(RetryReason::Stall, format!("no byte for {patience} (--stall-timeout)"))
        };
        let bytes = timeout(patience, self.body.next()).await.map_err(stalled)?.transpose()?;
        Ok(bytes.inspect(|bytes| context.progress.transferred(bytes.len())))
    }

    /// Reads until the first bytes show whether they fit the name, and keeps them to hand out.
    async fn check_start(
        &mut self,
        context: &FetchContext,
        size: Option<u64>,
        media_type: Option<&str>,
    ) -> Result<(), Fault> {
        let mut head = BytesMut::new();
        loop {
            let next = self.read(context).await?;
            head.extend_from_slice(next.as_deref().unwrap_or_default());
            match sniff(&context.key, &head, next.is_none() || size == Some(head.len() as u64), media_type) {
                Verdict::Fits => break,
                Verdict::NeedsMore => {}
                Verdict::Unfit(cause) => {
                    let name = context.key.last_segment();
                    let message = format!("what upstream sent is not {name}: {cause}; check --upstream and any proxy");
                    return Err(FetchError::Unusable(message).into());
                }
            }
        }
        self.unread = head.freeze();
        Ok(())
    }

    async fn match_overlap(&mut self, context: &FetchContext, known: &[u8]) -> Result<(), Fault> {
        let mut repeated = Vec::with_capacity(known.len());
        self.skip(context, known.len() as u64, |bytes| repeated.extend_from_slice(bytes)).await?;
        // The whole reread that follows tells a new build from a server that is bad at ranges.
        if repeated == known { Ok(()) } else { Err(AttemptError::RangeRefused.into()) }
    }

    /// Compares by digest, so that it works without a file too.
    async fn match_prefix(&mut self, context: &FetchContext, so_far: &Checkpoint) -> Result<(), Fault> {
        let mut hasher = Hasher::default();
        let left = self.skip(context, so_far.received, |bytes| hasher.update(bytes)).await?;
        if left > 0 && !self.framed {
            return Err(AttemptError::transient(RetryReason::Network, "the connection closed early").into());
        }
        if hasher.digest() == so_far.digest() { Ok(()) } else { Err(FetchError::Rebuilt.into()) }
    }

    /// Returns how many of the `count` bytes the body lacked.
    async fn skip(
        &mut self,
        context: &FetchContext,
        mut count: u64,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<u64, AttemptError> {
        while count > 0 {
            let Some(mut bytes) = self.read(context).await? else { break };
            self.unread = bytes.split_off(bytes.len().min(clamp(count)));
            visit(&bytes);
            count -= bytes.len() as u64;
        }
        Ok(count)
    }
}

/// Waits for the headers, for as long as a build may take.
async fn ask(
    context: &FetchContext,
    source: usize,
    resume: Option<(u64, Option<&str>)>,
) -> Result<Answer, AttemptError> {
    let source = context.policy.sources.get(source).ok_or(AttemptError::Absent)?;
    let known = context.via.lock().clone();
    let via = known.header();
    let request = Request { key: &context.key, resume, page: context.page.as_deref(), via: &via, headers_only: false };
    tokio::select! {
        answer = context.upstreams.fetch(source, &request) => answer,
        () = find_loop(context, source, known) => Err(AttemptError::Loop),
        () = tokio::time::sleep(context.policy.header_timeout) => {
            let patience = humantime::format_duration(context.policy.header_timeout);
            Err(AttemptError::transient(RetryReason::Timeout, format!("no answer for {patience} (--build-timeout)")))
        }
    }
}

/// Returns only if it finds a loop of caches. Two that start a fill at once each wait for the other, and notice only
/// by passing on who has joined since. A `HEAD` does that without a second download.
async fn find_loop(context: &FetchContext, source: &Source, mut told: Via) {
    loop {
        tokio::time::sleep(LOOP_CHECK).await;
        let known = context.via.lock().clone();
        if known != told && matches!(source, Source::Origin(_)) {
            let via = known.header();
            let request = Request { key: &context.key, resume: None, page: None, via: &via, headers_only: true };
            if let Ok(Err(AttemptError::Loop)) = timeout(LOOP_CHECK, context.upstreams.fetch(source, &request)).await {
                return;
            }
            told = known;
        }
    }
}
