//! `list`, `pin`, `unpin`, `remove` and `verify`.

use std::sync::Arc;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{Output, off_thread, require_stored};
use crate::cache::{Cache, CacheError};
use crate::events::Reporter;
use crate::model::{Digest, Key, Kind};
use crate::seed::missing_parts;
use crate::store::{Edit, Root};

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
}

impl From<&Root> for Listed {
    fn from(Root { entry, total_size, pinned }: &Root) -> Self {
        Self {
            name: entry.name.clone(),
            image: entry.name.image_reference(),
            digest: entry.digest,
            size: entry.size,
            total_size: *total_size,
            pinned: *pinned,
            stored: format!("{:.0}", jiff::Timestamp::try_from(entry.stored_at()).unwrap_or_default()),
        }
    }
}

pub(super) async fn pin(cache: Arc<Cache>, keys: Vec<Key>, reporter: Reporter) -> Result<Output, String> {
    for key in keys.iter().filter(|key| cache.store().get(key).is_some()) {
        let missing = missing_parts(&cache, key).await.len();
        if missing > 0 {
            reporter.warn(format_args!("{key} lacks {missing} of its parts; `seed` fetches them"));
        }
    }
    off_thread(move || set_pins(&cache, &keys, true, &reporter)).await
}

/// A manifest or layer that another stored image names loses only its own pin.
pub(super) fn remove(cache: &Cache, keys: &[Key], reporter: &Reporter) -> Result<Output, String> {
    let absent = require_stored(cache, keys);
    let mut edit = cache.store().edit();
    let mut stored: Vec<&Key> = keys.iter().filter(|key| edit.get(key).is_some()).collect();
    stored.sort_by_key(|key| key.kind());
    for key in &stored {
        edit.update(key, |record| record.pinned = false);
    }
    for key in &stored {
        if !(matches!(key.kind(), Kind::Manifest | Kind::Blob) && edit.has_parent(key)) {
            edit.remove(key);
        }
    }
    let (needed, removed): (Vec<&Key>, Vec<&Key>) = stored.into_iter().partition(|key| edit.get(key).is_some());
    let wanted_by_scripts: Vec<&Key> = removed.iter().copied().filter(|key| is_in_a_script(&edit, key)).collect();
    edit.commit().map_err(|error| error.to_string())?;
    for key in removed {
        reporter.result(format_args!("removed {key}"));
    }
    for key in wanted_by_scripts {
        reporter.warn(format_args!("a stored PXE script names {key}, and cannot boot offline without it"));
    }
    for key in needed {
        reporter.warn(format_args!("{key} stays, since another stored image needs it; remove that image"));
    }
    absent.map(|()| Output::Nothing)
}

/// Changes those that are stored, and then fails if any is not.
pub(super) fn set_pins(cache: &Cache, keys: &[Key], pinned: bool, reporter: &Reporter) -> Result<Output, String> {
    let mut edit = cache.store().edit();
    let changed: Vec<&Key> = keys.iter().filter(|key| edit.update(key, |record| record.pinned = pinned)).collect();
    for key in changed.iter().filter(|key| !pinned && is_in_a_script(&edit, key)) {
        reporter.warn(format_args!("a stored PXE script names {key}, and any pin on that still covers it"));
    }
    edit.commit().map_err(|error| error.to_string())?;
    for key in changed {
        reporter.result(format_args!("{} {key}", if pinned { "pinned" } else { "unpinned" }));
    }
    require_stored(cache, keys).map(|()| Output::Nothing)
}

fn is_in_a_script(edit: &Edit<'_>, key: &Key) -> bool {
    key.kind() == Kind::Asset && edit.has_parent(key)
}

pub(super) fn verify(cache: &Cache, deep: bool, reporter: &Reporter) -> Result<Output, String> {
    let (mut blobs, mut bytes, mut damaged, mut unchecked) = (0, 0, 0, 0);
    for (name, fault) in
        cache.store().take_lost_at_start().into_iter().filter(|(name, _)| cache.store().get(name).is_none())
    {
        reporter.result(format_args!("damaged {name}: its stored file is {fault}"));
        damaged += 1;
    }
    let lost_names = cache.store().lost_names();
    for path in lost_names.iter().flatten() {
        reporter.result(format_args!("nameless {}", path.display()));
    }
    for entries in cache.entries_by_blob().values().take_while(|_| !reporter.is_abandoned()) {
        let Some(entry) = entries.iter().max_by_key(|entry| entry.name.is_disk()) else { continue };
        match cache.verify(entry, deep, |_| {}) {
            Ok(()) => (blobs, bytes) = (blobs + 1, bytes + entry.size),
            Err(CacheError::Damaged(cause)) => {
                for entry in entries {
                    reporter.result(format_args!("damaged {}: {cause}", entry.name));
                }
                damaged += 1;
            }
            Err(cause) => {
                reporter.result(format_args!("unchecked {}: {cause}", entry.name));
                unchecked += 1;
            }
        }
    }
    reporter.result(format_args!("sound: {blobs} blobs, {}", ByteSize(bytes)));
    match (damaged, unchecked) {
        _ if lost_names.is_some() => Err(format!("names are lost; {}", crate::store::HOW_TO_RECOVER)),
        (0, 0) => Ok(Output::Nothing),
        (0, _) => Err(format!("{unchecked} could not be checked")),
        _ => Err(format!("{damaged} damaged, and set aside; seed or import them again")),
    }
}
