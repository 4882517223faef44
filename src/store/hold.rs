//! What a running command relies on, which neither eviction nor `prune` may take.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::Store;
use super::cover::Shift;
use super::graph::Graph;
use crate::model::Key;

/// Keeps some names, and all that is or comes to be under them, until it is dropped.
pub(crate) struct Hold {
    store: Arc<Store>,
    names: Mutex<Vec<Key>>,
}

impl Hold {
    /// The name need not be stored yet. Blocks.
    pub(crate) fn add(&self, name: &Key) {
        self.store.lock_graph().shift_hold(name, Shift::Gain);
        self.names.lock().push(name.clone());
    }

    /// Keeps what `other` keeps for as long as this lasts.
    pub(crate) fn take_over(&self, other: &Self) {
        let mut names = std::mem::take(&mut *other.names.lock());
        self.names.lock().append(&mut names);
    }
}

/// Never waits for the graph, so a hold can be dropped on any thread.
impl Drop for Hold {
    fn drop(&mut self) {
        self.store.released.lock().append(self.names.get_mut());
    }
}

impl Store {
    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        Hold { store: Arc::clone(self), names: Mutex::default() }
    }

    /// Locks the graph, which then knows of every hold that has been dropped.
    pub(super) fn lock_graph(&self) -> MutexGuard<'_, Graph> {
        let mut graph = self.graph.lock();
        let released = std::mem::take(&mut *self.released.lock());
        for name in released {
            graph.shift_hold(&name, Shift::Loss);
        }
        graph
    }
}
