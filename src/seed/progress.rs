//! How far a seed has come, image by image.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::command::{Event, Fetch, Task};
use crate::model::Key;
use crate::telemetry::FillView;

/// For each name that is being seeded, what it has asked the cache for, with the size if a manifest gave one.
#[derive(Default)]
pub(super) struct SeedProgress(Mutex<BTreeMap<Key, HashMap<Key, u64>>>);

impl SeedProgress {
    pub(super) fn expect(&self, root: &Key, parts: impl IntoIterator<Item = (Key, u64)>) {
        self.0.lock().entry(root.clone()).or_default().extend(parts);
    }

    /// Returns each running fill, and then a task for each name that has one, followed by the total.
    pub(super) fn events(&self, cache: &Cache) -> [Event; 2] {
        let fills: HashMap<Key, _> =
            cache.telemetry().fills().into_iter().map(|fill| (fill.path.clone(), fill)).collect();
        let mut fetches = BTreeMap::new();
        let mut tasks = Vec::new();
        let mut total = Task::new("total", 0, 0);
        for (root, parts) in self.0.lock().iter() {
            let mut task = Task::new(root.label(), 0, 0);
            for (key, stated) in parts {
                if let Some(fill) = fills.get(key) {
                    let FillView { received, size, ref last_failure, .. } = *fill;
                    task.add(received, size.unwrap_or(received.max(*stated)));
                    task.failure = task.failure.or(last_failure.clone());
                    fetches.insert(
                        key.clone(),
                        Fetch { name: key.clone(), received, size, last_failure: last_failure.clone() },
                    );
                } else if let Some(entry) = cache.store().get(key) {
                    task.add(entry.size, entry.size);
                } else {
                    task.add(0, *stated);
                }
            }
            total.add(task.done, task.size);
            if parts.keys().any(|key| fills.contains_key(key)) {
                tasks.push(task);
            }
        }
        if !tasks.is_empty() {
            tasks.push(total);
        }
        [Event::Fetching(fetches.into_values().collect()), Event::Progress(tasks)]
    }
}
