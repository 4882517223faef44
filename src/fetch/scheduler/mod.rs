//! Turns for `--max-fills`. Each source has its own for each class of download, so that nothing waits behind another
//! source's trouble, and no manifest behind a layer.

mod lane;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use lane::{Lane, Ticket, Verdict};
pub(crate) use lane::{MOST_WAITING, Place, Requester};

use super::error::Shortage;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Document,
    /// Installers' tags, PXE scripts and reports. They cost little, but may wait minutes for the factory.
    BuiltDocument,
    Blob,
    /// A file that the factory builds.
    Build,
    /// It keeps its turn for as long as its client takes.
    Unstored,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LaneId {
    pub(super) source: String,
    pub(super) class: Class,
}

pub(crate) struct Scheduler {
    max_fills: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Only those that are in use.
    lanes: HashMap<LaneId, Lane>,
    waiters: HashMap<Ticket, oneshot::Sender<Verdict>>,
    last_ticket: Ticket,
}

/// The right to ask a source, or a place in the line for it. Dropping it passes either on.
pub(super) struct Turn {
    scheduler: Arc<Scheduler>,
    lane: LaneId,
    ticket: Ticket,
}

impl Scheduler {
    pub(crate) fn new(max_fills: usize) -> Arc<Self> {
        Arc::new(Self { max_fills, state: Mutex::default() })
    }

    fn turns(&self, class: Class) -> usize {
        match class {
            Class::Document | Class::Blob | Class::Build => self.max_fills,
            Class::BuiltDocument => self.max_fills.saturating_mul(4),
            Class::Unstored => self.max_fills.saturating_mul(2).max(16),
        }
    }

    pub(super) fn is_full(&self, lane: &LaneId) -> bool {
        self.state.lock().lanes.get(lane).is_some_and(Lane::is_full)
    }

    pub(super) async fn wait_for_turn(
        self: &Arc<Self>,
        lane: &LaneId,
        requester: Requester,
        place: Place,
    ) -> Result<Turn, Shortage> {
        let turns = self.turns(lane.class);
        let (sender, verdict) = oneshot::channel();
        let turn = {
            let mut state = self.state.lock();
            state.last_ticket += 1;
            let ticket = state.last_ticket;
            state.waiters.insert(ticket, sender);
            let entered = state.lanes.entry(lane.clone()).or_insert_with(|| Lane::new(turns));
            let verdicts = entered.enter(ticket, &requester, place);
            state.announce(verdicts);
            Turn { scheduler: Arc::clone(self), lane: lane.clone(), ticket }
        };
        match verdict.await {
            Ok(Verdict::Granted) => Ok(turn),
            Ok(Verdict::Refused) | Err(_) => Err(Shortage::Queue { running: turns, queued: MOST_WAITING }),
        }
    }
}

impl State {
    fn announce(&mut self, verdicts: Vec<(Ticket, Verdict)>) {
        for (ticket, verdict) in verdicts {
            if let Some(waiter) = self.waiters.remove(&ticket) {
                let _ = waiter.send(verdict);
            }
        }
    }
}

impl Turn {
    pub(super) fn lane(&self) -> &LaneId {
        &self.lane
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.scheduler.state.lock();
        state.waiters.remove(&self.ticket);
        let Some(lane) = state.lanes.get_mut(&self.lane) else { return };
        let verdicts = lane.leave(self.ticket);
        if lane.is_empty() {
            state.lanes.remove(&self.lane);
        }
        state.announce(verdicts);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_full_lane_holds_up_no_other_and_nothing_is_left_behind() {
        let scheduler = Scheduler::new(1);
        let try_turn = |source: &str, class| {
            let lane = LaneId { source: source.to_owned(), class };
            scheduler.wait_for_turn(&lane, Requester::Operator, Place::Back).now_or_never()
        };
        let stuck = try_turn("a", Class::Blob);
        assert!(matches!(stuck, Some(Ok(_))));
        assert!(try_turn("a", Class::Blob).is_none());
        assert!(matches!(try_turn("a", Class::Document), Some(Ok(_))));
        assert!(matches!(try_turn("b", Class::Blob), Some(Ok(_))));
        drop(stuck);
        let state = scheduler.state.lock();
        assert!(state.lanes.is_empty() && state.waiters.is_empty());
    }
}
