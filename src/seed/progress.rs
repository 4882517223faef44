//! How far a seed has come, image by image.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::command::{Event, Fetch, Task};
use crate::model::Key;
use crate::model::manifest::Part;

/// For each name that is being seeded, what it has asked the cache for, with the size if a manifest gave one.
#[derive(Default)]
pub(super) struct Progress(Mutex<BTreeMap<Key, HashMap<Key, u64>>>);

impl Progress {
    pub(super) fn expect<'a>(&self, root: &Key, parts: impl IntoIterator<Item = &'a Part>) {
        self.0
            .lock()
            .entry(root.clone())
            .or_default()
            .extend(parts.into_iter().map(|part| (part.key.clone(), part.size)));
    }

    /// Returns each running fill, and then a task for each name that has one, followed by the total.
    pub(super) fn events(&self, cache: &Cache) -> [Event; 2] {
        let fills: HashMap<Key, _> =
            cache.telemetry.fills().into_iter().map(|fill| (fill.path.clone(), fill)).collect();
        let (mut fetches, mut tasks, mut total) = (BTreeMap::new(), Vec::new(), Task::new("total", 0, 0));
        for (root, parts) in self.0.lock().iter() {
            let (mut task, mut is_running) = (Task::new(root.label(), 0, 0), false);
            for (key, stated) in parts {
                let (done, size) = match (fills.get(key), cache.store.get(key)) {
                    (Some(fill), _) => {
                        let (received, size, last_failure) = (fill.received, fill.size, fill.last_failure.clone());
                        (is_running, task.failure) = (true, task.failure.or(last_failure.clone()));
                        fetches.insert(key.clone(), Fetch { name: key.clone(), received, size, last_failure });
                        (received, size.unwrap_or(received.max(*stated)))
                    }
                    (None, Some(entry)) => (entry.size, entry.size),
                    (None, None) => (0, *stated),
                };
                (task.done, task.size) = (task.done + done, task.size.saturating_add(size));
            }
            (total.done, total.size) = (total.done + task.done, total.size.saturating_add(task.size));
            tasks.extend(is_running.then_some(task));
        }
        tasks.extend((!tasks.is_empty()).then_some(total));
        [Event::Fetching(fetches.into_values().collect()), Event::Progress(tasks)]
    }
}
