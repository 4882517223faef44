//! What the store lacks of a seed. It changes nothing, not even the order of use.

use std::collections::HashMap;
use std::sync::Arc;

use super::seeder::Seeder;
use crate::cache::{CacheError, blocking};
use crate::model::manifest::Manifest;
use crate::model::survey::Role;
use crate::model::{Key, Platforms, Reference};
use crate::store::Store;

/// What a name is judged by where no `--platform` was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Judged {
    /// Every platform, as a seed would fetch.
    ForAll,
    /// The platforms that it was seeded or imported for.
    AsBrought,
}

pub(super) struct Lack {
    pub(super) name: Key,
    /// As its manifest states it.
    pub(super) size: Option<u64>,
    /// Whether a node pulls it. Otherwise it is a part of a signature or an attestation.
    pub(super) is_needed: bool,
}

impl Seeder {
    /// A tag or a file that has another digest than the one asked for is lacking too.
    pub(super) async fn lacks(&self, reference: &Reference, judged: Judged) -> Result<Vec<Lack>, CacheError> {
        let store = Arc::clone(self.cache.store());
        let reference = reference.clone();
        let platforms = self.platforms.clone();
        blocking(move || lacks(&store, &reference, platforms, judged)).await
    }
}

fn lacks(store: &Store, reference: &Reference, mut platforms: Platforms, judged: Judged) -> Vec<Lack> {
    let key = &reference.key;
    let whole_name = |name: &Key| Lack { name: name.clone(), size: None, is_needed: true };
    let survey = store.survey(key);
    if platforms == Platforms::All && judged == Judged::AsBrought {
        platforms = survey.as_brought();
    }
    if !survey.offers(&platforms) || survey.fault(&platforms).is_some() {
        return vec![whole_name(key)];
    }
    let mut sizes = HashMap::new();
    let mut lacks = Vec::new();
    for part in survey.parts_for(&platforms) {
        if part.is_missing() || part.content.is_some_and(|content| !store.has_file(content)) {
            let stated = part.listed_by.as_ref().map(|by| sizes.entry(by).or_insert_with(|| stated_sizes(store, by)));
            let size = stated.and_then(|stated| stated.get(&part.name).copied()).filter(|size| *size > 0);
            lacks.push(Lack { name: part.name.clone(), size, is_needed: part.role == Role::Needed });
        }
    }
    let root = reference.root();
    if let Some(locked) = reference.locked_digest()
        && store.get(root).is_none_or(|entry| entry.digest != locked)
        && !lacks.iter().any(|lack| lack.name == *root)
    {
        lacks.push(whole_name(root));
    }
    lacks
}

/// The sizes that a stored manifest states for its parts. Blocks.
pub(super) fn stated_sizes(store: &Store, manifest: &Key) -> HashMap<Key, u64> {
    let read = || {
        let repository = manifest.repository()?;
        let body = store.read_document(&*store.get(manifest)?)?;
        Some(Manifest::parse(&body).ok()?.parts(repository))
    };
    read().into_iter().flatten().collect()
}
