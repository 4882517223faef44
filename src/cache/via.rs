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

    pub(super) fn includes(&self, id: u64) -> bool {
        self.0.contains(&id)
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for id in &other.0 {
            if !self.includes(*id) && self.0.len() < MOST {
                self.0.push(*id);
            }
        }
    }

    pub(super) fn header(&self, own_id: u64) -> String {
        let ids = std::iter::once(&own_id).chain(&self.0);
        ids.map(|id| format!("{PREFIX}{id:016x}")).collect::<Vec<_>>().join(", ")
    }
}
