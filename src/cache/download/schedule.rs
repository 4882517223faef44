//! Which source to ask next, when, and when to give up.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::{Course, Trouble};
use crate::cache::CacheError;
use crate::upstream::{FetchError, Source};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Keeps an absurd `Retry-After` from overflowing the clock.
const FAR_OFF: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Schedule {
    source: usize,
    /// When each source may be asked again.
    not_before: Vec<Instant>,
    pauses: ExponentialBackoff,
    trouble: Option<Trouble>,
    gained: bool,
}

fn pauses() -> ExponentialBackoff {
    let doubling = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    doubling.with_jitter().without_max_times().build()
}

impl Schedule {
    pub(super) fn new(sources: usize) -> Self {
        Self { source: 0, not_before: vec![Instant::now(); sources], pauses: pauses(), trouble: None, gained: false }
    }

    pub(super) fn source(&self) -> usize {
        self.source
    }

    /// Returns whether this ends a time of trouble.
    pub(super) fn note_gain(&mut self) -> bool {
        self.gained = true;
        self.trouble.take().inspect(|_| self.pauses = pauses()).is_some()
    }

    pub(super) fn rule_out_source(&mut self) {
        self.rest(FAR_OFF);
        self.source = (self.source + 1) % self.not_before.len();
    }

    fn rest(&mut self, duration: Duration) {
        if let Some(not_before) = self.not_before.get_mut(self.source) {
            *not_before = Instant::now() + duration.min(FAR_OFF);
        }
    }

    fn next_awake(&self, from: usize) -> Option<usize> {
        (from..self.not_before.len()).find(|source| self.not_before[*source] <= Instant::now())
    }

    /// Picks the next source and waits until it is time to ask it.
    pub(super) async fn after(&mut self, error: FetchError, course: &Course, offset: u64) -> Result<(), CacheError> {
        let gained = std::mem::take(&mut self.gained);
        // A fallback's refusal is no reason to drop what another source has partly sent.
        let standing_in =
            offset > 0 && self.source > 0 && !gained && course.sources.len() > 1 && self.trouble.is_some();
        let mut retry = None;
        match error {
            FetchError::Transient { reason, detail, retry_after } => {
                self.rest(retry_after.unwrap_or_default());
                let since = self.trouble.as_ref().map_or_else(Instant::now, |trouble| trouble.since);
                self.trouble = Some(Trouble { since, cause: detail.clone(), between_attempts: false });
                retry = Some((reason, detail));
            }
            FetchError::Absent | FetchError::RangeRefused => {}
            FetchError::Refused { .. } | FetchError::Fatal(_) if standing_in => {}
            FetchError::Refused { status, detail } => return Err(CacheError::Refused { status, detail }),
            FetchError::Fatal(cause) => return Err(CacheError::BadUpstream(cause)),
            FetchError::Loop => return Err(CacheError::Loop),
        }
        let log_retry = || retry.inspect(|(reason, detail)| course.fill.retry(*reason, offset, offset, detail));

        // A source that was delivering gets another try first: the next one may hold a different build.
        let again = gained && !course.give_up_after.is_zero();
        if let Some(next) = self.next_awake(self.source + 1).filter(|_| !again) {
            log_retry();
            self.source = next;
            return Ok(());
        }
        let Some(trouble) = self.trouble.clone() else { return Err(CacheError::Offline(course.key.clone())) };
        let left = course.give_up_after.saturating_sub(trouble.since.elapsed());
        if left.is_zero() {
            return Err(CacheError::Unavailable(trouble.cause));
        }
        log_retry();

        let origins =
            course.sources.iter().zip(&self.not_before).filter(|(source, _)| matches!(source, Source::Origin(_)));
        let asked_for = origins.map(|(_, at)| at.saturating_duration_since(Instant::now())).min().unwrap_or_default();
        let pause = self.pauses.next().unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE).max(asked_for);
        course.report(Some(Trouble { between_attempts: true, ..trouble.clone() }));
        // With bytes staged it has a thread and a file, which is what the turns are there to bound.
        if offset == 0 {
            course.pause_aside(pause.min(left)).await?;
        } else {
            tokio::time::sleep(pause.min(left)).await;
        }
        if asked_for > left {
            return Err(CacheError::Unavailable(trouble.cause));
        }
        course.report(Some(trouble));
        self.source = self.next_awake(if again { self.source } else { 0 }).or(self.next_awake(0)).unwrap_or(0);
        Ok(())
    }
}
