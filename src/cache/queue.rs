//! The queue for `--max-fills`: seeds first, then the clients in rotation, so that one with many requests starves nobody.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::caller::Requester;
use crate::fetch::FetchError;

pub(super) const MOST_WAITING: usize = 1_024;

/// One for each kind of wait, so that a build holds up only its like.
pub(super) struct Queues {
    pub(super) built_files: Arc<Queue>,
    /// Installers' tags, PXE scripts and reports.
    pub(super) built_documents: Arc<Queue>,
    pub(super) others: Arc<Queue>,
}

impl Queues {
    pub(super) fn new(max_fills: usize) -> Self {
        Self {
            built_files: Queue::new(max_fills),
            // They cost little, and one that is ready cannot be told from one that waits for a build.
            built_documents: Queue::new(max_fills.saturating_mul(4)),
            others: Queue::new(max_fills),
        }
    }
}

pub(super) struct Queue {
    most_running: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: HashMap<Requester, usize>,
    /// Who is waiting, in rotation. No requester's line is empty.
    lines: VecDeque<(Requester, VecDeque<oneshot::Sender<Permit>>)>,
}

impl State {
    fn total_running(&self) -> usize {
        self.running.values().sum()
    }
}

/// The right to run one fill. Dropping it passes it to the next in line.
pub(super) struct Permit {
    queue: Arc<Queue>,
    owner: Requester,
}

impl Queue {
    fn new(most_running: usize) -> Arc<Self> {
        Arc::new(Self { most_running, state: Mutex::default() })
    }

    pub(super) fn is_full(&self) -> bool {
        self.state.lock().total_running() >= self.most_running
    }

    pub(super) async fn acquire(self: &Arc<Self>, owner: &Requester) -> Result<Permit, FetchError> {
        self.enter(owner)?.await.map_err(|_| self.full())
    }

    /// The receiver fails if its place is given to someone with a shorter line.
    fn enter(self: &Arc<Self>, owner: &Requester) -> Result<oneshot::Receiver<Permit>, FetchError> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        if state.total_running() < self.most_running {
            *state.running.entry(owner.clone()).or_default() += 1;
            drop(state);
            let _ = sender.send(Permit { queue: Arc::clone(self), owner: owner.clone() });
            return Ok(receiver);
        }
        let own_line = state.lines.iter().position(|(other, _)| other == owner);
        let waiting: usize = state.lines.iter().map(|(_, line)| line.len()).sum();
        if *owner != Requester::Operator && waiting >= MOST_WAITING {
            let own_length = own_line.map_or(0, |at| state.lines[at].1.len());
            let clients =
                state.lines.iter_mut().filter(|(other, _)| *other != Requester::Operator).map(|(_, line)| line);
            let longest = clients.max_by_key(|line| line.len()).filter(|line| line.len() > own_length + 1);
            longest.ok_or_else(|| self.full())?.pop_back();
        }
        match own_line {
            Some(at) => state.lines[at].1.push_back(sender),
            None => state.lines.push_back((owner.clone(), VecDeque::from([sender]))),
        }
        Ok(receiver)
    }

    fn full(&self) -> FetchError {
        FetchError::Busy(format!("{} fills are running (--max-fills) and {MOST_WAITING} are queued", self.most_running))
    }
}

impl Permit {
    /// Returns what is needed to queue again.
    pub(super) fn release(self) -> (Arc<Queue>, Requester) {
        (Arc::clone(&self.queue), self.owner.clone())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        let State { running, lines } = &mut *state;
        if let Some(count) = running.remove(&self.owner).filter(|count| *count > 1) {
            running.insert(self.owner.clone(), count - 1);
        }
        let own_line = lines.iter().position(|(owner, _)| *owner == self.owner).and_then(|at| lines.remove(at));
        lines.extend(own_line);
        let rank = |owner: &Requester| (*owner != Requester::Operator, running.get(owner).copied());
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

    fn client(number: u8) -> Requester {
        Requester::Client(std::net::IpAddr::from([192, 0, 2, number]).into())
    }

    #[test]
    fn a_seed_goes_first_and_then_the_client_that_has_had_no_turn() {
        let queue = Queue::new(1);
        let enter = |owner: Requester| queue.enter(&owner).expect("room in the queue");
        let mut running = enter(client(1)).try_recv().expect("a free turn");
        let [greedy, modest, seed] = [client(1), client(2), Requester::Operator].map(enter);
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
        let places: Vec<_> = (0..=MOST_WAITING).map(|_| queue.enter(&client(1)).expect("room in the queue")).collect();
        assert!(queue.enter(&client(1)).is_err());
        assert!(queue.enter(&client(2)).is_ok());
        drop(places);
    }
}
