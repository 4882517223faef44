//! What a server's seed list names now. Its pins on anything else are retired.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::command::pinned_names;
use crate::cache::blocking;
use crate::model::{Key, Reference};
use crate::store::Store;

#[derive(Default)]
pub(super) struct Wanted {
    by_seed: HashMap<usize, Vec<Reference>>,
    /// How many references need each pin. It lets one seed change without a walk through all the others.
    pins: HashMap<Key, usize>,
}

impl Wanted {
    /// Takes what each seed names at the start, and settles every pin in the store in one change.
    pub(super) async fn start(&mut self, store: &Arc<Store>, by_seed: Vec<Vec<Reference>>) {
        for (number, names) in by_seed.into_iter().enumerate() {
            self.replace(number, names);
        }
        let pinned = store.entries(|entry| entry.pinned).iter().map(|entry| entry.name.clone()).collect();
        self.record(store, pinned).await;
    }

    pub(super) fn by(&self, number: usize) -> &[Reference] {
        self.by_seed.get(&number).map_or(&[], Vec::as_slice)
    }

    /// Changes what one seed names.
    pub(super) async fn set(&mut self, store: &Arc<Store>, number: usize, names: Vec<Reference>) {
        let touched = pinned_names(self.by(number)).chain(pinned_names(&names)).collect();
        self.replace(number, names);
        self.record(store, touched).await;
    }

    fn replace(&mut self, number: usize, names: Vec<Reference>) {
        for name in pinned_names(&names) {
            *self.pins.entry(name).or_default() += 1;
        }
        let earlier = self.by_seed.insert(number, names).unwrap_or_default();
        for name in pinned_names(&earlier) {
            match self.pins.get_mut(&name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.pins.remove(&name)),
            }
        }
    }

    async fn record(&self, store: &Arc<Store>, names: Vec<Key>) {
        let wanted: HashSet<Key> = names.iter().filter(|name| self.pins.contains_key(name)).cloned().collect();
        let store = Arc::clone(store);
        if let Ok(Err(error)) = blocking(move || store.retire_unwanted(&names, |name| wanted.contains(name))).await {
            tracing::warn!("cannot record which seeds are retired: {error}");
        }
    }
}
