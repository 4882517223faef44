//! One answer from upstream, brought to the point where its bytes are new.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::time::timeout;

use super::{Break, Checkpoint, Course};
use crate::cache::object::clamp;
use crate::cache::{CacheError, Via};
use crate::model::sniff::{Verdict, sniff};
use crate::model::{Hasher, Kind};
use crate::telemetry::{ByteRange, RetryReason};
use crate::upstream::{Answer, FetchError, Request, Source};

const LOOP_CHECK: Duration = Duration::from_secs(3);

pub(super) struct Attempt {
    body: BoxStream<'static, Result<Bytes, FetchError>>,
    /// Read, but not yet handed out.
    unread: Bytes,
    pub(super) framed: bool,
}

impl Attempt {
    pub(super) async fn open(course: &Course, source: usize, so_far: &mut Checkpoint) -> Result<Self, Break> {
        let overlap_start = so_far.received - so_far.tail.len() as u64;
        let resumable = so_far.resumable.clone().filter(|(from, _)| *from == source && overlap_start > 0);
        let resume = resumable.as_ref().map(|(_, validator)| (overlap_start, validator.as_deref()));
        let answer = ask(course, source, resume).await?;
        let Answer { size, range, validator, digest, media_type, framed, next_page, body } = answer;
        let mut attempt = Self { body: body.fuse().boxed(), unread: Bytes::new(), framed };

        if let Some(size) = size {
            course.check_size(size).map_err(Break::Rejected)?;
        }
        let other_size = so_far.received > 0 && size.zip(so_far.size).is_some_and(|(new, old)| new != old);
        match (range, resume) {
            (Some(ByteRange { first, last, size }), Some((asked, known))) => {
                // A digest in the name outranks a validator, which each of a registry's servers may make up anew.
                let other_build = (course.key.digest().is_none() && known != validator.as_deref())
                    || digest.zip(so_far.promised).is_some_and(|(stated, promised)| stated != promised);
                if first != asked
                    || last.checked_add(1) != Some(size)
                    || size < so_far.received
                    || other_size
                    || other_build
                {
                    return Err(FetchError::RangeRefused.into());
                }
                attempt.match_overlap(course, &so_far.tail).await?;
                so_far.size = Some(size);
                return Ok(attempt);
            }
            (Some(ByteRange { first: 0, last, size }), None) if last.checked_add(1) == Some(size) => {}
            (Some(_), None) => return Err(FetchError::RangeRefused.into()),
            (None, _) => {}
        }

        if other_size {
            return Err(Break::Rebuilt);
        } else if so_far.received > 0 {
            attempt.match_prefix(course, so_far).await?;
            so_far.size = so_far.size.or(size);
        } else {
            attempt.check_start(course, size, media_type.as_deref()).await?;
            so_far.size = size;
            so_far.media_type = media_type;
            so_far.next_page = next_page;
        }
        // On these lists some registries state the digest of something else.
        let stated = digest.filter(|_| !matches!(course.key.kind(), Kind::Referrers | Kind::Tags));
        so_far.promised = course.key.digest().or(stated);
        // A digest in the name catches a bad splice at the end, so it needs no validator.
        so_far.resumable = (validator.is_some() || course.key.digest().is_some()).then_some((source, validator));
        Ok(attempt)
    }

    pub(super) async fn read(&mut self, course: &Course) -> Result<Option<Bytes>, FetchError> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        let patience = course.cache.settings.stall_timeout;
        let stalled = |_| {
            let patience = humantime::format_duration(patience);
            FetchError::transient(RetryReason::Stall, format!("no byte for {patience} (--stall-timeout)"))
        };
        let bytes = timeout(patience, self.body.next()).await.map_err(stalled)?.transpose()?;
        Ok(bytes.inspect(|bytes| course.fill.count_upstream_bytes(bytes.len())))
    }

    /// Reads until the first bytes show whether they fit the name, and keeps them to hand out.
    async fn check_start(&mut self, course: &Course, size: Option<u64>, media_type: Option<&str>) -> Result<(), Break> {
        let mut head = BytesMut::new();
        loop {
            let next = self.read(course).await?;
            head.extend_from_slice(next.as_deref().unwrap_or_default());
            match sniff(&course.key, &head, next.is_none() || size == Some(head.len() as u64), media_type) {
                Verdict::Fits => break,
                Verdict::NeedsMore => {}
                Verdict::Unfit(cause) => {
                    let name = course.key.last_segment();
                    let message = format!("what upstream sent is not {name}: {cause}; check --upstream and any proxy");
                    return Err(Break::Rejected(CacheError::BadUpstream(message)));
                }
            }
        }
        self.unread = head.freeze();
        Ok(())
    }

    async fn match_overlap(&mut self, course: &Course, known: &[u8]) -> Result<(), Break> {
        let mut repeated = Vec::with_capacity(known.len());
        self.skip(course, known.len() as u64, |bytes| repeated.extend_from_slice(bytes)).await?;
        // The whole reread that follows tells a new build from a server that is bad at ranges.
        if repeated == known { Ok(()) } else { Err(FetchError::RangeRefused.into()) }
    }

    /// Compares by digest, so that it works without a file too.
    async fn match_prefix(&mut self, course: &Course, so_far: &Checkpoint) -> Result<(), Break> {
        let mut hasher = Hasher::default();
        let left = self.skip(course, so_far.received, |bytes| hasher.update(bytes)).await?;
        if left > 0 && !self.framed {
            return Err(FetchError::transient(RetryReason::Network, "the connection closed early").into());
        }
        if hasher.digest() == so_far.digest() { Ok(()) } else { Err(Break::Rebuilt) }
    }

    /// Returns how many of the `count` bytes the body lacked.
    async fn skip(&mut self, course: &Course, mut count: u64, mut visit: impl FnMut(&[u8])) -> Result<u64, FetchError> {
        while count > 0 {
            let Some(mut bytes) = self.read(course).await? else { break };
            self.unread = bytes.split_off(bytes.len().min(clamp(count)));
            visit(&bytes);
            count -= bytes.len() as u64;
        }
        Ok(count)
    }
}

/// Waits for the headers, for as long as a build may take.
async fn ask(course: &Course, source: usize, resume: Option<(u64, Option<&str>)>) -> Result<Answer, FetchError> {
    let source = course.sources.get(source).ok_or(FetchError::Absent)?;
    let known = course.via.lock().clone();
    let via = known.header(course.cache.id);
    let request = Request { key: &course.key, resume, page: course.page.as_deref(), via: &via, headers_only: false };
    tokio::select! {
        answer = course.upstreams.fetch(source, &request) => answer,
        () = find_loop(course, source, known) => Err(FetchError::Loop),
        () = tokio::time::sleep(course.build_timeout) => {
            let patience = humantime::format_duration(course.build_timeout);
            Err(FetchError::transient(RetryReason::Timeout, format!("no answer for {patience} (--build-timeout)")))
        }
    }
}

/// Ends only if it finds one. Caches that started at the same time each wait for the other, and learn of it only by
/// passing on who has joined since. A `HEAD` does that without a second download.
async fn find_loop(course: &Course, source: &Source, mut told: Via) {
    loop {
        tokio::time::sleep(LOOP_CHECK).await;
        let known = course.via.lock().clone();
        if known != told && matches!(source, Source::Origin(_)) {
            let via = known.header(course.cache.id);
            let request = Request { key: &course.key, resume: None, page: None, via: &via, headers_only: true };
            if let Ok(Err(FetchError::Loop)) = timeout(LOOP_CHECK, course.upstreams.fetch(source, &request)).await {
                return;
            }
            told = known;
        }
    }
}
