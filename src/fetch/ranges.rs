//! The extents of a build that are on disk, and the connections that fetch more of them ahead of the download.
//!
//! These connections never retry. Whatever one fails to bring is a gap, which the download's own attempts fill.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet, spawn_blocking};
use tokio::time::Instant;

use super::attempt::{check_range, part_of};
use super::body::{Body, Meter, SLOW};
use super::checkpoint::OVERLAP;
use super::{Build, Checkpoint, FetchContext};
use crate::model::to_usize;
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answered, AttemptError, Hop, Part, Source};

/// A range takes about a second, so that all stay near the front, where readers are waiting.
const SHORTEST: u64 = 1 << 20;
const LONGEST: u64 = 32 << 20;
/// More connections pay only for a download that has this long to go.
const SECONDS_TO_GO: u64 = 2;
const MEASURING_TIME: Duration = Duration::from_millis(150);
/// An answer that took longer was waiting for something else, such as a build behind a parent cache.
const LONGEST_LATENCY: Duration = Duration::from_millis(1500);
/// Each has a read buffer, so the whole process has only so many.
static CONNECTIONS: Semaphore = Semaphore::const_new(96);

/// A file that holds extents of one build. `read` and `write` block.
pub(crate) trait Spool: Send + Sync {
    fn build(&self) -> Option<Build>;
    /// Forgets the bytes from `offset` on, and records which build the rest belong to.
    fn reset(&self, offset: u64, build: Option<&Build>);
    /// The first stretch at or after `offset` that is not written.
    fn gap(&self, offset: u64) -> Range<u64>;
    /// Reads some of the bytes at `offset`. Fails if they were written with an `overlap` that differs from `before`.
    fn read(&self, offset: u64, before: &[u8]) -> io::Result<Bytes>;
    fn write(&self, offset: u64, bytes: &[u8], overlap: Option<&[u8]>) -> io::Result<()>;
}

pub(super) struct Ranges {
    spool: Arc<dyn Spool>,
    /// What the spool has recorded.
    build: Option<Build>,
    claims: Vec<Claim>,
    tasks: JoinSet<Result<(), AttemptError>>,
    written: Arc<Notify>,
    /// The length of the next range. `None` while one connection will do.
    length: Option<u64>,
    /// What a request is expected to take, and the bytes that one connection brings in that time.
    latency: Duration,
    bytes_in_latency: u64,
    /// A range's `Retry-After`.
    not_before: Option<Instant>,
    /// How many connections the source has refused.
    refused: usize,
    is_off: bool,
}

/// A range that a connection is fetching.
struct Claim {
    range: Range<u64>,
    task: AbortHandle,
    meter: Arc<Meter>,
    /// Locked during a write, and emptied to make sure that no other follows.
    spool: Arc<Mutex<Option<Arc<dyn Spool>>>>,
}

impl Ranges {
    pub(super) fn new(spool: Arc<dyn Spool>, is_off: bool) -> Self {
        let build = spool.build();
        let written = Arc::default();
        Self {
            spool,
            build,
            claims: Vec::new(),
            tasks: JoinSet::new(),
            written,
            length: None,
            latency: Duration::ZERO,
            bytes_in_latency: 0,
            not_before: None,
            refused: 0,
            is_off,
        }
    }

    pub(super) fn connections(&self) -> usize {
        self.claims.len()
    }

    /// Records the build that a source has just confirmed. Extents of any other are forgotten.
    pub(super) async fn confirm(&mut self, so_far: &Checkpoint) {
        if self.build != so_far.build {
            self.forget_ahead(so_far).await;
        }
    }

    async fn forget_ahead(&mut self, so_far: &Checkpoint) {
        self.stop().await;
        self.record(so_far);
    }

    pub(super) fn record(&mut self, so_far: &Checkpoint) {
        self.build.clone_from(&so_far.build);
        self.spool.reset(so_far.received, self.build.as_ref());
    }

    pub(super) async fn stop(&mut self) {
        self.length = None;
        for claim in std::mem::take(&mut self.claims) {
            claim.cancel().await;
        }
    }

    /// After an outage, refused connections say nothing about the source.
    pub(super) fn reset_failures(&mut self) {
        self.refused = 0;
    }

    /// Where the bytes after `offset` are first written or claimed.
    pub(super) fn next_taken(&self, offset: u64) -> u64 {
        let claimed = self.claims.iter().map(|claim| claim.range.start).filter(|start| *start > offset);
        claimed.fold(self.spool.gap(offset).end, u64::min)
    }

    /// Returns the bytes that follow `so_far`, if they are on disk or a connection is bringing them.
    ///
    /// `lead` is the meter of the download's own attempt, if it has one.
    pub(super) async fn next(
        &mut self,
        context: &FetchContext,
        source: usize,
        so_far: &Checkpoint,
        lead: Option<&Meter>,
    ) -> Option<Bytes> {
        let offset = so_far.received;
        loop {
            while let Some(ended) = self.tasks.try_join_next_with_id() {
                self.on_end(ended, context).await;
            }
            self.start_more(context, source, so_far, lead);
            let claim = self.claims.iter().position(|claim| claim.range.contains(&offset));
            if self.spool.gap(offset).start > offset {
                return self.read(so_far).await;
            } else if lead.is_some() {
                // The lead has caught up with a connection that has brought nothing, so the next starts further ahead.
                self.claims.swap_remove(claim?).cancel().await;
                self.refused += usize::from(self.latency == LONGEST_LATENCY);
                self.latency = (2 * self.latency).clamp(MEASURING_TIME, LONGEST_LATENCY);
                self.length = None;
            } else if claim.is_none() {
                tokio::time::sleep_until(self.not_before.take()?).await;
                return None;
            } else {
                tokio::select! {
                    () = self.written.notified() => {}
                    Some(ended) = self.tasks.join_next_with_id() => self.on_end(ended, context).await,
                }
            }
        }
    }

    async fn read(&mut self, so_far: &Checkpoint) -> Option<Bytes> {
        let spool = Arc::clone(&self.spool);
        let offset = so_far.received;
        let before = so_far.tail.clone();
        let read = spawn_blocking(move || spool.read(offset, &before)).await.map_err(io::Error::other).flatten();
        // Damaged bytes have become a gap, and those after them are still good.
        if let Err(cause) = &read
            && cause.kind() != io::ErrorKind::InvalidData
        {
            tracing::warn!("fetching the rest on one connection: {cause}");
            self.is_off = true;
            self.forget_ahead(so_far).await;
        }
        read.ok()
    }

    async fn on_end(&mut self, ended: Result<(Id, Result<(), AttemptError>), JoinError>, context: &FetchContext) {
        let (id, result) = ended.unwrap_or_else(|error| (error.id(), Err(AttemptError::Absent)));
        let Some(at) = self.claims.iter().position(|claim| claim.task.id() == id) else { return };
        let claim = self.claims.swap_remove(at);
        // A task that ends by a timeout may leave a write behind.
        claim.cancel().await;
        match result {
            Ok(()) => {
                self.length =
                    self.length.map(|_| claim.meter.rate().max(4 * self.bytes_in_latency).clamp(SHORTEST, LONGEST));
            }
            Err(AttemptError::Transient { reason, detail, answered, retry_after }) => {
                self.not_before = retry_after.map(|pause| Instant::now() + pause.min(context.policy.stall_timeout));
                let reached = self.spool.gap(claim.range.start).start;
                context.progress.retrying(reason, reached, reached, &detail);
                context.progress.failing(None);
                // A status such as 429 or 503 asks for fewer requests.
                self.is_off |= matches!(answered, Answered::Status(_));
                self.refused += usize::from(reached == claim.range.start || reason == RetryReason::Stall);
            }
            Err(_) => self.is_off = true,
        }
        if self.is_off {
            self.stop().await;
        }
    }

    fn start_more(
        &mut self,
        context: &FetchContext,
        source: usize,
        so_far: &Checkpoint,
        lead: Option<&Meter>,
    ) -> Option<()> {
        let allowed =
            context.policy.connections.checked_sub(self.refused).filter(|allowed| *allowed > 1 && !self.is_off)?;
        let size = so_far.size?;
        let source = context.policy.sources.get(source)?;
        let build = so_far.build.as_ref().filter(|build| !so_far.unconfirmed && build.can_resume_at(source.id()))?;
        if self.length.is_none() {
            let rate = lead.filter(|lead| lead.waited() >= MEASURING_TIME)?.rate();
            let left = size.checked_sub(so_far.received)?;
            self.latency = self.latency.max(so_far.latency).min(LONGEST_LATENCY);
            self.bytes_in_latency = rate / 1000 * u64::try_from(self.latency.as_millis()).ok()?;
            // Until a range shows otherwise, the connections may have to share this rate.
            self.length = (rate >= 4 * SLOW && left >= (rate * SECONDS_TO_GO).max(4 * SHORTEST))
                .then(|| (rate / allowed as u64).clamp(SHORTEST, LONGEST));
        }
        // Ranges shrink toward the end, so that the connections finish together, but stay worth a request.
        let shortest = (2 * self.bytes_in_latency).clamp(SHORTEST, LONGEST);
        let usual = self.length?.max(shortest);
        let share = context.policy.connections as u64;
        let length = |start: u64| (size.saturating_sub(start) / share).clamp(shortest, usual);
        let mut start = so_far.received + if lead.is_some() { length(so_far.received) } else { 0 };
        while self.claims.len() + usize::from(lead.is_some()) < allowed {
            start = self.spool.gap(start).start;
            if let Some(claim) = self.claims.iter().find(|claim| claim.range.contains(&start)) {
                start = claim.range.end;
                continue;
            }
            // On a shared link, connections that run far ahead would starve the one that readers are waiting for.
            let is_near = start - so_far.received < share.saturating_add(2).saturating_mul(usual);
            let range = Some(start..(start + length(start)).min(self.next_taken(start)).min(size))
                .filter(|range| is_near && !range.is_empty())?;
            let permit = CONNECTIONS.try_acquire().ok()?;
            let meter = Arc::<Meter>::default();
            let spool = Arc::new(Mutex::new(Some(Arc::clone(&self.spool))));
            let source = source.clone();
            let build = build.clone();
            let link = so_far.link.clone();
            let written = Arc::clone(&self.written);
            let fetch = RangeFetch {
                context: context.clone(),
                source,
                build,
                link,
                meter: Arc::clone(&meter),
                spool: Arc::clone(&spool),
                written,
            };
            let asked = range.clone();
            let task = self.tasks.spawn(async move {
                let _permit = permit;
                tokio::select! {
                    result = fetch.run(asked) => result,
                    () = fetch.meter.lagging.notified() => Err(AttemptError::transient(RetryReason::Stall, "a range is silent or slow")),
                }
            });
            self.claims.push(Claim { range, task, meter, spool });
        }
        Some(())
    }
}

impl Claim {
    async fn cancel(&self) {
        self.task.abort();
        self.spool.lock().await.take();
    }
}

struct RangeFetch {
    context: FetchContext,
    source: Source,
    build: Build,
    link: Option<Hop>,
    meter: Arc<Meter>,
    spool: Arc<Mutex<Option<Arc<dyn Spool>>>>,
    written: Arc<Notify>,
}

impl RangeFetch {
    async fn run(&self, mut range: Range<u64>) -> Result<(), AttemptError> {
        let first = range.start.saturating_sub(OVERLAP as u64);
        let last = Some(range.end - 1);
        let part = Part { link: self.link.as_ref(), ..part_of(&self.build, first, last) };
        let (answer, mut body) =
            Body::request(&self.context, &self.source, Some(part), Arc::clone(&self.meter), Traffic::Beside).await?;
        check_range(&answer, &self.build, first, last)?;
        let is_exact = answer.range.map(|range| range.last) == last;
        let mut repeated = Vec::new();
        body.repeat(range.start - first, |bytes| repeated.extend_from_slice(bytes)).await?;
        let mut overlap = Some(repeated);
        while !range.is_empty() {
            let mut bytes = body
                .read()
                .await?
                .ok_or_else(|| AttemptError::transient(RetryReason::Network, "a range ended before its length"))?;
            bytes.truncate(to_usize(range.end - range.start));
            if bytes.is_empty() {
                continue;
            }
            let spool = Arc::clone(&self.spool).lock_owned().await;
            let offset = range.start;
            let overlap = overlap.take();
            range.start += bytes.len() as u64;
            let write = move || spool.as_ref()?.write(offset, &bytes, overlap.as_deref()).ok();
            spawn_blocking(write).await.ok().flatten().ok_or(AttemptError::Absent)?;
            self.written.notify_one();
        }
        if is_exact {
            // Reading the end lets the connection be used again.
            let _ = body.read().await;
        }
        Ok(())
    }
}
