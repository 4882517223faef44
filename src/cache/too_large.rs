//! The objects that were lately found not to fit the store, so that a range of one need not begin by asking for all of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::fetch::Sliceable;
use crate::model::Key;

const LIFETIME: Duration = Duration::from_secs(60);
const MOST: usize = 1_024;

#[derive(Clone, Default)]
pub(super) struct TooLarge(Arc<Mutex<HashMap<Key, (Instant, Sliceable)>>>);

impl TooLarge {
    pub(super) fn note(&self, key: Key, whole: Sliceable) {
        let mut known = self.0.lock();
        known.retain(|_, (noted, _)| noted.elapsed() < LIFETIME);
        if known.len() < MOST {
            known.insert(key, (Instant::now(), whole));
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Sliceable> {
        self.0.lock().get(key).filter(|(noted, _)| noted.elapsed() < LIFETIME).map(|(_, whole)| whole.clone())
    }

    pub(super) fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
