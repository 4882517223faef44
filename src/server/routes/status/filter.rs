//! `?q=`: keeps the rows that contain every word, or whose name is the given REF.

use super::rows::Name;
use crate::admin::Extensions;
use crate::model::{FACTORY_HOST, Key, parse_reference};
use crate::server::context::RequestContext;
use crate::store::Root;

/// Room for any pasted URL.
const LONGEST: usize = 600;
/// Each word is a pass over every name.
const MOST_WORDS: usize = 8;

pub(super) struct Filter {
    pub(super) given: String,
    words: Vec<String>,
    named: Option<Key>,
}

impl Filter {
    pub(super) fn of(request: &RequestContext) -> Self {
        let given: String = request.query("q").unwrap_or_default().trim().chars().take(LONGEST).collect();
        let words = given
            .split_whitespace()
            .map(|word| word.trim_end_matches(','))
            .take(MOST_WORDS)
            .map(str::to_ascii_lowercase)
            .collect();
        Self { words, named: parse_reference(&given).ok().map(|reference| reference.root().clone()), given }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub(super) fn matches(&self, key: &Key) -> bool {
        self.matches_with(key, "")
    }

    pub(super) fn matches_object(&self, root: &Root, extensions: &Extensions) -> bool {
        self.is_empty() || {
            let marks = [(root.pinned, "pinned"), (!root.complete, "incomplete")]
                .map(|(has, mark)| if has { mark } else { "" });
            let extensions = extensions.of(&root.entry.name).unwrap_or_default();
            self.matches_with(&root.entry.name, &format!("{} {}", marks.join(" "), extensions.join(" ")))
        }
    }

    fn matches_with(&self, key: &Key, more: &str) -> bool {
        if self.is_empty()
            || self.named.as_ref().is_some_and(|named| named == key || named.disk_source().as_ref() == Some(key))
        {
            return true;
        }
        let Name { path, title, detail } = Name::of_key(key);
        let image = key.image_reference().unwrap_or_default();
        // The page's button copies an image's name under the cache's own host.
        let copied = self.given.split_once('/').map(|(_, rest)| rest);
        copied.is_some_and(|copied| {
            copied == image || image.strip_prefix(FACTORY_HOST).and_then(|rest| rest.get(1..)) == Some(copied)
        }) || self.is_in(&format!("{path} {title} {detail} {image} {more}"))
    }

    pub(super) fn matches_request(&self, path: &str, client: &str, more: &str) -> bool {
        self.is_empty() || self.named.as_ref().is_some_and(|key| path.ends_with(&key.to_string())) || {
            let Name { title, detail, .. } = Name::of_path(path);
            self.is_in(&format!("{path} {title} {detail} {client} {more}"))
        }
    }

    fn is_in(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        self.words.iter().all(|word| {
            // v1.13.1 is not v1.13.10, and neither is one address the start of another.
            let is_number = word.rsplit_once('.').is_some_and(|(_, last)| last.parse::<u32>().is_ok());
            let mut following = text.match_indices(word).map(|(at, _)| text.as_bytes().get(at + word.len()));
            following.any(|next| !(is_number && next.is_some_and(u8::is_ascii_digit)))
        })
    }
}
