//! The extensions of the stored schematics, by which people tell one schematic from another.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::Key;
use crate::store::{Root, Store};

/// By schematic ID.
#[derive(Clone, Default)]
pub(crate) struct Extensions(HashMap<Box<str>, Option<Arc<[String]>>>);

impl Extensions {
    /// Reads the schematics of `roots` that `self` lacks. Blocks.
    pub(crate) fn renewed(&self, store: &Store, roots: &[Root]) -> Self {
        let mut found = HashMap::new();
        for id in roots.iter().filter_map(|root| root.entry.name.guarded_schematic_ids().next()) {
            if !found.contains_key(id) {
                found.insert(
                    id.into(),
                    self.0.get(id).cloned().flatten().or_else(|| store.extensions_of(id).map(Arc::from)),
                );
            }
        }
        Self(found)
    }

    /// `None` unless the body of its schematic is stored.
    pub(crate) fn of(&self, key: &Key) -> Option<&[String]> {
        self.0.get(key.guarded_schematic_ids().next()?)?.as_deref()
    }
}
