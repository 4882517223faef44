//! How far a seed has come, image by image.

use std::collections::{BTreeMap, HashMap, HashSet};

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::command::{Event, Fetch, Task};
use crate::model::{Key, Reference};
use crate::telemetry::FillView;

#[derive(Default)]
pub(super) struct SeedProgress(Mutex<State>);

#[derive(Default)]
struct State {
    /// For each name that is being seeded, what it has asked the cache for, with the size if a manifest gave one.
    running: BTreeMap<Key, HashMap<Key, u64>>,
    /// The list's names that have not ended.
    unfinished: HashSet<Key>,
    /// Those of them whose parts are not all known yet.
    unexplored: HashSet<Key>,
    /// The bytes that the names which have ended brought, and those that they were meant to bring.
    ended_done: u64,
    ended_size: u64,
}

impl SeedProgress {
    pub(super) fn begin(&self, list: &[Reference]) {
        let mut state = self.0.lock();
        state.unfinished = list.iter().map(|reference| reference.root().clone()).collect();
        let State { unexplored, unfinished, .. } = &mut *state;
        unexplored.clone_from(unfinished);
    }

    pub(super) fn expect_no_more(&self, root: &Key) {
        self.0.lock().unexplored.remove(root);
    }

    pub(super) fn expect(&self, root: &Key, parts: impl IntoIterator<Item = (Key, u64)>) {
        self.0.lock().running.entry(root.clone()).or_default().extend(parts);
    }

    /// Keeps only what `root` adds to the total.
    pub(super) fn end(&self, root: &Key, cache: &Cache) {
        let mut state = self.0.lock();
        state.unfinished.remove(root);
        state.unexplored.remove(root);
        for (key, stated) in state.running.remove(root).unwrap_or_default() {
            let stored = cache.store().get(&key).map(|entry| entry.size);
            state.ended_done += stored.unwrap_or(0);
            state.ended_size = state.ended_size.saturating_add(stored.unwrap_or(stated));
        }
    }

    /// Returns each running fill, and then a task for each name that has one, followed by the total.
    pub(super) fn events(&self, cache: &Cache) -> [Event; 2] {
        let fills: HashMap<Key, _> =
            cache.telemetry().fills().into_iter().map(|fill| (fill.path.clone(), fill)).collect();
        let mut fetches = BTreeMap::new();
        let mut tasks = Vec::new();
        let state = self.0.lock();
        let mut total = Task::new("total", state.ended_done, state.ended_size);
        let mut total_may_grow = !state.unexplored.is_empty();
        for (root, parts) in &state.running {
            let mut task = Task::new(root.label(), 0, 0);
            let mut may_grow = state.unexplored.contains(root);
            for (key, stated) in parts {
                if let Some(fill) = fills.get(key) {
                    let FillView { received, size, ref last_failure, .. } = *fill;
                    may_grow |= size.is_none() && *stated == 0;
                    task.add(received, size.unwrap_or(received.max(*stated)));
                    task.failure = task.failure.or(last_failure.clone());
                    fetches.insert(
                        key.clone(),
                        Fetch { name: key.clone(), received, size, last_failure: last_failure.clone() },
                    );
                } else if let Some(entry) = cache.store().get(key) {
                    task.add(entry.size, entry.size);
                } else {
                    may_grow |= *stated == 0;
                    task.add(0, *stated);
                }
            }
            total.add(task.done, task.size);
            total_may_grow |= may_grow;
            if may_grow {
                task.size = 0;
            }
            if parts.keys().any(|key| fills.contains_key(key)) {
                tasks.push(task);
            }
        }
        // The small documents that follow the list are no part of the total.
        if !tasks.is_empty() && !state.unfinished.is_empty() {
            if total_may_grow {
                "total so far (more to come)".clone_into(&mut total.label);
            }
            tasks.push(total);
        }
        [Event::Fetching(fetches.into_values().collect()), Event::Progress(tasks)]
    }
}
