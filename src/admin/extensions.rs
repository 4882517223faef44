//! The extensions of the stored schematics, by which people tell one schematic from another.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::yaml::{self, Field};
use crate::model::{Key, text, to_usize};
use crate::store::{Root, Store};

/// Any client can post a schematic, and these stay in memory.
const LARGEST_READ: u64 = 64 << 10;
const MOST_BYTES: usize = 2 << 10;

/// By schematic ID.
#[derive(Clone, Default)]
pub(crate) struct Extensions(HashMap<Box<str>, Option<Arc<[String]>>>);

impl Extensions {
    /// Reads the schematics of `roots` that `self` lacks. Blocks.
    pub(crate) fn renewed(&self, store: &Store, roots: &[Root]) -> Self {
        let mut found = HashMap::new();
        for id in roots.iter().filter_map(|root| root.entry.name.guarded_schematic_ids().next()) {
            if !found.contains_key(id) {
                found.insert(id.into(), self.0.get(id).cloned().flatten().or_else(|| read(store, id)));
            }
        }
        Self(found)
    }

    /// `None` unless the body of its schematic is stored.
    pub(crate) fn of(&self, key: &Key) -> Option<&[String]> {
        self.0.get(key.guarded_schematic_ids().next()?)?.as_deref()
    }
}

fn read(store: &Store, id: &str) -> Option<Arc<[String]>> {
    let entry = store.get(&Key::schematic(id).ok()?).filter(|entry| entry.size <= LARGEST_READ)?;
    let body = store.open_blob(&entry).ok()?.read(0, to_usize(entry.size)).ok()?;
    let text = text::decode(&body).ok()?;
    let schematic = yaml::documents(&text).next()?.ok()?;
    let listed = schematic.at("customization.systemExtensions.officialExtensions").ok()?.items().ok()?;
    let names: Vec<String> = listed.iter().filter_map(Field::scalar).map(str::to_owned).collect();
    (names.iter().map(|name| name.len() + 1).sum::<usize>() <= MOST_BYTES).then(|| names.into())
}
