//! `?q=`: keeps the rows that contain every word, or whose name is the given REF.

use crate::model::{Key, parse_reference};
use crate::server::context::RequestContext;
use crate::telemetry::TransferView;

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
        let words = given.split_whitespace().take(MOST_WORDS).map(str::to_ascii_lowercase).collect();
        Self { words, named: parse_reference(&given).ok().map(|reference| reference.root().clone()), given }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub(super) fn matches(&self, key: &Key) -> bool {
        self.is_empty() || self.named.as_ref() == Some(key) || self.is_in(&key.to_string())
    }

    pub(super) fn matches_transfer(&self, TransferView { path, client, id, .. }: &TransferView) -> bool {
        self.is_empty()
            || self.named.as_ref().is_some_and(|key| path.ends_with(&key.to_string()))
            || self.is_in(&format!("{path} {client} {id}"))
    }

    fn is_in(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        self.words.iter().all(|word| text.contains(word))
    }
}
