//! What was asked for while the cache was offline.

use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;

use super::{Layout, StoreError};
use crate::model::{Digest, Key};

/// Clients choose the names, so the lists must not grow with them.
const MOST_NAMES: usize = 1_000;
const MOST_DESCRIPTIONS: usize = 100;
const LONGEST_DESCRIPTION: usize = 4_096;

pub(super) struct Missed(Mutex<State>);

#[derive(Default)]
struct State {
    keys: IndexSet<Key>,
    /// The file has each as `# ID JSON-STRING`.
    descriptions: IndexMap<Digest, String>,
    unsaved: bool,
}

impl Missed {
    pub(super) fn load(layout: &Layout) -> Self {
        let saved = std::fs::read_to_string(layout.missed()).unwrap_or_default();
        let described = |line: &str| {
            let (id, description) = line.strip_prefix("# ")?.split_once(' ')?;
            Some((id.parse().ok()?, serde_json::from_str(description).ok()?))
        };
        let keys = saved.lines().filter_map(|line| line.parse().ok()).take(MOST_NAMES).collect();
        let descriptions = saved.lines().filter_map(described).take(MOST_DESCRIPTIONS).collect();
        Self(Mutex::new(State { keys, descriptions, unsaved: false }))
    }

    pub(super) fn note(&self, key: &Key) {
        let mut state = self.0.lock();
        // What is asked for again moves to the back, so a flood of other names does not push it out as soon.
        state.unsaved |= !state.keys.shift_remove(key);
        state.keys.insert(key.clone());
        if state.keys.len() > MOST_NAMES {
            state.keys.shift_remove_index(0);
        }
    }

    /// `None` forgets it.
    pub(super) fn describe(&self, id: Digest, description: Option<&str>) {
        let mut state = self.0.lock();
        state.unsaved |= state.descriptions.shift_remove(&id).is_some() != description.is_some();
        state.descriptions.extend(description.map(|text| (id, text.chars().take(LONGEST_DESCRIPTION).collect())));
        if state.descriptions.len() > MOST_DESCRIPTIONS {
            state.descriptions.shift_remove_index(0);
        }
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.0.lock().keys.iter().cloned().collect()
    }

    pub(super) fn descriptions(&self) -> IndexMap<Digest, String> {
        self.0.lock().descriptions.clone()
    }

    pub(super) fn save(&self, layout: &Layout) -> Result<(), StoreError> {
        if std::mem::take(&mut self.0.lock().unsaved) {
            let described =
                self.descriptions().into_iter().map(|(id, text)| format!("# {id} {}", serde_json::Value::from(text)));
            let mut lines = self.keys().into_iter().map(|key| key.to_string()).chain(described);
            layout.replace(&layout.missed(), |file| lines.try_for_each(|line| writeln!(file, "{line}")))?;
        }
        Ok(())
    }
}
