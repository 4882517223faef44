//! Names that are not in a store: those of an ingest before its commit, or those of a bundle.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::model::survey::{Lookup, Node};
use crate::model::{Key, Kind, Survey};
use crate::store::Record;

/// In the order in which they came. Each is boxed, so that its memory is free as soon as the store has taken it.
#[derive(Default)]
pub(crate) struct Records(IndexMap<Key, Box<Record>>);

impl Lookup for Records {
    fn find(&self, name: &Key) -> Option<Node<'_>> {
        self.get(name).map(Record::as_node)
    }
}

impl Records {
    pub(crate) fn insert(&mut self, record: Record) -> &mut Record {
        self.0.entry(record.name.clone()).insert_entry(Box::new(record)).into_mut()
    }

    pub(crate) fn get(&self, name: &Key) -> Option<&Record> {
        self.0.get(name).map(|record| &**record)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Record> {
        self.0.values().map(|record| &**record)
    }

    pub(crate) fn survey(&self, name: &Key) -> Survey {
        Survey::of(name, self)
    }

    pub(crate) fn retain(&mut self, kept: &HashSet<Key>) {
        self.0.retain(|name, _| kept.contains(name));
    }

    /// The names that some record lists.
    pub(crate) fn listed(&self) -> HashSet<&Key> {
        self.iter().flat_map(|record| &record.children).collect()
    }

    /// The names that no other lists.
    pub(crate) fn roots(&self) -> Vec<Key> {
        let listed = self.listed();
        self.0.keys().filter(|name| !listed.contains(name)).cloned().collect()
    }

    /// Has each index that names no platforms count as brought for those whose manifest came with it.
    pub(crate) fn settle_platforms(&mut self) {
        let is_unsettled = |record: &&Record| {
            record.platforms.is_empty()
                && record.name.kind() == Kind::Manifest
                && record.children.iter().any(|child| child.kind() == Kind::Manifest)
        };
        let indexes: Vec<Key> = self.iter().filter(is_unsettled).map(|index| index.name.clone()).collect();
        for index in indexes {
            self.0[&index].platforms = self.survey(&index).begun_platforms();
        }
    }

    /// Signatures go last: where one points back at what it signs, the edge that the store drops must be its own.
    pub(super) fn into_storing_order(self) -> impl Iterator<Item = Record> {
        let mut records: Vec<Box<Record>> = self.0.into_values().collect();
        records.sort_by_key(|record| record.name.is_signature());
        records.into_iter().map(|record| *record)
    }
}
