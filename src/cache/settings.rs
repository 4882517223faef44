//! The settings that shape fills.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::Key;

#[derive(Clone)]
pub(crate) struct CacheSettings {
    pub(crate) bundle_keys: Vec<PathBuf>,
    pub(crate) stall_timeout: Duration,
    pub(crate) build_timeout: Duration,
    pub(crate) give_up_after: Duration,
    pub(crate) tag_ttl: Duration,
    pub(crate) max_object_size: u64,
    pub(crate) max_disk_size: u64,
    pub(crate) max_fills: usize,
    pub(crate) fill_connections: usize,
    pub(crate) max_upstream_rate: Option<u64>,
    /// Empty allows all.
    pub(crate) allowed_schematics: BTreeSet<String>,
}

impl CacheSettings {
    /// Whether `--allow-schematic` admits `key`.
    pub(crate) fn allows(&self, key: &Key) -> bool {
        self.allowed_schematics.is_empty() || key.guarded_schematic_ids().all(|id| self.allowed_schematics.contains(id))
    }
}
