//! Taking only some of a bundle's things.

use std::collections::{HashMap, HashSet};

use super::catalog::Object;
use crate::cache::ingest::Records;
use crate::command::CommandError;
use crate::model::{Digest, Key, Kind, Platforms};

pub(crate) trait Chooser {
    /// Returns the things to take. While [`Offer::records`] is `None`, it returns all that it might take.
    fn choose(&self, offer: &Offer<'_>) -> Result<Vec<Key>, CommandError>;
}

pub(crate) struct Offer<'a> {
    /// Every name in the bundle.
    pub(crate) digests: HashMap<&'a Key, Digest>,
    /// What the names' bytes say, once they have come.
    pub(crate) records: Option<&'a Records>,
}

fn offer<'a>(objects: &'a [Object], records: Option<&'a Records>) -> Offer<'a> {
    Offer { digests: objects.iter().map(|object| (&object.name, object.digest)).collect(), records }
}

/// The names that may turn out to be needed. Which layers an image has is not known until its manifests have come.
pub(super) fn candidates(chooser: &dyn Chooser, objects: &[Object]) -> Result<HashSet<Key>, CommandError> {
    let chosen: HashSet<Key> = chooser.choose(&offer(objects, None))?.into_iter().collect();
    let repositories: HashSet<_> = chosen.iter().filter_map(Key::repository).collect();
    let scripts = chosen.iter().filter(|name| name.kind() == Kind::Pxe);
    let booted_releases: HashSet<_> = scripts.filter_map(Key::talos_version).collect();
    let may_be_needed = |name: &&Key| match name.repository() {
        Some(repository) => repositories.contains(repository),
        None => chosen.contains(name) || name.talos_version().is_some_and(|own| booted_releases.contains(own)),
    };
    Ok(objects.iter().map(|object| &object.name).filter(may_be_needed).cloned().collect())
}

/// The chosen things, and every name that they list, whether `records` has it or not.
pub(super) fn needed(
    chooser: &dyn Chooser,
    objects: &[Object],
    records: &Records,
) -> Result<HashSet<Key>, CommandError> {
    let mut needed = HashSet::new();
    for thing in chooser.choose(&offer(objects, Some(records)))? {
        for part in records.survey(&thing).parts_for(&Platforms::All) {
            needed.insert(part.name.clone());
            needed.extend(records.get(&part.name).into_iter().flat_map(|record| record.children.clone()));
        }
    }
    Ok(needed)
}
