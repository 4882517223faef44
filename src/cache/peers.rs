//! What the cache tells its peers, and what it takes their word for.

use super::{Cache, Caller};
use crate::fetch::Via;
use crate::model::Key;
use crate::upstream::{Holding, Lookup};

/// Past this many names, the peers are asked about each again.
const MOST_VOUCHED: usize = 8_192;

impl Cache {
    /// Answers a peer's lookup. It tells nothing that a request for `key` would not, and counts as no use and no miss.
    pub(crate) fn look_up(&self, key: &Key, via: &Via) -> Lookup {
        let stored = self.store.get(key);
        let is_allowed = self.settings.allows(key);
        let is_mirrored = is_allowed && self.upstreams.covers(key);
        let has_pin = stored.as_ref().is_some_and(|entry| entry.is_covered_by_pin());
        let is_opened_by_pin = is_allowed && has_pin && self.upstreams.serves_only_pins();
        let holding = if stored.is_some() && (is_mirrored || is_opened_by_pin) {
            Holding::Stored
        } else if is_mirrored && self.fetcher.flights.is_fetching_itself(key) {
            Holding::Filling
        } else {
            Holding::Nothing
        };
        let would_fetch = is_mirrored && !self.upstreams.is_offline() && !via.includes(self.fetcher.id);
        Lookup {
            is_you: via.ends_at(self.fetcher.id),
            holding,
            is_pinned: has_pin && holding == Holding::Stored,
            would_fetch,
        }
    }

    pub(crate) async fn peers_lists_of_versions(&self) -> Vec<Vec<u8>> {
        let Some(peers) = self.upstreams.peers() else { return Vec::new() };
        Box::pin(peers.lists_of_versions(&Via::default().through(self.fetcher.id).header())).await
    }

    pub(crate) async fn is_pinned_by_peer(&self, key: &Key) -> bool {
        let Some(peers) = self.upstreams.peers() else { return false };
        Box::pin(peers.have_pinned(key, &Via::default().through(self.fetcher.id).header())).await
    }

    /// Asks the peers, and remembers a yes, so that no later hit waits for them.
    pub(super) async fn get_peers_word(&self, key: &Key) {
        if self.is_pinned_by_peer(key).await {
            let mut vouched = self.vouched.lock();
            if vouched.len() == MOST_VOUCHED {
                vouched.clear();
            }
            vouched.insert(key.clone());
        }
    }

    pub(super) fn has_peers_word(&self, key: &Key) -> bool {
        self.vouched.lock().contains(key)
    }

    /// An offline cache is opened to an image by a pin. One that has no such pin itself goes by its peers'.
    pub(super) fn awaits_peers_word(&self, key: &Key, caller: &Caller) -> bool {
        self.upstreams.peers().is_some()
            && self.upstreams.serves_only_pins()
            && caller.is_client()
            && !caller.is_peer
            && !self.upstreams.covers(key)
            && self.settings.allows(key)
            && self.store.get(key).is_none_or(|entry| !entry.is_covered_by_pin())
            && !self.has_peers_word(key)
    }
}
