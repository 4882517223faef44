//! What was asked for while the cache was offline.
//!
//! The file has a line for each miss: `NAME`, `PART IMAGE`, or `# ID JSON-STRING` for one that has no name.

use indexmap::IndexMap;

use super::Layout;
use crate::model::{Digest, Key};

/// Clients choose the names, so the lists must not grow with them.
const MOST_NAMES: usize = 1_000;
const MOST_DESCRIPTIONS: usize = 100;
const LONGEST_DESCRIPTION: usize = 4_096;

#[derive(Clone)]
pub(super) struct Missed {
    /// Oldest first, each with the image that it is a part of, if one is known.
    pub(super) names: IndexMap<Key, Option<Key>>,
    pub(super) descriptions: IndexMap<Digest, String>,
    /// Whether a part has been noted whose image has yet to be looked for.
    has_new_parts: bool,
    is_unsaved: bool,
}

fn is_part(name: &Key) -> bool {
    name.digest().is_some()
}

impl Missed {
    pub(super) fn load(layout: &Layout) -> Self {
        let saved = std::fs::read_to_string(layout.missed()).unwrap_or_default();
        let named = |line: &str| match line.split_once(' ') {
            Some((part, image)) => Some((part.parse().ok()?, image.parse().ok())),
            None => Some((line.parse().ok()?, None)),
        };
        let described = |line: &str| {
            let (id, description) = line.strip_prefix("# ")?.split_once(' ')?;
            Some((id.parse().ok()?, serde_json::from_str(description).ok()?))
        };
        Self {
            names: saved.lines().filter_map(named).take(MOST_NAMES).collect(),
            descriptions: saved.lines().filter_map(described).take(MOST_DESCRIPTIONS).collect(),
            has_new_parts: true,
            is_unsaved: false,
        }
    }

    pub(super) fn note(&mut self, name: &Key) {
        // What is asked for again moves to the back, so a flood of other names does not push it out as soon.
        let earlier = self.names.shift_remove(name);
        self.is_unsaved |= earlier.is_none();
        self.has_new_parts |= is_part(name);
        self.names.insert(name.clone(), earlier.flatten());
        if self.names.len() > MOST_NAMES {
            self.names.shift_remove_index(0);
        }
    }

    /// `None` forgets it.
    pub(super) fn note_nameless(&mut self, id: Digest, description: Option<&str>) {
        let was_known = self.descriptions.shift_remove(&id).is_some();
        self.is_unsaved |= was_known != description.is_some();
        if let Some(description) = description {
            self.descriptions.insert(id, description.chars().take(LONGEST_DESCRIPTION).collect());
        }
        if self.descriptions.len() > MOST_DESCRIPTIONS {
            self.descriptions.shift_remove_index(0);
        }
    }

    /// All the missed parts of images, if any has been noted since the last call.
    pub(super) fn take_parts_to_place(&mut self) -> Vec<Key> {
        if !std::mem::take(&mut self.has_new_parts) {
            return Vec::new();
        }
        self.names.keys().filter(|name| is_part(name)).cloned().collect()
    }

    /// Does nothing if `part` was not missed.
    pub(super) fn place_part(&mut self, part: &Key, image: &Key) {
        if let Some(known) = self.names.get_mut(part)
            && known.as_ref() != Some(image)
        {
            *known = Some(image.clone());
            self.is_unsaved = true;
        }
    }

    /// The file's lines, if they have changed since the last call.
    pub(super) fn take_unsaved_lines(&mut self) -> Option<Vec<String>> {
        if !std::mem::take(&mut self.is_unsaved) {
            return None;
        }
        let named = self.names.iter().map(|(name, image)| match image {
            Some(image) => format!("{name} {image}"),
            None => name.to_string(),
        });
        let described =
            self.descriptions.iter().map(|(id, text)| format!("# {id} {}", serde_json::Value::from(&**text)));
        Some(named.chain(described).collect())
    }
}
