//! The attempt at the front of a download, and the one that joins it when it is silent or slow.

use std::sync::Arc;

use bytes::Bytes;

use super::attempt::{Attempt, Fault, Step};
use super::body::Meter;
use super::{Checkpoint, FetchContext, FetchError};
use crate::model::to_usize;
use crate::telemetry::Traffic;
use crate::upstream::AttemptError;

/// The longest wait between two hedges, in `--stall-timeout`s.
const LONGEST_REST: u32 = 32;

pub(super) struct Race {
    lead: Attempt,
    hedge: Option<Hedge>,
    /// Where both attempts may stop.
    until: u64,
    /// Handed out before the lead's next step.
    pending: Option<Step>,
    /// The source of the last hedge.
    hedged_at: usize,
    rest: Backoff,
    /// The lead has been silent or slow. A seed's hedge does not wait for that.
    has_lagged: bool,
}

/// How many of the lead's alarms to let pass. A narrow link gains nothing from a hedge.
struct Backoff {
    left: u32,
    next_time: u32,
}

/// The bytes that each attempt has brought.
#[derive(Clone, Copy)]
struct Standing {
    lead: u64,
    hedge: u64,
}

struct Hedge {
    attempt: Attempt,
    /// Its own progress, which must reach the lead's and match it.
    so_far: Checkpoint,
    at_last_alarm: Standing,
    was_silent: bool,
}

impl Race {
    pub(super) fn start(context: &FetchContext, source: usize, so_far: &Checkpoint, until: u64) -> Self {
        let lead = Attempt::start(context, source, so_far.clone(), until, Traffic::Lead);
        Self {
            lead,
            hedge: None,
            until,
            pending: None,
            hedged_at: source,
            rest: Backoff { left: 0, next_time: 1 },
            has_lagged: false,
        }
    }

    pub(super) fn source(&self) -> usize {
        self.lead.source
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

    /// Returns the next step that continues `so_far`. Adds the sources that joining requests offer.
    pub(super) async fn next(&mut self, context: &mut FetchContext, so_far: &Checkpoint) -> Result<Step, Fault> {
        loop {
            if let Some(step) = self.pending.take() {
                return Ok(step);
            }
            let has_no_byte = so_far.received == 0 || so_far.unconfirmed;
            let from_seed = has_no_byte.then(|| context.add_sources(|joined| &joined.sources)).flatten();
            let fallback = context.add_sources(|joined| &joined.fallbacks).filter(|_| self.has_lagged);
            if let Some(offered) = from_seed.or(fallback) {
                self.hedge_at(offered, context, so_far.clone());
            }
            let meter = Arc::clone(&self.lead.meter);
            let hedge = self.hedge.as_mut();
            let hedge_step = async move { Some(hedge?.attempt.next().await) };
            tokio::select! {
                step = self.lead.next() => return step,
                Some(step) = hedge_step => if let Some(won) = self.follow_hedge(step, context, so_far)? {
                    return Ok(Step::Opened(Box::new(won)));
                },
                () = meter.lagging.notified() => self.on_alarm(context, so_far),
                Ok(()) = context.joined.changed() => {}
            }
        }
    }

    fn hedge_at(&mut self, source: usize, context: &FetchContext, from: Checkpoint) {
        self.hedged_at = source % context.policy.sources.len();
        let attempt = Attempt::start(context, self.hedged_at, from.clone(), self.until, Traffic::Beside);
        self.hedge = Some(Hedge {
            attempt,
            so_far: from,
            at_last_alarm: Standing { lead: self.lead.meter.bytes(), hedge: 0 },
            was_silent: false,
        });
    }

    fn on_alarm(&mut self, context: &FetchContext, so_far: &Checkpoint) {
        self.has_lagged = true;
        if let Some(hedge) = &mut self.hedge {
            let now = Standing { lead: self.lead.meter.bytes(), hedge: hedge.attempt.meter.bytes() };
            let lead_gain = now.lead - hedge.at_last_alarm.lead;
            let hedge_gain = now.hedge - hedge.at_last_alarm.hedge;
            hedge.at_last_alarm = now;
            // It stays while it is clearly catching up, and has two periods in which to answer.
            if hedge_gain > 2 * lead_gain || (now.hedge == 0 && !std::mem::replace(&mut hedge.was_silent, true)) {
                return;
            }
            self.hedge = None;
            if now.hedge > 0 {
                self.rest.left = self.rest.next_time;
                self.rest.next_time = (2 * self.rest.next_time).min(LONGEST_REST);
            }
        }
        match self.rest.left.checked_sub(1) {
            Some(less) => self.rest.left = less,
            None => self.hedge_at(self.hedged_at + 1, context, so_far.clone()),
        }
    }

    /// Returns the hedge's checkpoint if it has overtaken the lead, whose place it has then taken.
    fn follow_hedge(
        &mut self,
        step: Result<Step, Fault>,
        context: &FetchContext,
        so_far: &Checkpoint,
    ) -> Result<Option<Checkpoint>, Fault> {
        let Some(mut hedge) = self.hedge.take() else { return Ok(None) };
        let source = hedge.attempt.source;
        let behind = so_far.received.saturating_sub(hedge.so_far.received);
        let mut next = None;
        match step {
            Ok(Step::Opened(opened)) => hedge.so_far = *opened,
            Ok(Step::Bytes(mut bytes)) => {
                let repeated = bytes.split_to(bytes.len().min(to_usize(behind)));
                context.progress.count(Traffic::Refetched, repeated.len() as u64);
                hedge.so_far.extend(&repeated);
                next = (!bytes.is_empty()).then_some(Step::Bytes(bytes));
            }
            Ok(end @ Step::End(_)) if behind == 0 => next = Some(end),
            // Its source has another build, which wins only by getting further from its own start.
            Err(Fault::Content(FetchError::Rebuilt)) => {
                self.hedge_at(source, context, Checkpoint::default());
                return Ok(None);
            }
            Err(Fault::Attempt(AttemptError::Absent)) if source != self.lead.source => {
                self.hedge_at(source + 1, context, so_far.clone());
                return Ok(None);
            }
            // A fallback may lack what the lead's source has, so its refusal settles nothing.
            Err(refusal @ Fault::Attempt(AttemptError::Refused { .. }))
                if self.has_lagged
                    && source <= self.lead.source
                    && so_far.received == 0
                    && self.lead.meter.bytes() == 0
                    && !context.key.is_built_on_request() =>
            {
                return Err(refusal);
            }
            Ok(Step::End(_)) | Err(_) => return Ok(None),
        }
        if next.is_none() {
            self.hedge = Some(hedge);
            return Ok(None);
        }
        self.lead = hedge.attempt;
        self.pending = next;
        let same_size = so_far.received == 0 || hedge.so_far.size.zip(so_far.size).is_none_or(|(new, old)| new == old);
        if !same_size || hedge.so_far.digest() != so_far.digest() {
            return Err(FetchError::Rebuilt.into());
        }
        Ok(Some(Checkpoint { size: hedge.so_far.size.or(so_far.size.filter(|_| so_far.received > 0)), ..hedge.so_far }))
    }
}
