//! What a site still lacks of all that it was asked for while offline.

use std::collections::{HashMap, HashSet};
use std::fmt;

use indexmap::IndexSet;

use super::missed::Missed;
use super::{Store, StoreError};
use crate::model::{Digest, Key, Kind, Platforms, text};

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Misses {
    /// Oldest first. An image stands for its parts.
    pub(crate) names: Vec<Key>,
    /// Descriptions of what has no name, such as an unknown schematic.
    pub(crate) nameless: Vec<String>,
}

/// A list for `seed -f`.
impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names.iter().try_for_each(|name| writeln!(f, "{name}"))?;
        // A client wrote some of this, so it must stay a comment.
        let mut lines = self.nameless.iter().flat_map(|description| description.lines());
        lines.try_for_each(|line| writeln!(f, "# {}", text::one_line(line, usize::MAX)))
    }
}

impl Store {
    /// Never blocks.
    pub(crate) fn note_miss(&self, name: &Key) {
        self.missed.lock().note(name);
    }

    /// Remembers a miss that has no name, or with `None` forgets it. `id` tells it from the others. Never blocks.
    pub(crate) fn note_nameless_miss(&self, id: Digest, description: Option<&str>) {
        self.missed.lock().note_nameless(id, description);
    }

    pub(crate) fn misses(&self) -> Misses {
        self.find_images_of_missed_parts();
        let Missed { names: noted, mut descriptions, .. } = self.missed.lock().clone();
        let mut lacked_by = HashMap::new();
        let mut names = IndexSet::new();
        for (name, image) in noted.into_iter().filter(|(name, _)| self.get(name).is_none()) {
            let Some(image) = image else {
                names.insert(name);
                continue;
            };
            // An image that has since moved to other parts has been mended.
            let lacked = lacked_by.entry(image.clone()).or_insert_with(|| self.missing_parts(&image));
            if lacked.contains(&name) || lacked.contains(&image) {
                names.insert(image);
            }
        }
        if !descriptions.is_empty() {
            for schematic in self.entries(|entry| !entry.fingerprints.is_empty()) {
                descriptions.retain(|id, _| !schematic.fingerprints.contains(id));
            }
        }
        Misses { names: names.into_iter().collect(), nameless: descriptions.into_values().collect() }
    }

    fn missing_parts(&self, image: &Key) -> HashSet<Key> {
        self.survey(image).missing_for(&Platforms::All).map(|part| part.name.clone()).collect()
    }

    /// Seeding one missed layer would bring only that, and the next trip would be for the layer after it.
    fn find_images_of_missed_parts(&self) {
        let parts = self.missed.lock().take_parts_to_place();
        if parts.is_empty() {
            return;
        }
        let repositories: HashSet<_> = parts.iter().filter_map(Key::repository).collect();
        let mut tags = self.entries(|entry| {
            let is_image = entry.name.kind() == Kind::Tag && !entry.name.is_signature();
            is_image && entry.name.repository().is_some_and(|repository| repositories.contains(repository))
        });
        // Where several tags lead to a part, the one that was asked for last wins.
        tags.sort_by_cached_key(|tag| tag.last_used());
        for tag in tags {
            for part in self.missing_parts(&tag.name) {
                self.missed.lock().place_part(&part, &tag.name);
            }
        }
    }

    pub(crate) fn save_misses(&self) -> Result<(), StoreError> {
        self.find_images_of_missed_parts();
        let Some(lines) = self.missed.lock().take_unsaved_lines() else { return Ok(()) };
        self.layout
            .replace(&self.layout.missed(), |file| lines.iter().try_for_each(|line| writeln!(file, "{line}")))?;
        Ok(())
    }
}
