//! `pin`, `unpin`, `remove` and `verify`. All of them block.

use bytesize::ByteSize;

use super::running::Running;
use crate::cache::ingest::Sender;
use crate::cache::{Cache, CacheError};
use crate::command::{CommandError, refuse};
use crate::model::{Key, Kind};
use crate::store::{Fate, HOW_TO_RECOVER, PinOwner, Removal};

pub(super) fn remove(running: &Running, keys: &[Key], dry_run: bool) -> Result<(), CommandError> {
    let Running { cache, reporter, .. } = running;
    let all_stored = running.require_stored(keys);
    for Removal { name, fate } in cache.store().remove(keys, dry_run)? {
        if fate == Fate::Listed {
            reporter.warn(format_args!("{name} stays, since another stored image needs it; remove that image"));
            continue;
        }
        reporter.result(format_args!("{} {name}", if dry_run { "would remove" } else { "removed" }));
        if !dry_run && is_in_a_script(cache, &name) {
            reporter.warn(format_args!("a stored PXE script names {name}, and cannot boot offline without it"));
        }
    }
    all_stored
}

/// Pins those that are stored, and then fails if any is not.
pub(super) fn pin(running: &Running, keys: &[Key]) -> Result<(), CommandError> {
    let Running { cache, reporter, .. } = running;
    for key in cache.store().set_pins(keys, Some(PinOwner::Operator))? {
        let survey = cache.store().survey(key);
        if !survey.is_complete() {
            reporter.warn(format_args!("{key} {}; `seed` fetches them", survey.shortfall(&survey.as_brought())));
        }
        reporter.result(format_args!("pinned {key}"));
    }
    running.require_stored(keys)
}

pub(super) fn unpin(running: &Running, keys: &[Key]) -> Result<(), CommandError> {
    let Running { cache, reporter, .. } = running;
    for key in cache.store().set_pins(keys, None)? {
        if is_in_a_script(cache, key) {
            reporter.warn(format_args!("a stored PXE script names {key}, and any pin on that still covers it"));
        }
        reporter.result(format_args!("unpinned {key}"));
    }
    running.require_stored(keys)
}

fn is_in_a_script(cache: &Cache, key: &Key) -> bool {
    key.kind() == Kind::Asset && cache.store().has_parent(key)
}

/// Counts of blobs.
#[derive(Default)]
struct Tally {
    sound: u64,
    sound_bytes: u64,
    damaged: u64,
    unchecked: u64,
}

pub(super) fn verify(Running { cache, reporter, .. }: &Running, deep: bool) -> Result<(), CommandError> {
    let store = cache.store();
    let mut tally = Tally::default();
    for (name, fault) in store.take_lost_at_start().into_iter().filter(|(name, _)| store.get(name).is_none()) {
        reporter.result(format_args!("damaged {name}: its stored file is {fault}"));
        tally.damaged += 1;
    }
    let lost_names = store.lost_names();
    for path in lost_names.iter().flatten() {
        reporter.result(format_args!("nameless {}", path.display()));
    }
    for entries in cache.verifier().entries_by_blob().values().take_while(|_| !reporter.has_left()) {
        let Some(entry) = entries.iter().max_by_key(|entry| entry.name.is_disk()) else { continue };
        match cache.verifier().verify(entry, deep, |_| {}) {
            Ok(()) => {
                tally.sound += 1;
                tally.sound_bytes += entry.size;
            }
            Err(CacheError::Damaged(cause)) => {
                for entry in entries {
                    reporter.result(format_args!("damaged {}: {cause}", entry.name));
                }
                tally.damaged += 1;
            }
            Err(cause) => {
                reporter.result(format_args!("unchecked {}: {cause}", entry.name));
                tally.unchecked += 1;
            }
        }
    }
    reporter.result(format_args!("sound: {} blobs, {}", tally.sound, ByteSize(tally.sound_bytes)));
    if lost_names.is_some() {
        refuse(format_args!("names are lost; {HOW_TO_RECOVER}"))
    } else if tally.damaged > 0 {
        refuse(format_args!("{} damaged, and set aside; seed or import them again", tally.damaged))
    } else if tally.unchecked > 0 {
        refuse(format_args!("{} could not be checked", tally.unchecked))
    } else {
        Ok(())
    }
}
