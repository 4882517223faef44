//! Holds a stand-in at a chosen point until the test lets it go.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::{PATIENCE, eventually};

#[derive(Default)]
struct State {
    open: bool,
    arrivals: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<State>, Condvar)>);

impl Gate {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn open(&self) {
        self.0.0.lock().open = true;
        self.0.1.notify_all();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.0.lock().open
    }

    #[track_caller]
    pub(crate) fn await_arrivals(&self, count: usize) {
        eventually("upstream to reach the gate", || self.0.0.lock().arrivals >= count);
    }

    /// False if the test never opened the gate.
    pub(super) fn pass(&self) -> bool {
        let mut state = self.0.0.lock();
        state.arrivals += 1;
        self.0.1.wait_while_for(&mut state, |state| !state.open, PATIENCE * 2);
        state.open
    }
}
