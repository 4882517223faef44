//! What an export carries: the things that are whole, each with its parts for the platforms that were asked for.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::model::survey::{Lookup, Node};
use crate::model::{Key, Kind, Platform, Platforms, Survey};
use crate::store::{Entry, Hold, Store};

pub(crate) struct Choice<'a> {
    store: &'a Store,
    hold: &'a Hold,
    platforms: &'a Platforms,
    pub(super) entries: HashMap<Key, Arc<Entry>>,
    /// For each index, the platforms that the bundle is meant to have.
    pub(super) brought_for: HashMap<Key, BTreeSet<Platform>>,
}

impl Lookup for Choice<'_> {
    fn find(&self, name: &Key) -> Option<Node<'_>> {
        self.entries.get(name).map(|entry| entry.as_node())
    }
}

impl<'a> Choice<'a> {
    /// `hold` keeps all that is chosen.
    pub(crate) fn new(store: &'a Store, hold: &'a Hold, platforms: &'a Platforms) -> Self {
        Self { store, hold, platforms, entries: HashMap::new(), brought_for: HashMap::new() }
    }

    /// Takes `name` if it is whole: for some platform, or for each that was asked for. Either way, returns its survey.
    pub(crate) fn offer(&mut self, name: &Key) -> Result<Survey, Box<Survey>> {
        self.hold.add(name);
        let survey = self.store.survey(name);
        let is_whole = match self.platforms {
            Platforms::All => survey.is_usable(),
            Platforms::Only(_) => survey.is_whole_for(self.platforms),
        };
        if !is_whole {
            return Err(Box::new(survey));
        }
        for part in survey.whole_parts(self.platforms) {
            // A tag may move meanwhile, and take its hold along.
            if part.name.kind() == Kind::Manifest && part.listed_by.as_ref() == Some(name) {
                self.hold.add(&part.name);
            }
            if let Some(entry) = self.store.get(&part.name) {
                self.entries.insert(part.name.clone(), entry);
            }
        }
        if let Some(index) = survey.index() {
            // A platform that was brought and is broken stays on the list, so that the site sees what it lacks.
            let meant = survey.whole_platforms().into_iter().chain(survey.brought_for().iter().cloned());
            self.brought_for.insert(index.clone(), meant.filter(|own| self.platforms.includes(own)).collect());
        }
        Ok(survey)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
