//! Turns to fill: seeds first, then the clients in rotation, so that one with many requests starves nobody.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::CacheError;
use crate::telemetry::Client;

const MOST_WAITING: usize = 1_024;

/// `None` is a seed.
type Owner = Option<Client>;

pub(super) struct Queue {
    most_running: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: HashMap<Owner, usize>,
    /// No line is empty.
    lines: VecDeque<(Owner, VecDeque<oneshot::Sender<Turn>>)>,
}

/// Passes to the next in line when dropped.
pub(super) struct Turn {
    queue: Arc<Queue>,
    owner: Owner,
}

impl Queue {
    pub(super) fn new(most_running: usize) -> Arc<Self> {
        Arc::new(Self { most_running, state: Mutex::default() })
    }

    pub(super) async fn take_turn(self: &Arc<Self>, owner: &Owner) -> Result<Turn, CacheError> {
        self.enter(owner)?.await.map_err(|_| self.full())
    }

    /// Flights that wait between attempts are in no line, so they are bounded here.
    pub(super) fn admit_flight(&self, flying: usize) -> Result<(), CacheError> {
        if flying < self.most_running.saturating_add(2 * MOST_WAITING) { Ok(()) } else { Err(self.full()) }
    }

    /// The receiver fails if its place is given to someone with a shorter line.
    fn enter(self: &Arc<Self>, owner: &Owner) -> Result<oneshot::Receiver<Turn>, CacheError> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        if state.running.values().sum::<usize>() < self.most_running {
            *state.running.entry(owner.clone()).or_default() += 1;
            drop(state);
            let _ = sender.send(Turn { queue: Arc::clone(self), owner: owner.clone() });
            return Ok(receiver);
        }
        let own_line = state.lines.iter().position(|(other, _)| other == owner);
        if owner.is_some() && state.lines.iter().map(|(_, line)| line.len()).sum::<usize>() >= MOST_WAITING {
            let own_length = own_line.map_or(0, |at| state.lines[at].1.len());
            let clients = state.lines.iter_mut().filter(|(other, _)| other.is_some()).map(|(_, line)| line);
            let longest = clients.max_by_key(|line| line.len()).filter(|line| line.len() > own_length + 1);
            longest.ok_or_else(|| self.full())?.pop_back();
        }
        match own_line {
            Some(at) => state.lines[at].1.push_back(sender),
            None => state.lines.push_back((owner.clone(), VecDeque::from([sender]))),
        }
        Ok(receiver)
    }

    fn full(&self) -> CacheError {
        CacheError::Busy(format!("{} fills are running (--max-fills) and {MOST_WAITING} are queued", self.most_running))
    }
}

impl Turn {
    pub(super) fn owner(&self) -> &Owner {
        &self.owner
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        let State { running, lines } = &mut *state;
        if let Some(count) = running.remove(&self.owner).filter(|count| *count > 1) {
            running.insert(self.owner.clone(), count - 1);
        }
        let own_line = lines.iter().position(|(owner, _)| *owner == self.owner).and_then(|at| lines.remove(at));
        lines.extend(own_line);
        let rank = |owner: &Owner| (owner.is_some(), running.get(owner).copied());
        let next = (0..lines.len()).min_by_key(|at| rank(&lines[*at].0));
        let Some((owner, mut line)) = next.and_then(|at| lines.remove(at)) else { return };
        let Some(sender) = line.pop_front() else { return };
        *running.entry(owner.clone()).or_default() += 1;
        if !line.is_empty() {
            lines.push_back((owner.clone(), line));
        }
        drop(state);
        // If nobody takes it, dropping it passes it on.
        let _ = sender.send(Self { queue: Arc::clone(&self.queue), owner });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(number: u8) -> Client {
        std::net::IpAddr::from([192, 0, 2, number]).into()
    }

    #[test]
    fn a_seed_goes_first_and_then_the_client_that_has_had_no_turn() {
        let queue = Queue::new(1);
        let enter = |owner: Owner| queue.enter(&owner).expect("room in the queue");
        let mut running = enter(Some(client(1))).try_recv().expect("a free turn");
        let [greedy, modest, seed] = [Some(client(1)), Some(client(2)), None].map(enter);
        let mut order = Vec::new();
        let mut waiting = [("greedy", greedy), ("modest", modest), ("seed", seed)];
        for _ in 0..waiting.len() {
            drop(running);
            let mut turns = waiting.iter_mut().filter_map(|(name, turn)| Some((*name, turn.try_recv().ok()?)));
            let (name, turn) = turns.next().expect("someone's turn");
            order.push(name);
            running = turn;
        }
        assert_eq!(order, ["seed", "modest", "greedy"]);
    }

    #[test]
    fn a_full_queue_refuses_the_client_that_filled_it_and_no_other() {
        let queue = Queue::new(1);
        let places: Vec<_> =
            (0..=MOST_WAITING).map(|_| queue.enter(&Some(client(1))).expect("room in the queue")).collect();
        assert!(queue.enter(&Some(client(1))).is_err());
        assert!(queue.enter(&Some(client(2))).is_ok());
        drop(places);
    }
}
