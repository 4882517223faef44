//! Other programs' files, of which only a few fields matter. Errors name a line or a field and never quote a value.

use std::collections::HashSet;

use super::tree::Node;
use crate::model::text;

/// A value, or the lack of one, and the way to it.
#[derive(Clone)]
pub(crate) struct Field {
    node: Option<Node>,
    path: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub(crate) struct FieldError {
    place: String,
    cause: String,
}

impl FieldError {
    pub(super) fn new(place: String, cause: impl Into<String>) -> Self {
        Self { place, cause: cause.into() }
    }
}

impl Field {
    pub(crate) const UNEXPANDED: &str =
        "it holds an unexpanded ${variable}; expand it first, for example with envsubst";

    pub(super) fn new(node: Option<Node>, path: String) -> Self {
        Self { node: node.filter(|node| !node.is_null()), path }
    }

    fn child(&self, key: &str, node: Option<Node>) -> Self {
        let dot = if self.path.is_empty() || self.path.ends_with(' ') { "" } else { "." };
        Self::new(node, format!("{}{dot}{}", self.path, text::one_line(key, 60)))
    }

    pub(super) fn node(&self) -> Option<&Node> {
        self.node.as_ref()
    }

    fn untagged(&self) -> Option<&Node> {
        match &self.node {
            Some(Node::Tagged(tagged)) => Some(&tagged.value),
            node => node.as_ref(),
        }
    }

    /// The same value under another name in messages.
    pub(crate) fn named(&self, path: String) -> Self {
        Self { node: self.node.clone(), path }
    }

    /// A document that has only this value, at a JSON pointer.
    pub(crate) fn placed_at(&self, pointer: &str) -> Self {
        const DEEPEST: usize = 32;
        let steps: Vec<&str> = pointer.split('/').skip(1).take(DEEPEST).collect();
        let wrap = |node, step: &&str| match step.parse::<usize>() {
            Err(_) if *step != "-" => Node::Mapping([(Node::Quoted((*step).into()), node)].into()),
            _ => Node::Sequence([node].into()),
        };
        Self::new(self.node.clone().map(|node| steps.iter().rev().fold(node, wrap)), format!("{} ", self.path))
    }

    pub(crate) fn path(&self) -> &str {
        if self.path.is_empty() { "the top level" } else { self.path.trim_end() }
    }

    pub(crate) fn exists(&self) -> bool {
        self.node.is_some()
    }

    /// Whether there is a value at these keys, which have dots between them.
    pub(crate) fn has(&self, keys: &str) -> bool {
        self.at(keys).is_ok_and(|field| field.exists())
    }

    /// Whether the value at these keys is exactly `text`.
    pub(crate) fn says(&self, keys: &str, text: &str) -> bool {
        self.at(keys).is_ok_and(|field| field.scalar() == Some(text))
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.untagged(), Some(Node::Sequence(_)))
    }

    pub(crate) fn error(&self, cause: impl Into<String>) -> FieldError {
        FieldError::new(self.path().to_owned(), cause)
    }

    fn expected(&self, what: &str) -> FieldError {
        match self.scalar() {
            Some(text) if text.contains("${") => self.error(Self::UNEXPANDED),
            _ => self.error(format!("expected {what}")),
        }
    }

    /// Follows keys with dots between them.
    pub(crate) fn at(&self, keys: &str) -> Result<Self, FieldError> {
        keys.split('.').try_fold(self.clone(), |field, key| {
            let found = field.entries()?.into_iter().find(|(name, _)| name == key);
            Ok(found.map_or_else(|| field.child(key, None), |(_, value)| value))
        })
    }

    /// A mapping's own entries, and then those that `<<` brings.
    pub(crate) fn entries(&self) -> Result<Vec<(String, Self)>, FieldError> {
        let pairs = match self.untagged() {
            None => return Ok(Vec::new()),
            Some(Node::Mapping(pairs)) => pairs,
            Some(_) => return Err(self.expected("a mapping")),
        };
        let all = pairs.iter().filter_map(|(key, value)| Some((key.text()?.to_owned(), value.clone())));
        let (merges, own): (Vec<_>, Vec<_>) = all.partition(|(key, _)| key == "<<");
        let mut entries: Vec<_> =
            own.into_iter().map(|(key, node)| (key.clone(), self.child(&key, Some(node)))).collect();
        let mut seen: HashSet<String> = entries.iter().map(|(key, _)| key.clone()).collect();
        for (_, merge) in merges {
            let merge = Self::new(Some(merge), self.path.clone());
            for source in if merge.is_list() { merge.items()? } else { vec![merge] } {
                let brought = source.named(self.path.clone()).entries()?;
                entries.extend(brought.into_iter().filter(|(key, _)| seen.insert(key.clone())));
            }
        }
        Ok(entries)
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>, FieldError> {
        let item = |(index, node): (usize, &Node)| Self::new(Some(node.clone()), format!("{}[{index}]", self.path));
        match self.untagged() {
            None => Ok(Vec::new()),
            Some(Node::Sequence(items)) => Ok(items.iter().enumerate().map(item).filter(Self::exists).collect()),
            Some(_) => Err(self.expected("a list")),
        }
    }

    /// The values of a list or a mapping.
    pub(crate) fn children(&self) -> Vec<Self> {
        let values = || self.entries().unwrap_or_default().into_iter().map(|(_, value)| value).collect();
        self.items().unwrap_or_else(|_| values())
    }

    /// A single value, exactly as it is spelled.
    pub(crate) fn scalar(&self) -> Option<&str> {
        self.untagged()?.text()
    }

    /// A name or a version, in which a `$` can only be a variable. Empty counts as absent.
    pub(crate) fn word(&self) -> Result<Option<&str>, FieldError> {
        match self.scalar() {
            Some(text) if text.contains('$') => Err(self.error(Self::UNEXPANDED)),
            None if self.exists() => Err(self.expected("a single value")),
            text => Ok(text.map(str::trim).filter(|text| !text.is_empty())),
        }
    }

    pub(crate) fn switch(&self) -> Result<Option<bool>, FieldError> {
        match self.word()?.map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "y" | "on") => Ok(Some(true)),
            Some("false" | "no" | "n" | "off") => Ok(Some(false)),
            Some(_) => Err(self.expected("true or false")),
        }
    }

    /// Both mistakes would otherwise hide a field without a word.
    pub(super) fn check_keys(&self) -> Result<(), FieldError> {
        if let Some(Node::Mapping(pairs)) = self.untagged() {
            let mut seen = HashSet::new();
            for key in pairs.iter().filter_map(|(key, _)| key.text()).filter(|key| *key != "<<") {
                if key.contains(['\u{a0}', '\u{200b}']) {
                    return Err(self.error("a key has a no-break or zero-width space; use plain spaces"));
                }
                if !seen.insert(key) {
                    return Err(self
                        .child(key, None)
                        .error("the key is given twice; merge the two, or put --- between"));
                }
            }
        }
        self.children().iter().try_for_each(Self::check_keys)
    }
}
