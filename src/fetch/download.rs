//! One build of one object, as a stream that survives broken connections.
//!
//! The bytes come in order, from the attempt at the front or from extents on disk. Two builds are never joined: each
//! must prove that it continues the bytes already handed out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::attempt::{End, Fault, Step};
use super::errand::Errand;
use super::race::Race;
use super::ranges::Ranges;
use super::retry::{Break, Retry};
use super::scheduler::Place;
use super::{Candidate, Checkpoint, DownloadError, FetchContext, FetchError, Policy, Shortage, Sponsor, Spool};
use crate::model::{Digest, Format, to_usize};
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answered, AttemptError, Request, Source};

const MOST_REBUILDS: u32 = 3;
/// Each is a wait of some seconds for memory. A download that has readers does not give up at the first.
const MOST_SHORTAGES: u32 = 6;
/// A link that has just been given cannot have expired, so past this it is the range that is being refused.
const MOST_REFUSED_LINKS: u32 = 3;
const HEAD_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Download {
    errand: Arc<Errand>,
    so_far: Checkpoint,
    race: Option<Race>,
    ranges: Option<Ranges>,
    retry: Retry,
    rebuilds: u32,
    /// Since the last new byte.
    shortages: u32,
    refused_links: u32,
    /// Some of the bytes came from the spool, so a wrong digest may be a bad range's doing.
    has_spooled: bool,
    /// That has happened.
    distrusts_ranges: bool,
    is_rate_limited: bool,
}

impl Download {
    pub(crate) fn new(context: FetchContext, so_far: Checkpoint) -> Self {
        Self {
            errand: Errand::new(context),
            so_far,
            race: None,
            ranges: None,
            retry: Retry::new(),
            rebuilds: 0,
            shortages: 0,
            refused_links: 0,
            has_spooled: false,
            distrusts_ranges: false,
            is_rate_limited: false,
        }
    }

    /// For a download that goes at one client's pace. It gives up a fill's turn.
    pub(crate) fn unstored(self) -> Self {
        self.errand.become_unstored();
        self
    }

    /// Waits for a turn for the connection that is open, after [`Self::unstored`].
    pub(crate) async fn retake_turn(&mut self, place: Place) -> Result<(), Shortage> {
        match self.retry.current() {
            Some(current) => self.errand.take_turn(&current.source, place).await,
            None => Ok(()),
        }
    }

    pub(crate) fn context(&self) -> &FetchContext {
        &self.errand.context
    }

    /// The source that is being asked, or that gave the last bytes.
    pub(crate) fn source(&self) -> Option<&Source> {
        self.retry.current().map(|current| &current.source)
    }

    /// The digest that the first source states in answer to a `HEAD`, if it is an upstream and gives one promptly.
    pub(crate) async fn stated_digest(&mut self) -> Result<Option<Digest>, DownloadError> {
        let errand = &self.errand;
        let policy = errand.policy();
        let first = policy.candidates.first().map(|first| &first.source);
        let Some(source) = first.filter(|source| source.is_upstream()) else { return Ok(None) };
        tokio::select! {
            turn = errand.take_turn(source, Place::Back) => turn?,
            () = errand.until(is_unwanted) => return Err(DownloadError::Unwanted),
        }
        let request =
            Request { key: &errand.key, part: None, page: None, via: &policy.via.header(), headers_only: true };
        // Whatever else happens, the `GET` that follows has the retries, the fallbacks and the log.
        match tokio::time::timeout(HEAD_PATIENCE.min(policy.header_timeout()), source.fetch(&request)).await {
            Ok(Ok(answer)) => Ok(answer.digest.filter(|_| !answer.is_stale)),
            Ok(Err(_)) | Err(_) => Ok(None),
        }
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
        self.ranges = Some(Ranges::new(&self.errand, spool));
        self.has_spooled = true;
        self.errand.observer.count(Traffic::Kept, kept());
        self.errand.observer.advanced(self.so_far.received, self.so_far.size);
    }

    /// Gives it a place for ranges that are fetched ahead. The caller writes there all that is handed out.
    pub(crate) fn attach_spool(&mut self, spool: Arc<dyn Spool>) {
        if self.ranges.is_none() {
            let ranges = self.ranges.insert(Ranges::new(&self.errand, spool));
            ranges.record(&self.so_far);
            if self.distrusts_ranges || self.is_rate_limited {
                ranges.turn_off();
            }
        }
    }

    /// Returns once nothing more will be written to the spool.
    pub(crate) async fn detach_spool(&mut self) {
        if let Some(mut ranges) = self.ranges.take() {
            ranges.stop().await;
        }
    }

    /// Returns the next non-empty chunk, or `None` once the length and any promised digest have been checked.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, DownloadError> {
        let errand = Arc::clone(&self.errand);
        let next = tokio::select! {
            biased;
            () = errand.until(is_unwanted) => Err(DownloadError::Unwanted),
            next = self.next_despite_faults() => next,
        };
        if matches!(next, Ok(None)) {
            errand.end_turns();
        }
        next
    }

    async fn next_despite_faults(&mut self) -> Result<Option<Bytes>, DownloadError> {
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
        self.errand.observer.retrying(RetryReason::Rebuilt, self.so_far.received, 0, cause);
        self.so_far = Checkpoint::default();
        self.has_spooled = false;
        Ok(())
    }

    /// Returns empty bytes for a step that brought none.
    async fn advance(&mut self) -> Result<Option<Bytes>, Fault> {
        let Self { errand, so_far, retry, race, ranges, .. } = self;
        let policy = errand.policy();
        let source = retry.current().map(|current| &current.source);
        if source.is_some_and(|source| !policy.has_source(source)) {
            return Err(Fault::Withdrawn);
        }
        if let Some(ranges) = ranges
            && let Some(bytes) = ranges.next(source, so_far, race.as_ref().map(Race::meter)).await
        {
            self.race = None;
            self.has_spooled = true;
            return self.accept(bytes);
        }
        if race.is_none() && so_far.received > 0 && so_far.size == Some(so_far.received) {
            return self.check_end(End::Framed);
        }
        let until = ranges.as_ref().map_or(u64::MAX, |ranges| ranges.next_taken(so_far.received));
        let running = match race {
            Some(running) => running,
            None => race.insert(Race::start(errand, retry.choose(&errand.policy())?, so_far, until)),
        };
        let step = running.next(so_far).await;
        retry.move_to(running.leader());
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
        let received = self.so_far.received + bytes.len() as u64;
        if self.so_far.size.is_some_and(|size| received > size) {
            return Err(FetchError::Rebuilt.into());
        }
        if !bytes.is_empty() {
            self.errand.check_size(received)?;
            self.so_far.extend(&bytes);
            let observer = &*self.errand.observer;
            let attempts = self.race.as_ref().map_or(0, Race::attempts);
            observer.advanced(received, self.so_far.size);
            observer.connections(attempts + self.ranges.as_ref().map_or(0, Ranges::connections));
            self.retry.note_new_bytes(observer);
            self.shortages = 0;
            self.refused_links = 0;
        }
        Ok(Some(bytes))
    }

    fn check_end(&mut self, end: End) -> Result<Option<Bytes>, Fault> {
        let so_far = &mut self.so_far;
        let key = &self.errand.key;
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
        // The commit checks a disk too, but by then no other source could be asked.
        if key.is_disk()
            && self.retry.current().is_some_and(|current| !current.source.is_upstream())
            && let Err(cause) = so_far.check_xz_footer()
        {
            so_far.size = Some(so_far.received);
            return Err(FetchError::Unusable(cause.to_string()).into());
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
    async fn recover(&mut self, fault: Fault) -> Result<(), DownloadError> {
        self.race = None;
        self.errand.observer.connections(0);
        if let Some(ranges) = &mut self.ranges {
            ranges.stop().await;
            ranges.reset_failures();
        }
        let policy = self.errand.policy();
        match fault {
            Fault::Attempt(error) => {
                self.errand.end_turns();
                self.recover_from_attempt(error, &policy).await
            }
            Fault::Withdrawn => {
                self.errand.end_turns();
                self.retry.choose(&policy)?;
                Ok(())
            }
            Fault::Shortage(shortage) => {
                self.shortages += 1;
                let has_readers = self.so_far.received > 0 && !self.so_far.unconfirmed;
                if has_readers && self.shortages < MOST_SHORTAGES { Ok(()) } else { Err(shortage.into()) }
            }
            Fault::Content(FetchError::Rebuilt) => Err(FetchError::Rebuilt.into()),
            Fault::Content(error) => self.recover_from_bad_content(error, &policy),
        }
    }

    /// An upstream's bad answer is final for its sponsor. A bad copy elsewhere is passed over.
    fn recover_from_bad_content(&mut self, error: FetchError, policy: &Policy) -> Result<(), DownloadError> {
        let whose = match self.source().filter(|_| policy.candidates.len() > 1) {
            Some(Source::Shared(_)) => Some("the shared store's"),
            Some(Source::Peers(..)) => Some("a peer's"),
            Some(Source::Origin(_)) => None,
            None => return Err(error.into()),
        };
        self.errand.end_turns();
        if let Some(whose) = whose {
            tracing::warn!("passing over {whose} copy of {}: {error}", self.errand.key);
            self.retry.rule_out_source();
            return Err(FetchError::Rebuilt.into());
        }
        self.retry.rule_out_sponsor(error, policy)?;
        if self.so_far.received == 0 { Ok(()) } else { Err(FetchError::Rebuilt.into()) }
    }

    async fn recover_from_attempt(&mut self, mut error: AttemptError, policy: &Policy) -> Result<(), DownloadError> {
        if error.is_rate_limit() {
            self.is_rate_limited = true;
            if let Some(ranges) = &mut self.ranges {
                ranges.turn_off();
            }
        }
        self.refused_links += u32::from(error.answered() == Answered::ExpiredLink);
        if self.refused_links >= MOST_REFUSED_LINKS {
            self.so_far.build = None;
        }
        if matches!(error, AttemptError::RangeRefused) {
            self.so_far.build = None;
            self.retry.favour_source();
            error =
                AttemptError::transient(RetryReason::Resume, "upstream's range does not continue what was received");
        }
        let sent_kept_bytes =
            |source: &Source| self.so_far.build.as_ref().is_some_and(|build| build.is_only_at(source.id()));
        if self.so_far.unconfirmed && self.source().is_some_and(sent_kept_bytes) {
            self.retry.favour_source();
        }
        let broke = match &error {
            AttemptError::Transient { reason, .. } => Some(*reason),
            _ => None,
        };
        let at_peers = self.source().is_some_and(Source::is_peers);
        if broke.is_some() && at_peers {
            // The peer may have cut its readers to start on another build, and upstream would give yet another.
            self.retry.favour_source();
        } else if broke.is_some() && self.source().is_some_and(Source::is_upstream) {
            self.errand.note_upstream_failure();
        }
        let offset = self.so_far.received;
        let at = Break { offset, kept: if self.so_far.build.is_some() { offset } else { 0 } };
        match self.retry.after(error, at, policy, &*self.errand.observer)? {
            // A silent peer has cost its time already.
            Some(_) if at_peers && broke == Some(RetryReason::Stall) => self.pause(Duration::ZERO, policy).await,
            Some(pause) => self.pause(pause, policy).await,
            None => Ok(()),
        }
    }

    /// A follower that brings a source of its own ends the pause.
    async fn pause(&mut self, pause: Duration, known: &Policy) -> Result<(), DownloadError> {
        let is_new = |candidate: &Candidate| match candidate.sponsor {
            Sponsor::Alias => !known.has_source(&candidate.source),
            Sponsor::Server | Sponsor::Command(_) => !known.candidates.contains(candidate),
        };
        let _ = tokio::time::timeout(pause, self.errand.until(|policy| policy.candidates.iter().any(is_new))).await;
        let policy = self.errand.policy();
        let observer = &*self.errand.observer;
        match policy.candidates.iter().find(|candidate| is_new(candidate)) {
            Some(new) => self.retry.welcome(new, observer),
            None => self.retry.end_pause(&policy, observer)?,
        }
        Ok(())
    }
}

fn is_unwanted(policy: &Policy) -> bool {
    policy.requesters.is_empty()
}
