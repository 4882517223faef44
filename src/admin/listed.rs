//! `list`: a row for each stored thing.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::extensions::Extensions;
use super::running::Running;
use super::selection::Selection;
use crate::command::CommandError;
use crate::model::{Digest, Key, Platform};
use crate::store::Root;

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) name: Key,
    /// The same thing as people write it, if it is an image.
    pub(crate) image: Option<String>,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    /// With an image's layers.
    pub(crate) total_size: u64,
    pub(crate) pinned: bool,
    /// RFC 3339.
    pub(crate) stored: String,
    /// When it was last asked for, in the same form.
    pub(crate) used: String,
    pub(crate) retired: bool,
    /// Those that it is whole for.
    #[serde(default)]
    pub(crate) platforms: BTreeSet<Platform>,
    /// Whether it is whole: for some platform, and for each that it was brought for.
    #[serde(default = "is_taken_as_complete")]
    pub(crate) complete: bool,
    pub(crate) extensions: Option<Vec<String>>,
}

/// A running server of an earlier release does not say.
fn is_taken_as_complete() -> bool {
    true
}

/// What keeps a thing from being evicted.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub(crate) enum Pin {
    #[display("pinned")]
    Pinned,
    /// It has left the server's seed list, so it gives way to a seed that needs its room.
    #[display("retired")]
    Retired,
}

impl Pin {
    pub(crate) fn of(is_pinned: bool, is_retired: bool) -> Option<Self> {
        if is_retired { Some(Self::Retired) } else { is_pinned.then_some(Self::Pinned) }
    }
}

impl Listed {
    pub(crate) fn pin(&self) -> Option<Pin> {
        Pin::of(self.pinned, self.retired)
    }

    pub(crate) fn new(Root { entry, total_size, pinned, complete, platforms }: &Root, extensions: &Extensions) -> Self {
        Self {
            platforms: platforms.clone(),
            complete: *complete,
            extensions: extensions.of(&entry.name).map(Vec::from),
            name: entry.name.clone(),
            image: entry.name.image_reference(),
            digest: entry.digest,
            size: entry.size,
            total_size: *total_size,
            pinned: *pinned,
            stored: rfc_3339(entry.stored_at()),
            used: rfc_3339(entry.used_at()),
            retired: entry.is_retired(),
        }
    }
}

fn rfc_3339(time: std::time::SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

pub(super) async fn list(running: &Arc<Running>, selection: &Selection) -> Result<Vec<Listed>, CommandError> {
    let mut chosen: Option<HashSet<Key>> = None;
    if !selection.is_empty() {
        chosen = Some(selection.filter(&running.cache).await?.into_iter().collect());
    }
    let rows = move |running: &Running| {
        let store = running.cache.store();
        let mut roots = store.roots();
        roots.retain(|root| chosen.as_ref().is_none_or(|chosen| chosen.contains(&root.entry.name)));
        let extensions = Extensions::default().renewed(store, &roots);
        Ok(roots.iter().map(|root| Listed::new(root, &extensions)).collect())
    };
    running.blocking(rows).await
}
