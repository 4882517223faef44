//! The one retry rule: which source to ask next, when, and when to give up. Its owner does the waiting.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::{Candidate, FetchError, Observer, Policy, RetryState, Sponsor};
use crate::telemetry::RetryReason;
use crate::upstream::AttemptError;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Keeps an absurd `Retry-After` from overflowing the clock.
const FAR_OFF: Duration = Duration::from_secs(24 * 3600);
/// A source that stalls this often gives way to the next, even if it brings some bytes each time.
const MOST_STALLS: u32 = 2;

/// Where an attempt broke, and how many bytes the next can build on.
#[derive(Clone, Copy, Default)]
pub(super) struct Break {
    pub(super) offset: u64,
    pub(super) kept: u64,
}

pub(super) struct Retry {
    current: Option<Candidate>,
    /// Those that have failed since the last pause.
    tried: Vec<Candidate>,
    /// By a source's ID, when it may be asked again.
    not_before: Vec<(String, Instant)>,
    /// The sponsors whose sources have given a final answer.
    refusals: Vec<(Sponsor, FetchError)>,
    backoff: ExponentialBackoff,
    state: Option<RetryState>,
    /// Whether the current source has earned another try, as by bringing a new byte.
    is_favoured: bool,
    /// How many more tries sources can get without bringing one.
    favours: u32,
    /// How often the current source has stalled.
    stalls: u32,
}

fn backoff() -> ExponentialBackoff {
    let doubling = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    doubling.with_jitter().without_max_times().build()
}

impl Retry {
    pub(super) fn new() -> Self {
        Self {
            current: None,
            tried: Vec::new(),
            not_before: Vec::new(),
            refusals: Vec::new(),
            backoff: backoff(),
            state: None,
            is_favoured: false,
            favours: 2,
            stalls: 0,
        }
    }

    /// The source that is being asked, or that gave the last bytes.
    pub(super) fn current(&self) -> Option<&Candidate> {
        self.current.as_ref()
    }

    /// The source to ask now.
    pub(super) fn choose(&mut self, policy: &Policy) -> Result<Candidate, FetchError> {
        if let Some(current) = self.current.as_ref().filter(|current| policy.candidates.contains(current)) {
            return Ok(current.clone());
        }
        let chosen = self.next_untried(policy).or_else(|| self.eligible(policy).next()).cloned();
        let chosen = chosen.ok_or_else(|| self.final_answer(policy))?;
        self.move_to(&chosen);
        Ok(chosen)
    }

    pub(super) fn move_to(&mut self, candidate: &Candidate) {
        if self.current.as_ref() != Some(candidate) {
            self.current = Some(candidate.clone());
            self.stalls = 0;
        }
    }

    /// Asks the current source again before any other, which could not go on from the same bytes.
    pub(super) fn favour_source(&mut self) {
        self.is_favoured |= self.favours > 0;
        self.favours = self.favours.saturating_sub(1);
    }

    pub(super) fn note_new_bytes(&mut self, observer: &dyn Observer) {
        self.is_favoured = true;
        if self.state.take().is_some() {
            self.backoff = backoff();
            observer.failing(None);
        }
    }

    pub(super) fn rule_out_source(&mut self) {
        self.defer_source(FAR_OFF);
        self.current = None;
    }

    /// Takes `refusal` as the final answer of the current source's sponsor. Fails with it if no other is left.
    pub(super) fn rule_out_sponsor(&mut self, refusal: FetchError, policy: &Policy) -> Result<(), FetchError> {
        let Some(current) = self.current.clone() else { return Err(refusal) };
        self.refusals.push((current.sponsor, refusal.clone()));
        let next = self.eligible(policy).find(|candidate| candidate.sponsor != Sponsor::Alias).ok_or(refusal)?;
        self.move_to(next);
        Ok(())
    }

    fn defer_source(&mut self, duration: Duration) {
        if let Some(current) = &self.current {
            self.not_before.retain(|(id, _)| id != current.id());
            self.not_before.push((current.id().to_owned(), Instant::now() + duration.min(FAR_OFF)));
        }
    }

    fn time_until_ready(&self, candidate: &Candidate) -> Duration {
        let deferred = self.not_before.iter().find(|(id, _)| id == candidate.id());
        deferred.map_or(Duration::ZERO, |(_, at)| at.saturating_duration_since(Instant::now()))
    }

    fn has_refused(&self, sponsor: Sponsor) -> bool {
        self.refusals.iter().any(|(refused, _)| *refused == sponsor)
    }

    /// Another repository's copy stands in for a source that is failing, and never for one that has refused.
    fn eligible<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = &'a Candidate> {
        let mut own = policy.candidates.iter().filter(|candidate| candidate.sponsor != Sponsor::Alias).peekable();
        let is_settled = own.peek().is_some() && own.all(|candidate| self.has_refused(candidate.sponsor));
        policy.candidates.iter().filter(move |candidate| !is_settled && !self.has_refused(candidate.sponsor))
    }

    fn next_untried<'a>(&self, policy: &'a Policy) -> Option<&'a Candidate> {
        self.eligible(policy)
            .find(|candidate| !self.tried.contains(candidate) && self.time_until_ready(candidate).is_zero())
    }

    /// Why no source is left.
    fn final_answer(&self, policy: &Policy) -> FetchError {
        let refusal_of =
            |candidate: &Candidate| self.refusals.iter().find(|(sponsor, _)| *sponsor == candidate.sponsor);
        policy.candidates.iter().find_map(refusal_of).map_or(FetchError::NoSource, |(_, refusal)| refusal.clone())
    }

    /// Picks the next source after an attempt that failed. Returns a pause, if one must come first, and then
    /// [`Self::end_pause`].
    pub(super) fn after(
        &mut self,
        error: AttemptError,
        at: Break,
        policy: &Policy,
        observer: &dyn Observer,
    ) -> Result<Option<Duration>, FetchError> {
        let is_favoured = std::mem::take(&mut self.is_favoured);
        let failure = self.note_failure(error, at.offset > 0 && !is_favoured, policy)?;
        let report = || {
            if let Some((reason, detail)) = &failure {
                observer.retrying(*reason, at.offset, at.kept, detail);
            }
        };
        let limit = policy.retries.limit();

        // A source that was delivering gets another try first: the next one may hold a different build.
        let stays = is_favoured && failure.is_some() && !limit.is_zero() && self.stalls < MOST_STALLS;
        if !stays {
            self.tried.extend(self.current.take());
            if let Some(next) = self.next_untried(policy) {
                report();
                self.move_to(next);
                return Ok(None);
            }
        }
        let state = self.state.clone().filter(|_| self.eligible(policy).next().is_some());
        let state = state.ok_or_else(|| self.final_answer(policy))?;
        let left = limit.saturating_sub(state.since.elapsed());
        if left.is_zero() {
            return Err(FetchError::Unavailable(state.cause));
        }
        report();
        observer.failing(Some(RetryState { between_attempts: true, ..state }));
        let pause = self.backoff.next().unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE);
        Ok(Some(pause.max(self.pause_asked_for(policy)).min(left)))
    }

    /// Returns what to log, for a failure that may pass. `is_standing_in` says that the bytes so far are another source's.
    fn note_failure(
        &mut self,
        error: AttemptError,
        is_standing_in: bool,
        policy: &Policy,
    ) -> Result<Option<(RetryReason, String)>, FetchError> {
        let is_fallback = self.current.as_ref().and_then(|current| policy.position(current)) > Some(0);
        let refusal = match error {
            AttemptError::Transient { reason, detail, retry_after, .. } => {
                self.defer_source(retry_after.unwrap_or_default());
                self.stalls += u32::from(reason == RetryReason::Stall);
                let since = self.state.as_ref().map_or_else(Instant::now, |state| state.since);
                self.state = Some(RetryState { since, cause: detail.clone(), between_attempts: false });
                return Ok(Some((reason, detail)));
            }
            AttemptError::Absent | AttemptError::RangeRefused => return Ok(None),
            // A fallback's refusal is no reason to drop what another source has partly sent.
            AttemptError::Refused { .. } | AttemptError::Fatal { .. }
                if is_standing_in && is_fallback && self.state.is_some() =>
            {
                return Ok(None);
            }
            AttemptError::Refused { status, detail } => FetchError::Refused { status, detail },
            AttemptError::Fatal { detail, .. } => FetchError::Unusable(detail),
            AttemptError::NoReferrersApi(detail) => FetchError::NoReferrersApi(detail),
            AttemptError::Loop => FetchError::Loop,
        };
        match &self.current {
            Some(current) => self.refusals.push((current.sponsor, refusal)),
            None => return Err(refusal),
        }
        Ok(None)
    }

    /// The shortest `Retry-After` that is still running, if every upstream has one.
    fn pause_asked_for(&self, policy: &Policy) -> Duration {
        let upstreams = self.eligible(policy).filter(|candidate| candidate.source.is_upstream());
        upstreams.map(|candidate| self.time_until_ready(candidate)).min().unwrap_or_default()
    }

    pub(super) fn end_pause(&mut self, policy: &Policy, observer: &dyn Observer) -> Result<(), FetchError> {
        if let Some(state) = &self.state
            && state.since.elapsed() >= policy.retries.limit()
            && !self.pause_asked_for(policy).is_zero()
        {
            return Err(FetchError::Unavailable(state.cause.clone()));
        }
        observer.failing(self.state.clone());
        self.tried.clear();
        if self.current.as_ref().is_some_and(|current| !self.time_until_ready(current).is_zero()) {
            self.current = None;
        }
        Ok(())
    }

    /// Ends a pause early for a new follower's source, which has the follower's whole patience.
    pub(super) fn welcome(&mut self, candidate: &Candidate, observer: &dyn Observer) {
        self.move_to(candidate);
        if let Some(state) = &mut self.state {
            state.since = Instant::now();
        }
        observer.failing(self.state.clone());
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;
    use crate::fetch::{Retries, Via};
    use crate::upstream::{Answered, UpstreamSettings, Upstreams};

    fn policy(retries: Retries, sponsors: [Sponsor; 2]) -> Policy {
        let factories = ["http://127.0.0.1:1", "http://127.0.0.1:2"].map(|url| url.parse().expect(url)).into();
        let upstreams =
            Upstreams::new(UpstreamSettings { factories, ..UpstreamSettings::default() }).expect("upstreams");
        let sources = upstreams.schematic_sources().into_iter().zip(sponsors);
        Policy {
            candidates: sources.map(|(source, sponsor)| Candidate { source, sponsor }).collect(),
            requesters: Vec::new(),
            via: Via::default(),
            retries,
            build_timeout: FAR_OFF,
            stall_timeout: FAR_OFF,
            max_object_size: 0,
            connections: 1,
            server_throttle: None,
            command_throttle: None,
            serves_peer: false,
        }
    }

    fn patient(sponsors: [Sponsor; 2]) -> Policy {
        policy(Retries::For(FAR_OFF), sponsors)
    }

    /// Returns the place of the source that follows each error, and the pauses. A stall comes after some bytes.
    fn run(policy: &Policy, errors: &[AttemptError]) -> (Vec<Result<usize, FetchError>>, Vec<Duration>) {
        let mut retry = Retry::new();
        let mut pauses = Vec::new();
        let next = |error: &AttemptError| {
            retry.choose(policy)?;
            if matches!(error, AttemptError::Transient { reason: RetryReason::Stall, .. }) {
                retry.note_new_bytes(&());
            }
            if let Some(pause) = retry.after(error.clone(), Break::default(), policy, &())? {
                pauses.push(pause);
                retry.end_pause(policy, &())?;
            }
            Ok(policy.position(&retry.choose(policy)?).expect("one of the policy's"))
        };
        let sources = errors.iter().map(next).collect();
        (sources, pauses)
    }

    fn outage(retry_after: Option<Duration>) -> AttemptError {
        let detail = "503".to_owned();
        AttemptError::Transient { reason: RetryReason::Status, detail, answered: Answered::Nothing, retry_after }
    }

    fn not_found() -> AttemptError {
        AttemptError::Refused { status: StatusCode::NOT_FOUND, detail: "404".to_owned() }
    }

    #[test]
    fn the_fallback_is_asked_at_once_and_each_new_round_waits() {
        let (sources, pauses) = run(&patient([Sponsor::Server; 2]), &vec![outage(None); 4]);
        assert!(matches!(sources[..], [Ok(1), Ok(0), Ok(1), Ok(0)]), "{sources:?}");
        assert!(pauses.len() == 2 && pauses[0] >= FIRST_PAUSE && pauses[1] >= 2 * FIRST_PAUSE, "{pauses:?}");
    }

    #[test]
    fn without_retries_each_source_is_asked_once() {
        let (sources, pauses) = run(&policy(Retries::None, [Sponsor::Server; 2]), &vec![outage(None); 2]);
        assert!(matches!(sources[..], [Ok(1), Err(FetchError::Unavailable(_))]) && pauses.is_empty(), "{sources:?}");
    }

    #[test]
    fn a_source_is_passed_over_until_its_retry_after() {
        let (sources, _) = run(&patient([Sponsor::Server; 2]), &[outage(Some(Duration::MAX)), outage(None)]);
        assert!(matches!(sources[..], [Ok(1), Ok(1)]), "{sources:?}");
    }

    #[test]
    fn a_source_that_stalls_twice_gives_way() {
        let stall = AttemptError::transient(RetryReason::Stall, "no byte");
        let (sources, _) = run(&patient([Sponsor::Server; 2]), &[stall.clone(), stall]);
        assert!(matches!(sources[..], [Ok(0), Ok(1)]), "{sources:?}");
    }

    #[test]
    fn a_refusal_speaks_only_for_its_sponsor() {
        let (sources, _) = run(&patient([Sponsor::Server, Sponsor::Command(1)]), &[not_found(), not_found()]);
        assert!(matches!(sources[..], [Ok(1), Err(FetchError::Refused { .. })]), "{sources:?}");
        for second in [Sponsor::Server, Sponsor::Alias] {
            let (sources, _) = run(&patient([Sponsor::Server, second]), &[not_found()]);
            assert!(matches!(sources[..], [Err(FetchError::Refused { .. })]), "{sources:?}");
        }
        let (sources, _) = run(&patient([Sponsor::Server, Sponsor::Alias]), &[outage(None), not_found()]);
        assert!(matches!(sources[..], [Ok(1), Ok(0)]), "{sources:?}");
    }
}
