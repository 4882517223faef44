//! What a delta leaves out: the blobs that the site has, but for the few small ones that its approver must read.

use std::collections::{BTreeSet, HashMap};

use super::catalog::Description;
use super::choice::Choice;
use crate::approval::needed_to_verify;
use crate::model::survey::Role;
use crate::model::{Digest, Key, Kind, Platforms, Survey};
use crate::store::{Entry, Store};

#[derive(Default)]
pub(super) struct Delta {
    pub(super) omitted: BTreeSet<Digest>,
    pub(super) descriptions: HashMap<Key, Description>,
}

impl Delta {
    /// `things` are the entries of `choice` that no other lists, and `known` the blobs that the site has. Blocks.
    pub(super) fn of(store: &Store, choice: &Choice<'_>, things: &[&Entry], known: &BTreeSet<Digest>) -> Self {
        let mut delta = Self::default();
        if known.is_empty() {
            return delta;
        }
        delta.omitted = choice.entries.values().map(|entry| entry.digest).filter(|own| known.contains(own)).collect();
        for thing in things {
            for name in needed_for_approval(store, choice, thing, known) {
                if let Some(entry) = choice.entries.get(&name) {
                    delta.omitted.remove(&entry.digest);
                }
            }
        }
        for thing in things.iter().filter(|thing| thing.name.kind().is_document()) {
            if delta.omitted.contains(&thing.digest) {
                delta.descriptions.insert(thing.name.clone(), describe(store, choice, thing));
            }
        }
        delta
    }
}

/// A delta can give a new name to bytes that the site has, so every image goes with its signatures. One that brings
/// anything new also goes with its manifests, which tie that to the digest that was signed.
fn needed_for_approval(store: &Store, choice: &Choice<'_>, image: &Entry, known: &BTreeSet<Digest>) -> Vec<Key> {
    let (Kind::Tag | Kind::Manifest, Some(repository)) = (image.name.kind(), image.name.repository()) else {
        return Vec::new();
    };
    let mut needed = needed_to_verify(store, repository, image.digest);
    let survey = Survey::of(&image.name, choice);
    let own_parts = || survey.parts_for(&Platforms::All).filter(|part| part.role != Role::Attached);
    if own_parts().filter_map(|part| part.content).any(|content| !known.contains(&content.digest)) {
        needed.extend(own_parts().map(|part| part.name.clone()).filter(|name| name.kind().is_document()));
    }
    needed
}

fn describe(store: &Store, choice: &Choice<'_>, thing: &Entry) -> Description {
    let survey = Survey::of(&thing.name, choice);
    let schematic = thing.name.schematic_ids().next().filter(|_| thing.name.kind() == Kind::Schematic);
    Description {
        total_size: survey.total_size(),
        platforms: survey.whole_platforms(),
        extensions: schematic.and_then(|id| store.extensions_of(id)),
    }
}
