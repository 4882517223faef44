//! Changes to names that bring no new bytes.

use std::collections::HashSet;

use super::{Entry, PinOwner, Record, Store, StoreError};
use crate::model::{Key, Platform};

pub(crate) struct Removal {
    pub(crate) name: Key,
    /// `None` if it stays, because another name lists it.
    pub(crate) freed: Option<u64>,
}

impl Store {
    /// Changes the record of `entry`, unless the name has been removed or given other bytes since.
    pub(crate) fn update(&self, entry: &Entry, change: impl FnOnce(&mut Record)) -> Result<(), StoreError> {
        let mut edit = self.edit();
        if edit.get(&entry.name).is_some_and(|now| now.digest == entry.digest) {
            edit.update(&entry.name, change);
        }
        edit.commit()
    }

    pub(crate) fn add_platforms(&self, index: &Key, platforms: &[Platform]) -> Result<(), StoreError> {
        let mut edit = self.edit();
        edit.add_platforms(index, &platforms.iter().cloned().collect());
        edit.commit()
    }

    /// Removes the name of `entry`, unless it has been replaced since.
    pub(crate) fn forget(&self, entry: &Entry) -> Result<(), StoreError> {
        let mut edit = self.edit();
        if edit.get(&entry.name).is_some_and(|now| (now.digest, now.version) == (entry.digest, entry.version)) {
            edit.remove(&entry.name);
        }
        edit.commit()
    }

    /// Returns those of `keys` that are stored.
    pub(crate) fn set_pins<'k>(&self, keys: &'k [Key], owner: Option<PinOwner>) -> Result<Vec<&'k Key>, StoreError> {
        let mut edit = self.edit();
        let stored = keys.iter().filter(|key| edit.update(key, |record| record.set_pin(owner))).collect();
        edit.commit().map(|()| stored)
    }

    /// Pins `alias` as another name for the bytes of `target`, which it lists. Returns whether `target` is stored.
    pub(crate) fn pin_alias(&self, alias: &Key, target: &Key, owner: PinOwner) -> Result<bool, StoreError> {
        let mut edit = self.edit();
        let Some(target) = edit.get(target) else { return Ok(false) };
        if edit.get(alias).is_none_or(|entry| entry.digest != target.digest) {
            let mut record = Record::new(alias.clone(), target.digest, target.size);
            (record.media_type, record.children) = (target.media_type.clone(), vec![target.name.clone()]);
            record.set_pin(edit.get(alias).filter(|earlier| earlier.pinned).map(|earlier| earlier.pin_owner));
            edit.put(record);
        }
        edit.update(alias, |record| record.set_pin(Some(owner)));
        edit.commit().map(|()| true)
    }

    /// Retires the seed list's pins that are not `wanted`, and takes back the retired ones that are.
    pub(crate) fn retire_all_but(&self, wanted: &HashSet<Key>) -> Result<(), StoreError> {
        let mut edit = self.edit();
        let from_list = edit.graph.entries().filter(|entry| entry.pinned && entry.pin_owner != PinOwner::Operator);
        for key in from_list.map(|entry| entry.name.clone()).collect::<Vec<_>>() {
            let owner = if wanted.contains(&key) { PinOwner::SeedList } else { PinOwner::Retired };
            edit.update(&key, |record| record.set_pin(Some(owner)));
        }
        edit.commit()
    }

    /// Removes names, pinned or not. A name with a digest in it that another still lists loses only its pin.
    ///
    /// What is `spared` stays with all under it, and gets a pin of its own if it loses the one that covered it.
    pub(crate) fn remove(
        &self,
        keys: &[Key],
        spared: &HashSet<Key>,
        dry_run: bool,
    ) -> Result<Vec<Removal>, StoreError> {
        let mut edit = self.edit();
        let covered: Vec<&Key> =
            spared.iter().filter(|key| edit.get(key).is_some_and(|entry| entry.is_covered_by_pin())).collect();
        let mut keys: Vec<&Key> = keys.iter().filter(|key| edit.update(key, |record| record.set_pin(None))).collect();
        // Parents sort first.
        keys.sort_by_key(|key| key.kind());
        let mut removals = Vec::new();
        for key in keys {
            let before = edit.graph.bytes();
            if key.digest().is_none() || !edit.graph.has_parent(key) {
                edit.remove_sparing(key, |child| spared.contains(child));
            }
            removals.push(Removal { name: key.clone(), freed: Some(before - edit.graph.bytes()) });
        }
        for removal in &mut removals {
            removal.freed.take_if(|_| edit.get(&removal.name).is_some());
        }
        for key in covered {
            if edit.get(key).is_some_and(|entry| !entry.is_covered_by_pin()) {
                edit.update(key, |record| record.set_pin(Some(PinOwner::Operator)));
            }
        }
        if dry_run { Ok(removals) } else { edit.commit().map(|()| removals) }
    }

    pub(crate) fn has_parent(&self, key: &Key) -> bool {
        self.graph.lock().has_parent(key)
    }
}
