//! What the store knows about a name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{Blob, use_order};
use crate::model::survey::{Content, Node};
use crate::model::{Digest, Key, Outline, Platform};

/// Who made a pin, which decides whether it can be retired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PinOwner {
    /// A command, adoption, or a release that recorded no owner.
    #[default]
    Operator,
    SeedList,
    /// The seed list that made it no longer names it.
    Retired,
}

impl PinOwner {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    fn is_operator(&self) -> bool {
        *self == Self::Operator
    }
}

/// The durable part, as the journal holds it. Times are microseconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) name: Key,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    stored: u64,
    /// A stamp of [`use_order`].
    used: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) media_type: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) pinned: bool,
    #[serde(default, skip_serializing_if = "PinOwner::is_operator")]
    pub(crate) pin_owner: PinOwner,
    /// For an image index, the platforms that a command brought it for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) platforms: BTreeSet<Platform>,
    /// For a manifest or an image's configuration. Earlier releases wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outline: Option<Arc<Outline>>,
    /// A person supplied these bytes, so no other replica's build replaces them.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) provided: bool,
    /// A `.raw.xz` that has been decoded from end to end.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) decoded: bool,
    /// Names that go with this one, stored or not: a pin covers them, and removal takes those that nothing else needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) children: Vec<Key>,
    /// Checksums that took a pass over the bytes, in hex.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) sums: BTreeMap<String, String>,
    /// For a schematic, the fingerprints of the bodies that the factory gave this ID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fingerprints: Vec<Digest>,
    /// The ID under which these bytes were served while they were still arriving.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) build: Option<u64>,
    /// The size of the file that is derived from this one. It is recorded only when that did not surely fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) derived_size: Option<u64>,
    /// For the list of versions, upstream's `Server` header, by which Omni tells the factory's edition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) server: Option<Arc<str>>,
    /// For a derived file, the version of the code that wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<u32>,
}

impl Record {
    pub(crate) fn new(name: Key, digest: Digest, size: u64) -> Self {
        let now = now();
        Self {
            children: Vec::new(),
            name,
            digest,
            size,
            stored: now,
            used: use_order::next_stamp(now),
            media_type: None,
            pinned: false,
            pin_owner: PinOwner::Operator,
            platforms: BTreeSet::new(),
            outline: None,
            provided: false,
            decoded: false,
            sums: BTreeMap::new(),
            fingerprints: Vec::new(),
            build: None,
            derived_size: None,
            server: None,
            version: None,
        }
    }

    pub(crate) fn as_node(&self) -> Node<'_> {
        Node {
            content: Content { digest: self.digest, size: self.size },
            children: &self.children,
            outline: self.outline.as_deref(),
            brought_for: &self.platforms,
        }
    }

    /// `None` unpins. A seed list never takes over the operator's pin.
    pub(crate) fn set_pin(&mut self, owner: Option<PinOwner>) {
        let is_operators = self.pinned && self.pin_owner == PinOwner::Operator;
        self.pin_owner = owner.filter(|_| !is_operators).unwrap_or_default();
        self.pinned = owner.is_some();
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.pin_owner == PinOwner::Retired
    }

    pub(crate) fn stored_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.stored)
    }
}

/// A record, with what changes on every hit and so stays in memory.
#[derive(derive_more::Deref)]
pub(crate) struct Entry {
    #[deref]
    pub(super) record: Record,
    last_used: AtomicU64,
    use_is_unrecorded: AtomicBool,
    /// Whether its own pin or that of a name above it keeps it. The graph maintains this.
    pub(super) covered: AtomicBool,
    confirmed: AtomicU64,
    /// The blob's inode at start-up, or zero. It saves a second `stat` of each file.
    pub(super) inode: AtomicU64,
    pub(super) open_blob: RwLock<Option<Arc<Blob>>>,
}

impl Entry {
    pub(super) fn new(record: Record) -> Arc<Self> {
        Arc::new(Self {
            last_used: record.used.into(),
            use_is_unrecorded: false.into(),
            covered: false.into(),
            confirmed: record.stored.into(),
            inode: 0.into(),
            open_blob: RwLock::default(),
            record,
        })
    }

    /// A copy to change and put back.
    pub(crate) fn to_record(&self) -> Record {
        Record { used: self.last_used(), ..self.record.clone() }
    }

    /// Takes over what `earlier` knew in memory about the same bytes.
    pub(super) fn inherit(&self, earlier: &Self) {
        self.confirmed.fetch_max(earlier.confirmed.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Returns whether this is the first use that the journal lacks.
    pub(super) fn mark_used(&self) -> bool {
        self.last_used.store(use_order::next_stamp(now()), Ordering::Relaxed);
        !self.use_is_unrecorded.load(Ordering::Relaxed) && !self.use_is_unrecorded.swap(true, Ordering::Relaxed)
    }

    pub(super) fn inode_at_start(&self) -> Option<u64> {
        Some(self.inode.load(Ordering::Relaxed)).filter(|inode| *inode != 0)
    }

    pub(super) fn take_use(&self) -> u64 {
        self.use_is_unrecorded.store(false, Ordering::Relaxed);
        self.last_used()
    }

    pub(super) fn restore_use(&self, used: u64) {
        self.last_used.store(used, Ordering::Relaxed);
    }

    pub(super) fn last_used(&self) -> u64 {
        self.last_used.load(Ordering::Relaxed)
    }

    /// Stamps run ahead of a clock that was set back, but no use lies in the future.
    pub(crate) fn used_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.last_used().min(now()))
    }

    pub(crate) fn is_covered_by_pin(&self) -> bool {
        self.covered.load(Ordering::Relaxed)
    }

    pub(crate) fn idle_for(&self) -> Duration {
        since(self.last_used())
    }

    /// Notes that upstream still gives these bytes.
    pub(crate) fn confirm(&self) {
        self.confirmed.store(now(), Ordering::Relaxed);
    }

    pub(crate) fn unconfirmed_for(&self) -> Duration {
        since(self.confirmed.load(Ordering::Relaxed))
    }
}

pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}

/// A time in the future, left by a clock that was set back, counts as that long ago.
fn since(then: u64) -> Duration {
    Duration::from_micros(now().abs_diff(then))
}
