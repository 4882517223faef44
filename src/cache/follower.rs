//! A request's side of a flight: waiting for it, and reading its file as it grows.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::flight::{Boarding, Phase, Purpose, State};
use super::object::PieceStream;
use super::{Cache, CacheError, Caller, Need, Object, Piece, REFRESH_PATIENCE, Served};
use crate::model::Key;
use crate::store::Blob;
use crate::telemetry::Outcome;

/// How long upstream may keep failing before a client with no byte yet is told.
pub(super) const FAILURE_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Growing {
    state: watch::Receiver<State>,
    generation: u32,
    blob: Arc<Blob>,
    size: Option<u64>,
}

impl Cache {
    /// Waits until the flight has come as far as `need`. `None` means that the store has the answer now.
    pub(super) async fn follow(
        self: &Arc<Self>,
        Boarding { flight, outcome }: Boarding,
        key: &Key,
        caller: &Caller,
        need: Need,
    ) -> Result<Option<Served>, CacheError> {
        let mut state = flight.state;
        // A seed has nothing better to do than to wait until the fill gives up.
        let patience = caller.client.as_ref().map(|_| FAILURE_PATIENCE);
        let far_enough = |state: &State| match state.phase {
            Phase::Waiting => false,
            Phase::Streaming { size, .. } => need == Need::Stream || (need == Need::Length && size.is_some()),
            _ => true,
        };
        let (generation, phase) = wait_until(&mut state, patience, far_enough).await?;
        let (object, outcome) = match phase {
            Phase::Streaming { blob, size, .. } => {
                (Object::Growing(Growing { state, generation, blob, size }), outcome)
            }
            Phase::Done(complete) if complete.entry.is_some() => (Object::Complete(complete), outcome),
            Phase::Done(_) if self.store.get(key).is_some() => return Ok(None),
            Phase::Done(complete) => (Object::Complete(complete), Outcome::Bypass),
            Phase::Unstorable(handoff) => (Object::Passing(handoff.start(self, caller, need).await?), Outcome::Bypass),
            Phase::Failed(error) => return Err(error),
            Phase::Waiting => return Err(CacheError::abandoned()),
        };
        Ok(Some(Served { object, outcome, upstream_wait: Duration::ZERO }))
    }

    /// A newer answer than the stored one, if upstream gives one soon. The refresh goes on regardless.
    pub(super) async fn refresh(self: &Arc<Self>, key: &Key, caller: &Caller) -> Option<Served> {
        let boarding = self.board(key, caller, Purpose::Refresh).ok()??;
        let deadline = boarding.flight.started + REFRESH_PATIENCE;
        tokio::time::timeout_at(deadline.into(), self.follow(boarding, key, caller, Need::Stored)).await.ok()?.ok()?
    }
}

/// Fails once upstream has been failing for `patience`, both in all and since this wait began. An attempt that is
/// under way is waited for: the factory may be building.
async fn wait_until(
    state: &mut watch::Receiver<State>,
    patience: Option<Duration>,
    reached: impl Fn(&State) -> bool,
) -> Result<(u32, Phase), CacheError> {
    let began = Instant::now();
    loop {
        let trouble = {
            let now = state.borrow_and_update();
            if reached(&now) {
                return Ok((now.generation, now.phase.clone()));
            }
            now.trouble.clone().filter(|trouble| trouble.between_attempts)
        };
        let changed = match trouble.zip(patience) {
            Some((trouble, patience)) => {
                let deadline = trouble.since.max(began) + patience;
                let changed = tokio::time::timeout_at(deadline.into(), state.changed()).await;
                changed.map_err(|_| CacheError::Unavailable(trouble.cause))?
            }
            None => state.changed().await,
        };
        changed.map_err(|_| CacheError::abandoned())?;
    }
}

impl Growing {
    pub(super) fn size(&self) -> Option<u64> {
        self.size
    }

    /// Holds the headers back while upstream is failing and the byte at `offset` has not come, since after them no
    /// error can be sent.
    pub(crate) async fn await_recovery(&mut self, offset: u64) -> Result<(), CacheError> {
        let generation = self.generation;
        let settled = |state: &State| state.trouble.is_none() || has_news(state, generation, offset);
        match wait_until(&mut self.state, Some(FAILURE_PATIENCE), settled).await? {
            (_, Phase::Failed(error)) => Err(error),
            (now, _) if now != generation => Err(rebuilt()),
            _ => Ok(()),
        }
    }

    pub(super) fn read(self, range: Range<u64>) -> PieceStream {
        stream::try_unfold((self, range), |(mut growing, range)| async move {
            let Some((pieces, reached)) = growing.next(range.clone()).await? else { return Ok(None) };
            Ok::<_, CacheError>(Some((pieces, (growing, reached..range.end))))
        })
        .try_flatten()
        .boxed()
    }

    /// The next stretch of `range`, and where it ends.
    async fn next(&mut self, range: Range<u64>) -> Result<Option<(PieceStream, u64)>, CacheError> {
        if range.is_empty() {
            return Ok(None);
        }
        let generation = self.generation;
        let available =
            match wait_until(&mut self.state, None, |state| has_news(state, generation, range.start)).await? {
                (now, _) if now != generation => return Err(rebuilt()),
                (_, Phase::Streaming { available, .. }) => available,
                (_, Phase::Done(complete)) => complete.size,
                (_, Phase::Unstorable(handoff)) if handoff.written > range.start => handoff.written,
                (_, Phase::Unstorable(handoff)) => {
                    return Ok(Some((handoff.carry_on().await?.read(range.clone()), range.end)));
                }
                (_, Phase::Failed(error)) => return Err(error),
                (_, Phase::Waiting) => return Err(CacheError::abandoned()),
            };
        let end = available.min(range.end);
        let piece = Piece::File(Arc::clone(&self.blob), range.start..end);
        Ok((end > range.start).then(|| (stream::iter([Ok(piece)]).boxed(), end)))
    }
}

fn has_news(state: &State, generation: u32, offset: u64) -> bool {
    state.generation != generation || !matches!(state.phase, Phase::Streaming { available, .. } if available <= offset)
}

pub(super) fn rebuilt() -> CacheError {
    CacheError::Unavailable("it changed to another build in mid-transfer".to_owned())
}
