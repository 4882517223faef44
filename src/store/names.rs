//! Changes to names that bring no new bytes.

use std::collections::HashSet;

use super::{Edit, Entry, PinOwner, Record, Store, StoreError};
use crate::model::{Digest, Key, Platforms, Survey};

pub(crate) struct Removal {
    pub(crate) name: Key,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Removed {
        freed: u64,
    },
    /// It stays, because another name lists it.
    Listed,
    /// It stays, because a running command relies on it.
    Held,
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

    /// Removes the name of `entry`, unless it has been replaced since.
    pub(crate) fn forget(&self, entry: &Entry) -> Result<(), StoreError> {
        let mut edit = self.edit();
        if edit.get(&entry.name).is_some_and(|now| (now.digest, now.version) == (entry.digest, entry.version)) {
            edit.remove(&entry.name);
        }
        edit.commit()
    }

    /// Returns those of `keys` that are stored. An image counts as brought for the platforms that it has now.
    pub(crate) fn set_pins<'k>(&self, keys: &'k [Key], owner: Option<PinOwner>) -> Result<Vec<&'k Key>, StoreError> {
        let mut edit = self.edit();
        let stored: Vec<&Key> = keys.iter().filter(|key| edit.get(key).is_some()).collect();
        for key in &stored {
            if let Some(owner) = owner {
                let survey = edit.survey(key);
                edit.pin(key, &survey, &survey.as_brought(), owner);
            } else {
                edit.update(key, |record| record.set_pin(None));
            }
        }
        edit.commit()?;
        Ok(stored)
    }

    /// Pins `name` if `target` is whole for `platforms` at this moment, and returns the survey that decided it.
    ///
    /// Where the two differ, `name` is a tag, and moves to the manifest `target`.
    pub(crate) fn pin_if_whole(
        &self,
        name: &Key,
        target: &Key,
        platforms: &Platforms,
        owner: PinOwner,
    ) -> Result<Survey, StoreError> {
        let mut edit = self.edit();
        let survey = edit.survey(target);
        let Some(target) = edit.get(target).filter(|_| survey.is_whole_for(platforms)) else { return Ok(survey) };
        if let Some(index) = survey.index().filter(|_| !target.is_covered_by_pin()) {
            // What an earlier seed meant to bring, and did not, is no longer wanted.
            edit.update(index, |record| record.platforms.clear());
        }
        let earlier = edit.get(name);
        if earlier.as_ref().is_none_or(|earlier| earlier.digest != target.digest) {
            let mut tag = Record::new(name.clone(), target.digest, target.size);
            tag.media_type.clone_from(&target.media_type);
            tag.children = vec![target.name.clone()];
            tag.set_pin(earlier.filter(|earlier| earlier.pinned).map(|earlier| earlier.pin_owner));
            edit.put(tag);
        }
        edit.pin(name, &survey, platforms, owner);
        edit.commit()?;
        Ok(survey)
    }

    /// Retires those of the seed list's pins among `names` that are not wanted, and takes back those that are.
    pub(crate) fn retire_unwanted(&self, names: &[Key], is_wanted: impl Fn(&Key) -> bool) -> Result<(), StoreError> {
        let mut edit = self.edit();
        for name in names {
            if edit.get(name).is_some_and(|entry| entry.pinned && entry.pin_owner != PinOwner::Operator) {
                let owner = if is_wanted(name) { PinOwner::SeedList } else { PinOwner::Retired };
                edit.update(name, |record| record.set_pin(Some(owner)));
            }
        }
        edit.commit()
    }

    /// Removes names, pinned or not. A name with a digest in it that another still lists loses only its pin.
    pub(crate) fn remove(&self, keys: &[Key], dry_run: bool) -> Result<Vec<Removal>, StoreError> {
        let mut edit = self.edit();
        let removals = edit.remove_all(keys.iter().collect(), &HashSet::new());
        if !dry_run {
            edit.commit()?;
        }
        Ok(removals)
    }

    /// Removes `unwanted` names as [`Self::remove`] does, but none that a running command holds.
    ///
    /// What is `wanted` stays with all under it, and gets a pin of its own if it loses the one that covered it.
    pub(crate) fn prune(
        &self,
        unwanted: &[Key],
        wanted: &HashSet<Key>,
        dry_run: bool,
    ) -> Result<Vec<Removal>, StoreError> {
        let mut edit = self.edit();
        let is_covered = |edit: &Edit<'_>, key| edit.get(key).map(|entry| entry.is_covered_by_pin());
        let covered: Vec<&Key> = wanted.iter().filter(|key| is_covered(&edit, key) == Some(true)).collect();
        let (held, free): (Vec<&Key>, Vec<&Key>) = unwanted.iter().partition(|key| edit.graph.is_held(key));
        let mut removals = edit.remove_all(free, wanted);
        removals.extend(held.into_iter().map(|key| Removal { name: key.clone(), fate: Fate::Held }));
        for key in covered {
            if is_covered(&edit, key) == Some(false) {
                edit.update(key, |record| record.set_pin(Some(PinOwner::Operator)));
            }
        }
        if !dry_run {
            edit.commit()?;
        }
        Ok(removals)
    }

    /// The manifests and layers whose name is `digest`, in any repository.
    pub(crate) fn addressed_names(&self, digest: Digest) -> Vec<Key> {
        self.graph.lock().addressed_names(digest).to_vec()
    }

    pub(crate) fn has_parent(&self, key: &Key) -> bool {
        self.graph.lock().has_parent(key)
    }
}

impl Edit<'_> {
    fn remove_all(&mut self, mut keys: Vec<&Key>, spared: &HashSet<Key>) -> Vec<Removal> {
        keys.retain(|key| self.update(key, |record| record.set_pin(None)));
        // Parents sort first.
        keys.sort_by_key(|key| key.kind());
        let mut removals = Vec::new();
        for key in keys {
            let before = self.graph.bytes();
            if key.digest().is_none() || !self.graph.has_parent(key) {
                self.remove_sparing(key, |child| spared.contains(child));
            }
            removals.push(Removal { name: key.clone(), fate: Fate::Removed { freed: before - self.graph.bytes() } });
        }
        // A later removal may have taken a name that was still listed at its own turn.
        for removal in &mut removals {
            if self.get(&removal.name).is_some() {
                removal.fate = Fate::Listed;
            }
        }
        removals
    }
}
