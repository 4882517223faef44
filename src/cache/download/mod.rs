//! One build of one object, as a stream that survives broken connections. Fills and bypasses both read through it.
//!
//! It never joins two builds: a new attempt must prove that it continues the bytes already handed out.

mod attempt;
mod course;
mod schedule;

use bytes::Bytes;

pub(super) use course::{Course, Trouble};

use super::CacheError;
use crate::codec;
use crate::model::{Digest, Hasher};
use crate::telemetry::RetryReason;
use crate::upstream::{FetchError, Source};
use attempt::Attempt;
use schedule::Schedule;

/// A resumed answer repeats this many known bytes, which must match.
const OVERLAP: usize = 4096;
const MOST_REBUILDS: u32 = 3;

pub(super) struct Download {
    pub(super) course: Course,
    so_far: Checkpoint,
    attempt: Option<Attempt>,
    schedule: Schedule,
    rebuilds: u32,
}

/// All that is needed to go on from where a download is.
#[derive(Clone, Default)]
pub(super) struct Checkpoint {
    pub(super) received: u64,
    pub(super) size: Option<u64>,
    pub(super) media_type: Option<String>,
    pub(super) next_page: Option<String>,
    hasher: Hasher,
    /// The last [`OVERLAP`] bytes.
    tail: Vec<u8>,
    /// What the name or upstream says the digest is.
    promised: Option<Digest>,
    /// The source that may be asked for a range, and its validator.
    resumable: Option<(usize, Option<String>)>,
    /// Where a body ended that might have been cut.
    doubtful_end: Option<u64>,
}

pub(super) enum Interruption {
    /// Upstream now has other bytes. What was handed out is void.
    Rebuilt,
    Failed(CacheError),
}

impl From<CacheError> for Interruption {
    fn from(error: CacheError) -> Self {
        Self::Failed(error)
    }
}

impl From<Interruption> for CacheError {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Rebuilt => super::follower::rebuilt(),
            Interruption::Failed(error) => error,
        }
    }
}

/// How an attempt ends early.
enum Break {
    Fetch(FetchError),
    Rebuilt,
    /// The content is wrong, and would be again.
    Rejected(CacheError),
}

impl From<FetchError> for Break {
    fn from(error: FetchError) -> Self {
        Self::Fetch(error)
    }
}

impl Checkpoint {
    pub(super) fn digest(&self) -> Digest {
        self.hasher.digest()
    }

    pub(super) fn check_xz_footer(&self) -> Result<(), CacheError> {
        Ok(codec::check_footer(&self.tail)?)
    }

    /// How many of the first `count` bytes may be sent before the whole has been checked.
    pub(super) fn releasable(size: Option<u64>, count: u64) -> u64 {
        count.min(size.unwrap_or(count).saturating_sub(1))
    }
}

impl Download {
    pub(super) fn new(course: Course, so_far: Checkpoint) -> Self {
        Self { schedule: Schedule::new(course.sources.len()), course, so_far, attempt: None, rebuilds: 0 }
    }

    pub(super) fn so_far(&self) -> &Checkpoint {
        &self.so_far
    }

    /// The next bytes, never none of them. `None` once the length and any promised digest have been checked.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Interruption> {
        loop {
            match self.advance().await {
                Ok(Some(bytes)) if bytes.is_empty() => {}
                Ok(next) => return Ok(next),
                Err(fault) => {
                    self.attempt = None;
                    self.recover(fault).await?;
                }
            }
        }
    }

    /// Starts over after [`Interruption::Rebuilt`].
    pub(super) fn restart(&mut self) -> Result<(), CacheError> {
        self.rebuilds += 1;
        if self.rebuilds > MOST_REBUILDS {
            return Err(CacheError::Unavailable("it gave different bytes on every attempt".to_owned()));
        }
        let detail = "upstream's bytes differ from those received";
        self.course.fill.retry(RetryReason::Rebuilt, self.so_far.received, 0, detail);
        self.so_far = Checkpoint::default();
        Ok(())
    }

    async fn advance(&mut self) -> Result<Option<Bytes>, Break> {
        let attempt = match &mut self.attempt {
            Some(attempt) => attempt,
            none => none.insert(Attempt::open(&self.course, self.schedule.source(), &mut self.so_far).await?),
        };
        let Some(bytes) = attempt.read(&self.course).await? else {
            let framed = attempt.framed;
            return self.check_end(framed).map(|()| None);
        };
        if !bytes.is_empty() {
            self.accept(&bytes)?;
        }
        Ok(Some(bytes))
    }

    fn accept(&mut self, bytes: &[u8]) -> Result<(), Break> {
        let so_far = &mut self.so_far;
        let received = so_far.received + bytes.len() as u64;
        if so_far.size.is_some_and(|size| received > size) {
            return Err(Break::Rebuilt);
        }
        self.course.check_size(received).map_err(Break::Rejected)?;
        so_far.received = received;
        so_far.hasher.update(bytes);
        so_far.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(OVERLAP)..]);
        so_far.tail.drain(..so_far.tail.len().saturating_sub(OVERLAP));
        self.course.fill.advance(received, so_far.size);
        if self.schedule.note_gain() {
            self.course.fill.recovered();
            self.course.report(None);
        }
        Ok(())
    }

    fn check_end(&mut self, framed: bool) -> Result<(), Break> {
        let so_far = &mut self.so_far;
        let cut = |reason, detail| Err(FetchError::transient(reason, detail).into());
        if so_far.size.is_some_and(|size| so_far.received < size) {
            return cut(RetryReason::Network, "the body ended before its length");
        }
        let matches = so_far.promised.map(|promised| promised == so_far.digest());
        // JSON shows a cut by failing to parse.
        let proven = framed
            || so_far.size.is_some()
            || matches.unwrap_or_else(|| self.course.key.is_disk() && so_far.check_xz_footer().is_ok())
            || self.course.key.kind().is_json();
        if !proven && so_far.doubtful_end.replace(so_far.received) != Some(so_far.received) {
            return cut(RetryReason::Resume, "the body has no length, so a second read must confirm its end");
        }
        match so_far.promised {
            Some(promised) if matches == Some(false) => Err(Break::Rejected(CacheError::BadUpstream(format!(
                "upstream's bytes have the digest {}, not {promised}; nothing was stored",
                so_far.digest()
            )))),
            _ => Ok(()),
        }
    }

    /// Returns when it is time for the next attempt.
    async fn recover(&mut self, fault: Break) -> Result<(), Interruption> {
        let from_shared_store = matches!(self.course.sources.get(self.schedule.source()), Some(Source::Shared(_)));
        let error = match fault {
            Break::Rebuilt => return Err(Interruption::Rebuilt),
            Break::Rejected(error) if from_shared_store && self.course.sources.len() > 1 => {
                tracing::warn!("passing over the shared store's copy of {}: {error}", self.course.key);
                self.schedule.rule_out_source();
                return Err(Interruption::Rebuilt);
            }
            Break::Rejected(error) => return Err(error.into()),
            Break::Fetch(FetchError::RangeRefused) => {
                self.so_far.resumable = None;
                FetchError::transient(RetryReason::Resume, "upstream's range does not continue what was received")
            }
            Break::Fetch(error) => error,
        };
        Ok(self.schedule.after(error, &self.course, self.so_far.received).await?)
    }
}
