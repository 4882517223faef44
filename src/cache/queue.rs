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

    /// The receiver fails if its place is given to someone with a shorter line.
    pub(super) fn enter(self: &Arc<Self>, owner: &Owner) -> Result<oneshot::Receiver<Turn>, CacheError> {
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

    pub(super) fn full(&self) -> CacheError {
        CacheError::Busy(format!("{} fills are running (--max-fills) and {MOST_WAITING} are queued", self.most_running))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        let State { running, lines } = &mut *state;
        if let Some(count) = running.remove(&self.owner).filter(|count| *count > 1) {
            running.insert(self.owner.clone(), count - 1);
        }
        let rank = |owner: &Owner| (owner.is_some(), running.get(owner).copied(), *owner == self.owner);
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
