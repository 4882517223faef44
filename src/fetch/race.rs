//! The attempt at the front of a download, and the one that joins it when it is silent or slow.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::attempt::{Attempt, Fault, Step};
use super::body::Meter;
use super::errand::{Errand, READ_BUFFER};
use super::umpire::{Ruling, Standing, Umpire};
use super::{Candidate, Checkpoint, FetchError, Policy, Sponsor};
use crate::memory::{self, Lease, Optional};
use crate::model::to_usize;
use crate::telemetry::Traffic;
use crate::upstream::AttemptError;

/// How long a lead with no byte yet has before its standby is asked.
const STANDBY_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Race {
    errand: Arc<Errand>,
    lead: Attempt,
    /// The memory of a lead that began as a hedge.
    lead_memory: Lease,
    hedge: Option<Hedge>,
    umpire: Umpire,
    /// Where both attempts may stop.
    until: u64,
    /// Handed out before the lead's next step.
    pending: Option<Step>,
    last_hedged: Candidate,
    /// When to ask the standby.
    standby_due: Option<Instant>,
    /// The policy as it was last looked at.
    policy: Arc<Policy>,
}

struct Hedge {
    attempt: Attempt,
    /// Its own progress, which must reach the lead's and match it.
    so_far: Checkpoint,
    memory: Optional,
}

impl Hedge {
    /// `None` if its memory is wanted elsewhere.
    async fn next(&mut self) -> Option<Result<Step, Fault>> {
        tokio::select! {
            step = self.attempt.next() => Some(step),
            () = self.memory.recalled() => None,
        }
    }
}

impl Race {
    pub(super) fn start(errand: &Arc<Errand>, candidate: Candidate, so_far: &Checkpoint, until: u64) -> Self {
        errand.observer.asking(&candidate.source);
        Self {
            errand: Arc::clone(errand),
            lead: Attempt::start(errand, candidate.clone(), so_far.clone(), until, Traffic::Lead),
            lead_memory: Lease::default(),
            hedge: None,
            umpire: Umpire::new(),
            until,
            pending: None,
            last_hedged: candidate,
            standby_due: Some(Instant::now() + STANDBY_DELAY),
            policy: errand.policy(),
        }
    }

    pub(super) fn leader(&self) -> &Candidate {
        &self.lead.candidate
    }

    pub(super) fn meter(&self) -> &Meter {
        &self.lead.meter
    }

    pub(super) fn attempts(&self) -> usize {
        1 + usize::from(self.hedge.is_some())
    }

    pub(super) fn put_back(&mut self, bytes: Bytes) {
        self.pending = (!bytes.is_empty()).then_some(Step::Bytes(bytes));
    }

    /// Returns the next step that continues `so_far`.
    pub(super) async fn next(&mut self, so_far: &Checkpoint) -> Result<Step, Fault> {
        loop {
            if let Some(step) = self.pending.take() {
                return Ok(step);
            }
            self.follow_policy(so_far)?;
            let meter = Arc::clone(&self.lead.meter);
            let known = Arc::clone(&self.policy);
            let standby = self.standby_due.zip(self.standby(so_far));
            let standby_is_due = async move {
                let (due, candidate) = standby?;
                sleep_until(due).await;
                Some(candidate)
            };
            let hedge = self.hedge.as_mut();
            let hedge_step = async move { Some(hedge?.next().await) };
            tokio::select! {
                step = self.lead.next() => return step,
                Some(step) = hedge_step => if let Some(won) = self.follow_hedge(step, so_far)? {
                    return Ok(Step::Opened(Box::new(won)));
                },
                Some(candidate) = standby_is_due => {
                    self.standby_due = None;
                    self.start_hedge(candidate, so_far.clone());
                }
                () = meter.lagging.notified() => self.on_alarm(so_far),
                () = self.errand.until(|policy| !std::ptr::eq(policy, &raw const *known)) => {}
            }
        }
    }

    /// The source that must not have to wait out a lead that is silent, even one that may be building: the server's own
    /// behind a command's, or the peers behind an upstream that is asked before them.
    fn standby(&self, so_far: &Checkpoint) -> Option<Candidate> {
        if self.hedge.is_some() || self.lead.meter.bytes() > 0 || (so_far.received > 0 && !so_far.unconfirmed) {
            return None;
        }
        let lead = &self.lead.candidate;
        let mut others = self.policy.candidates.iter().filter(|other| other.id() != lead.id());
        let is_the_servers = |other: &&Candidate| other.sponsor == Sponsor::Server && other.source.is_upstream();
        let servers = others.clone().find(is_the_servers).filter(|_| matches!(lead.sponsor, Sponsor::Command(_)));
        let peers = || others.find(|other| other.source.is_peers() && self.errand.key.kind().is_changeable());
        servers.or_else(peers).filter(|_| lead.source.is_upstream()).cloned()
    }

    /// Lets go of the sources of followers that have left, and tries those of a new one if they may be quicker.
    fn follow_policy(&mut self, so_far: &Checkpoint) -> Result<(), Fault> {
        let policy = self.errand.policy();
        if Arc::ptr_eq(&policy, &self.policy) {
            return Ok(());
        }
        let earlier = std::mem::replace(&mut self.policy, Arc::clone(&policy));
        if !policy.has_source(&self.lead.candidate.source) {
            return Err(Fault::Withdrawn);
        }
        if self.hedge.as_ref().is_some_and(|hedge| !policy.has_source(&hedge.attempt.candidate.source)) {
            self.end_hedge();
        }
        let has_no_byte = so_far.received == 0 || so_far.unconfirmed;
        let is_worth_trying = |candidate: &&Candidate| {
            self.umpire.has_heard_alarm() || (has_no_byte && candidate.sponsor != Sponsor::Alias)
        };
        let mut offered = policy.candidates.iter().filter(|candidate| !earlier.has_source(&candidate.source));
        if let Some(candidate) = offered.find(is_worth_trying) {
            self.start_hedge(candidate.clone(), so_far.clone());
        }
        Ok(())
    }

    fn start_hedge(&mut self, candidate: Candidate, from: Checkpoint) {
        self.end_hedge();
        self.last_hedged = candidate.clone();
        let would_join_same_line =
            candidate.id() == self.lead.candidate.id() && !self.errand.has_turn_at(&candidate.source);
        if would_join_same_line {
            return;
        }
        let Some(memory) = memory::take_optional(READ_BUFFER) else { return };
        let attempt = Attempt::start(&self.errand, candidate, from.clone(), self.until, Traffic::Beside);
        self.hedge = Some(Hedge { attempt, so_far: from, memory });
        self.umpire.hedge_started(self.lead.meter.bytes());
    }

    fn hedge_at_next_source(&mut self, so_far: &Checkpoint) {
        let candidates = &self.policy.candidates;
        let next = self.policy.position(&self.last_hedged).map_or(0, |last| last + 1);
        if let Some(candidate) = candidates.get(next).or(candidates.first()) {
            self.start_hedge(candidate.clone(), so_far.clone());
        }
    }

    fn end_hedge(&mut self) {
        self.hedge = None;
        self.umpire.hedge_ended();
        self.errand.end_turns_except_at(&self.lead.candidate.source);
    }

    fn on_alarm(&mut self, so_far: &Checkpoint) {
        // A peer that is filling goes at upstream's pace, and a second fetch there could only bring another build.
        let is_filling = so_far.build.is_some() && so_far.promised.is_none();
        if self.lead.candidate.source.is_peers() && is_filling && self.lead.meter.bytes() > 0 {
            return;
        }
        let hedge = self.hedge.as_ref().map_or(0, |hedge| hedge.attempt.meter.bytes());
        match self.umpire.on_alarm(Standing { lead: self.lead.meter.bytes(), hedge }) {
            Ruling::KeepHedge => {}
            Ruling::Rest => self.end_hedge(),
            Ruling::NewHedge => self.hedge_at_next_source(so_far),
        }
    }

    /// Returns the hedge's checkpoint if it has overtaken the lead, whose place it has then taken.
    fn follow_hedge(
        &mut self,
        step: Option<Result<Step, Fault>>,
        so_far: &Checkpoint,
    ) -> Result<Option<Checkpoint>, Fault> {
        let Some(mut hedge) = self.hedge.take() else { return Ok(None) };
        let behind = so_far.received.saturating_sub(hedge.so_far.received);
        let ahead = match step {
            Some(Ok(Step::Opened(opened))) => {
                hedge.so_far = *opened;
                None
            }
            Some(Ok(Step::Bytes(mut bytes))) => {
                let repeated = bytes.split_to(bytes.len().min(to_usize(behind)));
                self.errand.observer.count(Traffic::Refetched, repeated.len() as u64);
                hedge.so_far.extend(&repeated);
                (!bytes.is_empty()).then_some(Step::Bytes(bytes))
            }
            Some(Ok(end @ Step::End(_))) if behind == 0 => Some(end),
            Some(Err(fault)) => {
                let candidate = hedge.attempt.candidate.clone();
                drop(hedge);
                self.on_failed_hedge(candidate, fault, so_far)?;
                return Ok(None);
            }
            Some(Ok(Step::End(_))) | None => {
                self.end_hedge();
                return Ok(None);
            }
        };
        let Some(step) = ahead else {
            self.hedge = Some(hedge);
            return Ok(None);
        };
        self.errand.observer.asking(&hedge.attempt.candidate.source);
        self.lead = hedge.attempt;
        self.lead_memory = hedge.memory.into_lease();
        self.pending = Some(step);
        self.end_hedge();

        let same_size = so_far.received == 0 || hedge.so_far.size.zip(so_far.size).is_none_or(|(new, old)| new == old);
        if !same_size || hedge.so_far.digest() != so_far.digest() {
            return Err(FetchError::Rebuilt.into());
        }
        Ok(Some(Checkpoint { size: hedge.so_far.size.or(so_far.size.filter(|_| so_far.received > 0)), ..hedge.so_far }))
    }

    /// Fails if the hedge's fault settles the download.
    fn on_failed_hedge(&mut self, candidate: Candidate, fault: Fault, so_far: &Checkpoint) -> Result<(), Fault> {
        match fault {
            // Its source has another build, which wins only by getting further from its own start.
            Fault::Content(FetchError::Rebuilt) => self.start_hedge(candidate, Checkpoint::default()),
            // Peers were a standby here, and the lead has yet to earn a second request upstream.
            Fault::Attempt(AttemptError::Absent)
                if self.errand.key.kind().is_changeable() && !self.umpire.has_heard_alarm() =>
            {
                self.end_hedge();
            }
            Fault::Attempt(AttemptError::Absent) if candidate != self.lead.candidate => {
                self.hedge_at_next_source(so_far);
            }
            Fault::Attempt(AttemptError::Refused { .. }) if self.speaks_for_lead(&candidate, so_far) => {
                return Err(fault);
            }
            Fault::Attempt(AttemptError::Transient { retry_after, .. }) => {
                let pause =
                    retry_after.unwrap_or_default().clamp(STANDBY_DELAY, self.policy.build_timeout.max(STANDBY_DELAY));
                self.standby_due = Some(Instant::now() + pause);
                self.end_hedge();
            }
            _ => {
                self.standby_due = self.standby_due.filter(|_| candidate.sponsor == self.lead.candidate.sponsor);
                self.end_hedge();
            }
        }
        Ok(())
    }

    /// A fallback may lack what the lead's source has, so its refusal settles nothing.
    fn speaks_for_lead(&self, refuser: &Candidate, so_far: &Checkpoint) -> bool {
        let lead = &self.lead.candidate;
        let is_silent = self.umpire.has_heard_alarm() && so_far.received == 0 && self.lead.meter.bytes() == 0;
        let comes_first =
            refuser.sponsor == lead.sponsor && self.policy.position(refuser) <= self.policy.position(lead);
        is_silent && comes_first && !self.errand.key.is_built_on_request()
    }
}
