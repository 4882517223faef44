//! One build of one object, as a stream that survives broken connections.
//!
//! The bytes come in order, from the attempt at the front or from extents on disk. Two builds are never joined: each
//! must prove that it continues the bytes already handed out.

use std::sync::Arc;

use bytes::Bytes;

use super::attempt::{End, Fault, Step};
use super::race::Race;
use super::ranges::Ranges;
use super::retry::Retry;
use super::{Checkpoint, FetchContext, FetchError, Spool};
use crate::model::{Format, to_usize};
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{AttemptError, Source};

const MOST_REBUILDS: u32 = 3;

pub(crate) struct Download {
    context: FetchContext,
    so_far: Checkpoint,
    race: Option<Race>,
    ranges: Option<Ranges>,
    retry: Retry,
    rebuilds: u32,
    /// Some of the bytes came from the spool, so a wrong digest may be a bad range's doing.
    has_spooled: bool,
    /// That has happened, so the download keeps to one connection.
    distrusts_ranges: bool,
}

impl Download {
    pub(crate) fn new(context: FetchContext, so_far: Checkpoint) -> Self {
        Self {
            retry: Retry::new(),
            context,
            so_far,
            race: None,
            ranges: None,
            rebuilds: 0,
            has_spooled: false,
            distrusts_ranges: false,
        }
    }

    /// Reports to another listener from here on, and retries as `context` says.
    pub(crate) fn with_context(mut self, context: FetchContext) -> Self {
        self.context.progress = context.progress;
        self.context.policy.retries = context.policy.retries;
        self
    }

    pub(crate) fn context(&self) -> &FetchContext {
        &self.context
    }

    /// The source that is being asked, or that gave the last bytes.
    pub(crate) fn source(&self) -> Option<&Source> {
        self.context.policy.sources.get(self.retry.source())
    }

    pub(crate) fn so_far(&self) -> &Checkpoint {
        &self.so_far
    }

    /// Goes on from the `kept` bytes that an earlier download left. Those at the start are hashed, not handed out.
    pub(crate) async fn resume(&mut self, spool: Arc<dyn Spool>, kept: impl FnOnce() -> u64) {
        let mut so_far = Checkpoint { build: spool.build(), unconfirmed: true, ..Checkpoint::default() };
        (so_far.size, so_far.promised) = so_far.build.as_ref().map_or((None, None), |build| (build.size, build.digest));
        let start = Arc::clone(&spool);
        let hashing = tokio::task::spawn_blocking(move || {
            while let Ok(bytes) = start.read(so_far.received, &so_far.tail) {
                so_far.extend(&bytes);
            }
            so_far
        });
        self.so_far = hashing.await.unwrap_or_default();
        self.ranges = Some(Ranges::new(spool, false));
        self.has_spooled = true;
        self.context.progress.count(Traffic::Kept, kept());
        self.context.progress.advanced(self.so_far.received, self.so_far.size);
    }

    /// Gives it a place for ranges that are fetched ahead. The caller writes there all that is handed out.
    pub(crate) fn attach_spool(&mut self, spool: Arc<dyn Spool>) {
        if self.ranges.is_none() {
            self.ranges.insert(Ranges::new(spool, self.distrusts_ranges)).record(&self.so_far);
        }
    }

    /// Returns once nothing more will be written to the spool.
    pub(crate) async fn detach_spool(&mut self) {
        if let Some(mut ranges) = self.ranges.take() {
            ranges.stop().await;
        }
    }

    /// Returns the next non-empty chunk, or `None` once the length and any promised digest have been checked.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, FetchError> {
        loop {
            match self.advance().await {
                Ok(Some(bytes)) if bytes.is_empty() => {}
                Ok(next) => return Ok(next),
                Err(fault) => self.recover(fault).await?,
            }
        }
    }

    /// Starts over after [`FetchError::Rebuilt`], with no spool.
    pub(crate) fn restart(&mut self) -> Result<(), FetchError> {
        self.rebuilds += 1;
        if self.rebuilds > MOST_REBUILDS {
            return Err(FetchError::Unavailable("it gave different bytes on every attempt".to_owned()));
        }
        let cause = if self.so_far.unconfirmed {
            "upstream cannot confirm that the kept bytes are of its build"
        } else {
            "upstream's bytes differ from those received"
        };
        self.context.progress.retrying(RetryReason::Rebuilt, self.so_far.received, 0, cause);
        self.so_far = Checkpoint::default();
        self.has_spooled = false;
        Ok(())
    }

    /// Returns empty bytes for a step that brought none.
    async fn advance(&mut self) -> Result<Option<Bytes>, Fault> {
        let Self { context, so_far, retry, race, ranges, .. } = self;
        if let Some(ranges) = ranges
            && let Some(bytes) = ranges.next(context, retry.source(), so_far, race.as_ref().map(Race::meter)).await
        {
            *race = None;
            self.has_spooled = true;
            return self.accept(bytes);
        }
        if race.is_none() && so_far.received > 0 && so_far.size == Some(so_far.received) {
            return self.check_end(End::Framed);
        }
        let until = ranges.as_ref().map_or(u64::MAX, |ranges| ranges.next_taken(so_far.received));
        let running = race.get_or_insert_with(|| Race::start(context, retry.source(), so_far, until));
        let step = running.next(context, so_far).await;
        retry.move_to(running.source());
        match step? {
            Step::Opened(opened) => {
                *so_far = *opened;
                if let Some(ranges) = ranges {
                    ranges.confirm(so_far).await;
                }
            }
            Step::Bytes(mut bytes) => {
                running.put_back(bytes.split_off(bytes.len().min(to_usize(until - so_far.received))));
                return self.accept(bytes);
            }
            Step::End(End::OfRange) => *race = None,
            Step::End(end) => return self.check_end(end),
        }
        Ok(Some(Bytes::new()))
    }

    fn accept(&mut self, bytes: Bytes) -> Result<Option<Bytes>, Fault> {
        let Self { context, so_far, retry, race, ranges, .. } = self;
        let received = so_far.received + bytes.len() as u64;
        if so_far.size.is_some_and(|size| received > size) {
            return Err(FetchError::Rebuilt.into());
        } else if !bytes.is_empty() {
            context.check_size(received)?;
            so_far.extend(&bytes);
            context.progress.advanced(received, so_far.size);
            context
                .progress
                .connections(race.as_ref().map_or(0, Race::attempts) + ranges.as_ref().map_or(0, Ranges::connections));
            retry.note_new_bytes(&*context.progress);
        }
        Ok(Some(bytes))
    }

    fn check_end(&mut self, end: End) -> Result<Option<Bytes>, Fault> {
        let so_far = &mut self.so_far;
        let key = &self.context.key;
        let cut = |reason, detail| Err(AttemptError::transient(reason, detail).into());
        if so_far.size.is_some_and(|size| so_far.received < size) {
            return cut(RetryReason::Network, "the body ended before its length");
        }
        let found = so_far.digest();
        let matches = so_far.promised.map(|promised| promised == found);
        // JSON shows a cut by failing to parse.
        let proven = end == End::Framed
            || so_far.size.is_some()
            || matches.unwrap_or_else(|| key.is_disk() && so_far.check_xz_footer().is_ok())
            || key.kind().policy().format == Format::Json;
        if !proven && so_far.doubtful_end.replace(so_far.received) != Some(so_far.received) {
            return cut(RetryReason::Resume, "the body has no length, so a second read must confirm its end");
        }
        let Some(promised) = so_far.promised.filter(|promised| *promised != found) else { return Ok(None) };
        // This tells the caller that the whole has failed, so that it keeps none of it.
        so_far.size = Some(so_far.received);
        if self.has_spooled && !std::mem::replace(&mut self.distrusts_ranges, true) {
            return Err(FetchError::Rebuilt.into());
        }
        let cause = format!("upstream's bytes have the digest {found}, not {promised}; nothing was stored");
        Err(FetchError::Unusable(cause).into())
    }

    /// Returns when it is time for the next attempt.
    async fn recover(&mut self, fault: Fault) -> Result<(), FetchError> {
        self.race = None;
        if matches!(&fault, Fault::Attempt(error) if error.is_rate_limit()) {
            self.context.policy.connections = 1;
        }
        let FetchContext { policy, progress, .. } = &self.context;
        progress.connections(0);
        let source = policy.sources.get(self.retry.source());
        let error = match fault {
            Fault::Content(error)
                if matches!(source, Some(Source::Shared(_)))
                    && policy.sources.len() > 1
                    && !matches!(error, FetchError::Rebuilt) =>
            {
                tracing::warn!("passing over the shared store's copy of {}: {error}", self.context.key);
                self.retry.rule_out_source(policy);
                return Err(FetchError::Rebuilt);
            }
            Fault::Content(error) => return Err(error),
            Fault::Attempt(AttemptError::RangeRefused) => {
                self.so_far.build = None;
                AttemptError::transient(RetryReason::Resume, "upstream's range does not continue what was received")
            }
            Fault::Attempt(error) => error,
        };
        if let Some(ranges) = &mut self.ranges {
            ranges.stop().await;
            ranges.reset_failures();
        }
        let has_kept_bytes =
            |source: &Source| self.so_far.build.as_ref().is_some_and(|build| build.is_only_at(source.id()));
        if self.so_far.unconfirmed && source.is_some_and(has_kept_bytes) {
            self.retry.favour_source();
        }
        let kept = if self.so_far.build.is_some() { self.so_far.received } else { 0 };
        self.retry.after(error, (self.so_far.received, kept), policy, &**progress).await
    }
}
