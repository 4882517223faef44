//! The one retry loop: which source to ask next, when, and when to give up.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::{FetchError, Observer, Policy, Retries, RetryState};
use crate::upstream::{AttemptError, Source};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Keeps an absurd `Retry-After` from overflowing the clock.
const FAR_OFF: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Retry {
    source: usize,
    /// When each source may be asked again.
    not_before: HashMap<usize, Instant>,
    backoff: ExponentialBackoff,
    state: Option<RetryState>,
    /// Whether the current attempt has brought a new byte.
    gained: bool,
    /// How many more tries a source gets for having sent the bytes that an earlier download kept.
    favours: u32,
}

fn backoff() -> ExponentialBackoff {
    let doubling = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    doubling.with_jitter().without_max_times().build()
}

impl Retry {
    pub(super) fn new() -> Self {
        Self { source: 0, not_before: HashMap::new(), backoff: backoff(), state: None, gained: false, favours: 2 }
    }

    /// Asks the current source again before any other, which could not go on from the kept bytes.
    pub(super) fn favour_source(&mut self) {
        self.gained |= self.favours > 0;
        self.favours = self.favours.saturating_sub(1);
    }

    /// Notes that another source has taken the lead.
    pub(super) fn move_to(&mut self, source: usize) {
        self.source = source;
    }

    pub(super) fn source(&self) -> usize {
        self.source
    }

    pub(super) fn note_new_bytes(&mut self, progress: &dyn Observer) {
        self.gained = true;
        if self.state.take().is_some() {
            self.backoff = backoff();
            progress.failing(None);
        }
    }

    pub(super) fn rule_out_source(&mut self, policy: &Policy) {
        self.defer_source(FAR_OFF);
        self.source = (self.source + 1) % policy.sources.len();
    }

    fn defer_source(&mut self, duration: Duration) {
        self.not_before.insert(self.source, Instant::now() + duration.min(FAR_OFF));
    }

    fn time_until_ready(&self, source: usize) -> Duration {
        self.not_before.get(&source).map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()))
    }

    fn first_ready(&self, from: usize, policy: &Policy) -> Option<usize> {
        (from..policy.sources.len()).find(|source| self.time_until_ready(*source).is_zero())
    }

    /// Picks the next source after an attempt that failed at `offset` with `kept` bytes to build on,
    /// and waits until it is time to ask it.
    pub(super) async fn after(
        &mut self,
        error: AttemptError,
        (offset, kept): (u64, u64),
        policy: &Policy,
        progress: &dyn Observer,
    ) -> Result<(), FetchError> {
        let gained = std::mem::take(&mut self.gained);
        // A fallback's refusal is no reason to drop what another source has partly sent.
        let is_fallback = offset > 0 && self.source > 0 && !gained && self.state.is_some();
        let mut failure = None;
        match error {
            AttemptError::Transient { reason, detail, retry_after, .. } => {
                self.defer_source(retry_after.unwrap_or_default());
                let since = self.state.as_ref().map_or_else(Instant::now, |state| state.since);
                self.state = Some(RetryState { since, cause: detail.clone(), between_attempts: false });
                failure = Some((reason, detail));
            }
            AttemptError::Absent | AttemptError::RangeRefused => {}
            AttemptError::Refused { .. } | AttemptError::Fatal { .. } if is_fallback => {}
            AttemptError::Refused { status, detail } => return Err(FetchError::Refused { status, detail }),
            AttemptError::Fatal { detail, .. } => return Err(FetchError::Unusable(detail)),
            AttemptError::NoReferrersApi(detail) => return Err(FetchError::NoReferrersApi(detail)),
            AttemptError::Loop => return Err(FetchError::Loop),
        }
        let report = || failure.inspect(|(reason, detail)| progress.retrying(*reason, offset, kept, detail));
        let limit = match policy.retries {
            Retries::None => Duration::ZERO,
            Retries::For(limit) => limit,
        };

        // A source that was delivering gets another try first: the next one may hold a different build.
        let stay = gained && !limit.is_zero();
        if !stay && let Some(next) = self.first_ready(self.source + 1, policy) {
            report();
            self.source = next;
            return Ok(());
        }
        let state = self.state.clone().ok_or(FetchError::NoSource)?;
        let left = limit.saturating_sub(state.since.elapsed());
        if left.is_zero() {
            return Err(FetchError::Unavailable(state.cause));
        }
        report();

        let origins = (0..policy.sources.len()).filter(|source| matches!(policy.sources[*source], Source::Origin(_)));
        let asked_for = origins.map(|source| self.time_until_ready(source)).min().unwrap_or_default();
        let pause = self.backoff.next().unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE).max(asked_for).min(left);
        progress.failing(Some(RetryState { between_attempts: true, ..state.clone() }));
        if offset == 0 {
            progress.idle(pause).await?;
        } else {
            tokio::time::sleep(pause).await;
        }
        if asked_for > left {
            return Err(FetchError::Unavailable(state.cause));
        }
        progress.failing(Some(state));
        self.source =
            self.first_ready(if stay { self.source } else { 0 }, policy).or(self.first_ready(0, policy)).unwrap_or(0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;
    use parking_lot::Mutex;

    use super::*;
    use crate::telemetry::RetryReason;
    use crate::upstream::{Answered, UpstreamSettings, Upstreams};

    /// Notes each pause in place of waiting.
    #[derive(Default)]
    struct Pauses(Mutex<Vec<Duration>>);

    impl Observer for Pauses {
        fn idle(&self, pause: Duration) -> BoxFuture<'_, Result<(), FetchError>> {
            self.0.lock().push(pause);
            Box::pin(async { Ok(()) })
        }
    }

    /// Returns the source that follows each error, and the pauses.
    fn run(retries: Retries, errors: &[AttemptError]) -> (Vec<Result<usize, FetchError>>, Vec<Duration>) {
        let factories = ["http://127.0.0.1:1", "http://127.0.0.1:2"].map(|url| url.parse().expect(url)).into();
        let sources = Upstreams::new(UpstreamSettings { factories, ..UpstreamSettings::default() })
            .expect("upstreams")
            .factories();
        let policy = Policy {
            sources,
            retries,
            header_timeout: FAR_OFF,
            stall_timeout: FAR_OFF,
            max_object_size: 0,
            connections: 1,
            throttles: Vec::new(),
        };
        let mut retry = Retry::new();
        let pauses = Pauses::default();
        let next = |error: &AttemptError| {
            retry
                .after(error.clone(), (0, 0), &policy, &pauses)
                .now_or_never()
                .expect("no wait")
                .map(|()| retry.source())
        };
        (errors.iter().map(next).collect(), pauses.0.into_inner())
    }

    fn outage(retry_after: Option<Duration>) -> AttemptError {
        AttemptError::Transient {
            reason: RetryReason::Status,
            detail: "503".to_owned(),
            answered: Answered::Nothing,
            retry_after,
        }
    }

    #[test]
    fn the_fallback_is_asked_at_once_and_each_new_round_waits() {
        let (sources, pauses) = run(Retries::For(FAR_OFF), &vec![outage(None); 4]);
        assert!(matches!(sources[..], [Ok(1), Ok(0), Ok(1), Ok(0)]), "{sources:?}");
        assert!(pauses.len() == 2 && pauses[0] >= FIRST_PAUSE && pauses[1] >= 2 * FIRST_PAUSE, "{pauses:?}");
    }

    #[test]
    fn without_retries_each_source_is_asked_once() {
        let (sources, pauses) = run(Retries::None, &vec![outage(None); 2]);
        assert!(matches!(sources[..], [Ok(1), Err(FetchError::Unavailable(_))]) && pauses.is_empty(), "{sources:?}");
    }

    #[test]
    fn a_source_is_passed_over_until_its_retry_after() {
        let (sources, _) = run(Retries::For(FAR_OFF), &[outage(Some(Duration::MAX)), outage(None)]);
        assert!(matches!(sources[..], [Ok(1), Ok(1)]), "{sources:?}");
    }
}
