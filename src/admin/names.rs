//! `list`, `pin`, `unpin`, `remove` and `verify`.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{Output, require_stored};
use crate::cache::ingest::Sender;
use crate::cache::{Cache, CacheError};
use crate::command::{CommandError, Reporter, refuse};
use crate::model::{Digest, Key, Kind};
use crate::store::{HOW_TO_RECOVER, PinOwner, Removal, Root};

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
    /// Whether all its parts are stored.
    pub(crate) complete: bool,
    pub(crate) extensions: Option<Vec<String>>,
}

impl Listed {
    pub(crate) fn new(Root { entry, total_size, pinned, complete }: &Root, extensions: &super::Extensions) -> Self {
        Self {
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

pub(super) fn remove(cache: &Cache, keys: &[Key], dry_run: bool, reporter: &Reporter) -> Result<Output, CommandError> {
    let absent = require_stored(cache, keys);
    for Removal { name: key, freed } in cache.store.remove(keys, &std::collections::HashSet::new(), dry_run)? {
        if freed.is_none() {
            reporter.warn(format_args!("{key} stays, since another stored image needs it; remove that image"));
            continue;
        }
        reporter.result(format_args!("{} {key}", if dry_run { "would remove" } else { "removed" }));
        if !dry_run && is_in_a_script(cache, &key) {
            reporter.warn(format_args!("a stored PXE script names {key}, and cannot boot offline without it"));
        }
    }
    absent.map(|()| Output::Nothing)
}

/// Changes those that are stored, and then fails if any is not.
pub(super) fn set_pins(cache: &Cache, keys: &[Key], pinned: bool, reporter: &Reporter) -> Result<Output, CommandError> {
    for key in cache.store.set_pins(keys, pinned.then_some(PinOwner::Operator))? {
        if !pinned && is_in_a_script(cache, key) {
            reporter.warn(format_args!("a stored PXE script names {key}, and any pin on that still covers it"));
        }
        reporter.result(format_args!("{} {key}", if pinned { "pinned" } else { "unpinned" }));
    }
    require_stored(cache, keys).map(|()| Output::Nothing)
}

fn is_in_a_script(cache: &Cache, key: &Key) -> bool {
    key.kind() == Kind::Asset && cache.store.has_parent(key)
}

pub(super) fn verify(cache: &Cache, deep: bool, reporter: &Reporter) -> Result<Output, CommandError> {
    let (mut blobs, mut bytes, mut damaged, mut unchecked) = (0, 0, 0, 0);
    for (name, fault) in
        cache.store.take_lost_at_start().into_iter().filter(|(name, _)| cache.store.get(name).is_none())
    {
        reporter.result(format_args!("damaged {name}: its stored file is {fault}"));
        damaged += 1;
    }
    let lost_names = cache.store.lost_names();
    for path in lost_names.iter().flatten() {
        reporter.result(format_args!("nameless {}", path.display()));
    }
    for entries in cache.verifier.entries_by_blob().values().take_while(|_| !reporter.has_left()) {
        let Some(entry) = entries.iter().max_by_key(|entry| entry.name.is_disk()) else { continue };
        match cache.verifier.verify(entry, deep, |_| {}) {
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
        _ if lost_names.is_some() => refuse(format_args!("names are lost; {HOW_TO_RECOVER}")),
        (0, 0) => Ok(Output::Nothing),
        (0, _) => refuse(format_args!("{unchecked} could not be checked")),
        _ => refuse(format_args!("{damaged} damaged, and set aside; seed or import them again")),
    }
}
