//! What clients asked for while the cache was offline.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::{Layout, StoreError};
use crate::model::Key;

/// Clients choose the names, so the list must not grow with them.
const MOST: usize = 1_000;

pub(super) struct Missed(Mutex<State>);

struct State {
    keys: VecDeque<Key>,
    unsaved: bool,
}

impl Missed {
    pub(super) fn load(layout: &Layout) -> Self {
        let saved = std::fs::read_to_string(layout.missed()).unwrap_or_default();
        let keys = saved.lines().filter_map(|line| line.parse().ok()).take(MOST).collect();
        Self(Mutex::new(State { keys, unsaved: false }))
    }

    pub(super) fn note(&self, key: &Key) {
        let mut state = self.0.lock();
        // What is asked for again moves to the back, so a flood of other names does not push it out as soon.
        match state.keys.iter().position(|known| known == key) {
            Some(at) => drop(state.keys.remove(at)),
            None => state.unsaved = true,
        }
        state.keys.push_back(key.clone());
        if state.keys.len() > MOST {
            state.keys.pop_front();
        }
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.0.lock().keys.iter().cloned().collect()
    }

    pub(super) fn save(&self, layout: &Layout) -> Result<(), StoreError> {
        if std::mem::take(&mut self.0.lock().unsaved) {
            let keys = self.keys();
            layout.replace(&layout.missed(), |file| keys.iter().try_for_each(|key| writeln!(file, "{key}")))?;
        }
        Ok(())
    }
}
