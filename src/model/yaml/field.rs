//! Other programs' files, of which only a few fields matter. Errors name a line or a field and never quote a value.

use std::collections::HashSet;
use std::rc::Rc;

use super::template;
use super::tree::Node;
use crate::model::text;

/// A value, or the lack of one, and the way to it.
#[derive(Clone)]
pub(crate) struct Field {
    value: Value,
    path: String,
    /// Empty unless [`Field::in_file`] has named it.
    file: Rc<str>,
}

#[derive(Clone)]
enum Value {
    Absent,
    Written(Node),
    /// Text with a variable that has no value. That matters only if the field is used.
    Unfilled {
        text: Rc<str>,
        cause: Rc<str>,
    },
    /// These two are put together from fields that keep their own paths, as when a patch is merged.
    Entries(Rc<[(String, Field)]>),
    Items(Rc<[Field]>),
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub(crate) struct FieldError {
    /// Empty unless [`Field::in_file`] has named it.
    pub(crate) file: String,
    place: String,
    cause: String,
}

impl FieldError {
    pub(super) fn new(place: String, cause: impl Into<String>) -> Self {
        Self { file: String::new(), place, cause: cause.into() }
    }
}

impl Value {
    fn of(node: Option<Node>) -> Self {
        node.filter(|node| !node.is_null()).map_or(Self::Absent, Self::Written)
    }
}

impl Field {
    pub(crate) const UNEXPANDED: &str =
        "it holds an unexpanded ${variable}; give the file with its variables filled in";

    pub(super) fn root(node: Option<Node>) -> Self {
        Self { value: Value::of(node), path: String::new(), file: "".into() }
    }

    fn with(&self, value: Value) -> Self {
        Self { value, path: self.path.clone(), file: Rc::clone(&self.file) }
    }

    fn child(&self, key: &str, node: Option<Node>) -> Self {
        let dot = if self.path.is_empty() || self.path.ends_with(' ') { "" } else { "." };
        let path = format!("{}{dot}{}", self.path, text::one_line(key, 60));
        Self { value: Value::of(node), path, file: Rc::clone(&self.file) }
    }

    /// `None` if it is absent, or was not written as it is now.
    pub(super) fn node(&self) -> Option<&Node> {
        match &self.value {
            Value::Written(node) => Some(node),
            _ => None,
        }
    }

    fn untagged(&self) -> Option<&Node> {
        match self.node()? {
            Node::Tagged(tagged) => Some(&tagged.value),
            node => Some(node),
        }
    }

    /// The same value under another name in messages.
    pub(crate) fn named(&self, path: String) -> Self {
        Self { path, ..self.clone() }
    }

    pub(crate) fn in_file(self, file: &str) -> Self {
        Self { file: file.into(), ..self }
    }

    pub(crate) fn with_entries(&self, entries: Vec<(String, Self)>) -> Self {
        self.with(Value::Entries(entries.into()))
    }

    pub(crate) fn with_items(&self, items: Vec<Self>) -> Self {
        self.with(Value::Items(items.into()))
    }

    /// As if `text` had been written here, with the same quotes.
    pub(crate) fn with_text(&self, text: &str) -> Self {
        let scalar = if matches!(self.untagged(), Some(Node::Plain(_))) { Node::Plain } else { Node::Quoted };
        self.with(Value::of(Some(scalar(text.into()))))
    }

    /// `cause` is the error for any use of it but as free text.
    pub(crate) fn with_unfilled_text(&self, text: &str, cause: &str) -> Self {
        self.with(Value::Unfilled { text: text.into(), cause: cause.into() })
    }

    pub(crate) fn path(&self) -> &str {
        if self.path.is_empty() { "the top level" } else { self.path.trim_end() }
    }

    pub(crate) fn file(&self) -> &str {
        &self.file
    }

    /// The field and its file, for a message.
    pub(crate) fn place(&self) -> String {
        format!("{} in {}", self.path(), self.file)
    }

    pub(crate) fn exists(&self) -> bool {
        !matches!(self.value, Value::Absent)
    }

    /// Whether there is a value at these keys, which have dots between them.
    pub(crate) fn has(&self, keys: &str) -> bool {
        self.at(keys).is_ok_and(|field| field.exists())
    }

    /// Whether the value at these keys is exactly `text`.
    pub(crate) fn says(&self, keys: &str, text: &str) -> bool {
        self.text_at(keys).as_deref() == Some(text)
    }

    /// The single value at these keys, if there is one.
    pub(crate) fn text_at(&self, keys: &str) -> Option<String> {
        self.at(keys).ok()?.scalar().map(str::to_owned)
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.value, Value::Items(_)) || matches!(self.untagged(), Some(Node::Sequence(_)))
    }

    pub(crate) fn is_mapping(&self) -> bool {
        match self.untagged() {
            Some(node @ Node::Mapping(_)) => !template::is_placeholder(node),
            _ => matches!(self.value, Value::Entries(_)),
        }
    }

    pub(crate) fn error(&self, cause: impl Into<String>) -> FieldError {
        FieldError { file: self.file.to_string(), place: self.path().to_owned(), cause: cause.into() }
    }

    /// Fails if the value is yet to be filled in: by a template, or by a variable that is known to have no value.
    pub(crate) fn check_filled(&self) -> Result<(), FieldError> {
        if let Value::Unfilled { cause, .. } = &self.value {
            return Err(self.error(&**cause));
        }
        if self.untagged().is_some_and(template::is_placeholder) || self.scalar().is_some_and(template::has_marker) {
            return Err(self.error(template::UNRENDERED));
        }
        Ok(())
    }

    fn expected(&self, what: &str) -> FieldError {
        if let Err(unfilled) = self.check_filled() {
            return unfilled;
        }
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
        let pairs = match (&self.value, self.untagged()) {
            (Value::Absent, _) => return Ok(Vec::new()),
            (Value::Entries(entries), _) => return Ok(entries.to_vec()),
            (_, Some(Node::Mapping(pairs))) if self.is_mapping() => pairs,
            _ => return Err(self.expected("a mapping")),
        };
        let all = pairs.iter().filter_map(|(key, value)| Some((key.text()?.to_owned(), value.clone())));
        let (merges, own): (Vec<_>, Vec<_>) = all.partition(|(key, _)| key == "<<");
        let mut entries: Vec<_> =
            own.into_iter().map(|(key, node)| (key.clone(), self.child(&key, Some(node)))).collect();
        let mut seen: HashSet<String> = entries.iter().map(|(key, _)| key.clone()).collect();
        for (_, merge) in merges {
            let merge = self.with(Value::of(Some(merge)));
            for source in if merge.is_list() { merge.items()? } else { vec![merge] } {
                let brought = source.named(self.path.clone()).entries()?;
                entries.extend(brought.into_iter().filter(|(key, _)| seen.insert(key.clone())));
            }
        }
        Ok(entries)
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>, FieldError> {
        let item = |(index, node): (usize, &Node)| Self {
            value: Value::of(Some(node.clone())),
            path: format!("{}[{index}]", self.path),
            file: Rc::clone(&self.file),
        };
        match (&self.value, self.untagged()) {
            (Value::Absent, _) => Ok(Vec::new()),
            (Value::Items(items), _) => Ok(items.iter().filter(|item| item.exists()).cloned().collect()),
            (_, Some(Node::Sequence(items))) => Ok(items.iter().enumerate().map(item).filter(Self::exists).collect()),
            _ => Err(self.expected("a list")),
        }
    }

    /// The values of a list or a mapping.
    pub(crate) fn children(&self) -> Vec<Self> {
        if self.is_mapping() {
            return self.entries().unwrap_or_default().into_iter().map(|(_, value)| value).collect();
        }
        if self.is_list() { self.items().unwrap_or_default() } else { Vec::new() }
    }

    /// This field and all that it holds, at any depth, in the order that they are written.
    pub(crate) fn descendants(&self) -> impl Iterator<Item = Self> + use<> {
        let mut pending = vec![self.clone()];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.children().into_iter().rev());
            Some(next)
        })
    }

    /// A single value, exactly as it is spelled.
    pub(crate) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Unfilled { text, .. } => Some(text),
            _ => self.untagged()?.text(),
        }
    }

    /// A name or a version, in which a `$` can only be a variable. Empty counts as absent.
    pub(crate) fn word(&self) -> Result<Option<&str>, FieldError> {
        self.check_filled()?;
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
    pub(crate) fn check_keys(&self) -> Result<(), FieldError> {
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
