//! The caches that a request has passed through, which is how a loop of them is noticed.

const PREFIX: &str = "talos-image-cache-";
/// No real chain is longer, and a client must not be able to grow the header.
const MOST: usize = 32;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Via(Vec<u64>);

impl Via {
    /// Keeps only our own kind of entry, so that no client's text is forwarded.
    pub(crate) fn parse<'a>(headers: impl Iterator<Item = &'a str>) -> Self {
        let entries = headers.flat_map(|header| header.split(','));
        let ids = entries.filter_map(|entry| u64::from_str_radix(entry.trim().strip_prefix(PREFIX)?, 16).ok());
        Self(ids.take(MOST).collect())
    }

    pub(crate) fn includes(&self, id: u64) -> bool {
        self.0.contains(&id)
    }

    /// Whether the cache with this ID sent the request itself.
    pub(crate) fn ends_at(&self, id: u64) -> bool {
        self.0.first() == Some(&id)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for id in &other.0 {
            if !self.includes(*id) && self.0.len() < MOST {
                self.0.push(*id);
            }
        }
    }

    /// The same chain, continued through the cache with this ID.
    pub(crate) fn through(&self, id: u64) -> Self {
        Self([&[id], &self.0[..]].concat())
    }

    /// The chain as if the request had begun at the cache that sends it on.
    pub(super) fn last_hop(&self) -> Self {
        Self(self.0.iter().take(1).copied().collect())
    }

    pub(crate) fn header(&self) -> String {
        self.0.iter().map(|id| format!("{PREFIX}{id:016x}")).collect::<Vec<_>>().join(", ")
    }
}
