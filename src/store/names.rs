//! Changes to names that bring no new bytes.

use super::{Entry, Record, Store, StoreError};
use crate::model::Key;

impl Store {
    /// Changes the record of `entry`, unless the name has been removed or given other bytes since.
    pub(crate) fn update(&self, entry: &Entry, change: impl FnOnce(&mut Record)) -> Result<(), StoreError> {
        let mut edit = self.edit();
        if edit.get(&entry.name).is_some_and(|now| now.digest == entry.digest) {
            edit.update(&entry.name, change);
        }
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
    pub(crate) fn set_pins<'k>(&self, keys: &'k [Key], pinned: bool) -> Result<Vec<&'k Key>, StoreError> {
        let mut edit = self.edit();
        let stored = keys.iter().filter(|key| edit.update(key, |record| record.pinned = pinned)).collect();
        edit.commit().map(|()| stored)
    }

    /// Pins `alias` as another name for the bytes of `target`, which it lists. Returns whether `target` is stored.
    pub(crate) fn pin_alias(&self, alias: &Key, target: &Key) -> Result<bool, StoreError> {
        let mut edit = self.edit();
        let Some(target) = edit.get(target) else { return Ok(false) };
        if edit.get(alias).is_none_or(|entry| entry.digest != target.digest) {
            let mut record = Record::new(alias.clone(), target.digest, target.size);
            (record.media_type, record.children) = (target.media_type.clone(), vec![target.name.clone()]);
            edit.put(record);
        }
        edit.update(alias, |record| record.pinned = true);
        edit.commit().map(|()| true)
    }

    /// Removes names, pinned or not. A name with a digest in it that another still lists loses only its pin.
    pub(crate) fn remove(&self, keys: &[Key]) -> Result<(), StoreError> {
        let mut edit = self.edit();
        let mut keys: Vec<&Key> = keys.iter().filter(|key| edit.update(key, |record| record.pinned = false)).collect();
        // Parents sort first.
        keys.sort_by_key(|key| key.kind());
        for key in keys {
            if key.digest().is_none() || !edit.graph.has_parent(key) {
                edit.remove(key);
            }
        }
        edit.commit()
    }

    pub(crate) fn has_parent(&self, key: &Key) -> bool {
        self.graph.lock().has_parent(key)
    }
}
