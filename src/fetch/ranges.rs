//! The extents of a build that are on disk, and the connections that fetch more of them ahead of the download.
//!
//! These connections never retry. Whatever one fails to bring is a gap, which the download's own attempts fill.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Mutex, Notify};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet, spawn_blocking};
use tokio::time::Instant;

use super::attempt::{check_range, part_of};
use super::body::{Body, Meter};
use super::checkpoint::OVERLAP;
use super::errand::{Errand, READ_BUFFER};
use super::stride::{Front, MEASURING_TIME, Stride, free_from};
use super::{Build, Checkpoint, Policy};
use crate::memory::{self, Optional};
use crate::model::to_usize;
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answered, AttemptError, Hop, Part, Source};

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
    errand: Arc<Errand>,
    spool: Arc<dyn Spool>,
    /// What the spool has recorded.
    build: Option<Build>,
    claims: Vec<Claim>,
    tasks: JoinSet<Result<Ending, AttemptError>>,
    written: Arc<Notify>,
    stride: Stride,
    /// A range's `Retry-After`.
    not_before: Option<Instant>,
}

enum Ending {
    Whole,
    /// Its memory was wanted for work that needs it, or the follower that allowed it has left.
    GaveWay,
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
    pub(super) fn new(errand: &Arc<Errand>, spool: Arc<dyn Spool>) -> Self {
        Self {
            errand: Arc::clone(errand),
            build: spool.build(),
            spool,
            claims: Vec::new(),
            tasks: JoinSet::new(),
            written: Arc::default(),
            stride: Stride::default(),
            not_before: None,
        }
    }

    /// Starts no more ranges.
    pub(super) fn turn_off(&mut self) {
        self.stride.turn_off();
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
        self.stride.forget_measure();
        for claim in std::mem::take(&mut self.claims) {
            claim.cancel().await;
        }
    }

    pub(super) fn reset_failures(&mut self) {
        self.stride.reset_failures();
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
        source: Option<&Source>,
        so_far: &Checkpoint,
        lead: Option<&Meter>,
    ) -> Option<Bytes> {
        let offset = so_far.received;
        loop {
            while let Some(ended) = self.tasks.try_join_next_with_id() {
                self.on_end(ended).await;
            }
            if let Some(source) = source {
                self.start_more(source, so_far, lead);
            }
            if self.spool.gap(offset).start > offset {
                return self.read(so_far).await;
            }
            let claim = self.claims.iter().position(|claim| claim.range.contains(&offset));
            match (claim, lead) {
                (None, Some(_)) => return None,
                (None, None) => {
                    if let Some(not_before) = self.not_before.take() {
                        tokio::time::sleep_until(not_before).await;
                    }
                    return None;
                }
                (Some(claim), Some(_)) => {
                    self.claims.swap_remove(claim).cancel().await;
                    self.stride.note_overtaken();
                }
                (Some(_), None) => tokio::select! {
                    () = self.written.notified() => {}
                    Some(ended) = self.tasks.join_next_with_id() => self.on_end(ended).await,
                },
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
            self.turn_off();
            self.forget_ahead(so_far).await;
        }
        read.ok()
    }

    async fn on_end(&mut self, ended: Result<(Id, Result<Ending, AttemptError>), JoinError>) {
        let (id, result) = ended.unwrap_or_else(|error| (error.id(), Err(AttemptError::Absent)));
        let Some(at) = self.claims.iter().position(|claim| claim.task.id() == id) else { return };
        let claim = self.claims.swap_remove(at);
        // A task that ends by a timeout may leave a write behind.
        claim.cancel().await;
        match result {
            Ok(Ending::Whole) => self.stride.note_success(claim.meter.rate()),
            Ok(Ending::GaveWay) => {}
            Err(AttemptError::Transient { reason, detail, answered, retry_after }) => {
                let longest_pause = self.errand.policy().stall_timeout;
                self.not_before = retry_after.map(|pause| Instant::now() + pause.min(longest_pause));
                let reached = self.spool.gap(claim.range.start).start;
                self.errand.observer.retrying(reason, reached, reached, &detail);
                self.errand.observer.failing(None);
                // A status such as 429 or 503 asks for fewer requests.
                if matches!(answered, Answered::Status(_)) {
                    self.turn_off();
                }
                if reached == claim.range.start || reason == RetryReason::Stall {
                    self.stride.note_refusal();
                }
            }
            Err(_) => self.turn_off(),
        }
        if self.stride.is_off() {
            self.stop().await;
        }
    }

    fn start_more(&mut self, source: &Source, so_far: &Checkpoint, lead: Option<&Meter>) {
        let build = so_far.build.as_ref().filter(|build| !so_far.unconfirmed && build.can_resume_at(source.id()));
        let (Some(build), Some(size)) = (build, so_far.size) else { return };
        let connections = self.errand.policy().connections;
        let front = Front { offset: so_far.received, size, has_lead: lead.is_some(), connections };
        if !self.stride.is_measured()
            && let Some(lead) = lead.filter(|lead| lead.waited() >= MEASURING_TIME)
        {
            self.stride.measure(front, lead.rate(), so_far.latency);
        }
        while self.claims.len() < self.stride.most_ranges(front)
            && let Some(range) = self.next_range(front)
            && self.errand.has_turn_at(source)
            && let Some(memory) = memory::take_optional(READ_BUFFER)
        {
            let fetch = RangeFetch {
                errand: Arc::clone(&self.errand),
                source: source.clone(),
                build: build.clone(),
                link: so_far.link.clone(),
                meter: Arc::default(),
                spool: Arc::new(Mutex::new(Some(Arc::clone(&self.spool)))),
                written: Arc::clone(&self.written),
            };
            let meter = Arc::clone(&fetch.meter);
            let spool = Arc::clone(&fetch.spool);
            let task = self.tasks.spawn(fetch.run(range.clone(), memory));
            self.claims.push(Claim { range, task, meter, spool });
        }
    }

    fn next_range(&self, front: Front) -> Option<Range<u64>> {
        self.stride.next_range(front, |offset| {
            let claimed: Vec<_> = self.claims.iter().map(|claim| claim.range.clone()).collect();
            free_from(offset, |offset| self.spool.gap(offset), &claimed)
        })
    }
}

impl Claim {
    async fn cancel(&self) {
        self.task.abort();
        self.spool.lock().await.take();
    }
}

struct RangeFetch {
    errand: Arc<Errand>,
    source: Source,
    build: Build,
    link: Option<Hop>,
    meter: Arc<Meter>,
    spool: Arc<Mutex<Option<Arc<dyn Spool>>>>,
    written: Arc<Notify>,
}

impl RangeFetch {
    async fn run(self, range: Range<u64>, mut memory: Optional) -> Result<Ending, AttemptError> {
        let connections = self.errand.policy().connections;
        let is_withdrawn = |policy: &Policy| policy.connections < connections || !policy.has_source(&self.source);
        tokio::select! {
            () = self.errand.until(is_withdrawn) => Ok(Ending::GaveWay),
            fetched = self.fetch(range) => fetched.map(|()| Ending::Whole),
            () = memory.recalled() => Ok(Ending::GaveWay),
            () = self.meter.lagging.notified() => Err(AttemptError::transient(RetryReason::Stall, "a range is silent or slow")),
        }
    }

    async fn fetch(&self, mut range: Range<u64>) -> Result<(), AttemptError> {
        let first = range.start.saturating_sub(OVERLAP as u64);
        let last = Some(range.end - 1);
        let part = Part { link: self.link.as_ref(), ..part_of(&self.build, first, last) };
        let (answer, mut body) =
            Body::request(&self.errand, &self.source, Some(part), Arc::clone(&self.meter), Traffic::Beside).await?;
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
