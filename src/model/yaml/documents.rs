//! A file of several YAML documents.

use super::field::{Field, FieldError};
use super::template;
use super::tree::{TreeError, first_document};

const PASTED_SPACE: &str = ":\u{a0}";

/// The text of one document.
struct Source<'a> {
    first_line: usize,
    text: &'a str,
}

/// Each document that is not empty. One that cannot be read does not hide the rest.
pub(crate) fn documents(text: &str) -> impl Iterator<Item = Result<Field, FieldError>> {
    unchecked_documents(text).map(|root| {
        let root = root?;
        root.check_keys()?;
        Ok(root)
    })
}

/// The same, though a key may be given twice.
pub(crate) fn unchecked_documents(text: &str) -> impl Iterator<Item = Result<Field, FieldError>> {
    split(text).into_iter().filter_map(|source| match first_document(source.text) {
        Ok(node) => {
            let root = Field::root(node);
            root.exists().then_some(Ok(root))
        }
        Err(error) => Some(Err(source.explain(&error))),
    })
}

/// Fails at a template's condition or loop that hides in a comment of `text`, since any field may depend on it. One
/// within a value of `documents` is just text.
pub(crate) fn check_for_template_control(text: &str, documents: &[Field]) -> Result<(), FieldError> {
    let is_in_a_value = |line: &str| {
        let mut fields = documents.iter().flat_map(Field::descendants);
        fields.any(|field| field.scalar().is_some_and(|value| value.contains(line)))
    };
    let mut lines = (1..).zip(text.lines().map(str::trim));
    match lines.find(|(_, line)| template::is_hidden_control(line)) {
        Some((number, line)) if !is_in_a_value(line) => {
            Err(FieldError::new(format!("line {number}"), template::UNRENDERED))
        }
        _ => Ok(()),
    }
}

/// YAML allows no value to hold a marker at the start of a line, so no parsing is needed.
fn split(text: &str) -> Vec<Source<'_>> {
    let mut sources = Vec::new();
    let mut first_line = 1;
    let mut start = 0;
    let mut end = 0;
    let mut has_begun = false;
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let is_marker = |marker| line.starts_with(marker) && line.split_whitespace().next() == Some(marker);
        if has_begun && is_marker("---") {
            sources.push(Source { first_line, text: &text[start..end] });
            start = end;
            first_line = number;
        }
        end += line.len();
        has_begun |= line.trim_start().starts_with(|first| !matches!(first, '#' | '%'));
        if is_marker("...") {
            sources.push(Source { first_line, text: &text[start..end] });
            start = end;
            first_line = number + 1;
            has_begun = false;
        }
    }
    sources.push(Source { first_line, text: &text[start..] });
    sources
}

impl Source<'_> {
    /// The parser's own words are left out, since they can repeat a part of a password.
    fn explain(&self, error: &TreeError) -> FieldError {
        let TreeError::Syntax(syntax) = error else {
            return FieldError::new(format!("the document at line {}", self.first_line), error.to_string());
        };
        // A line of a template can break the YAML many lines further on.
        let broken = syntax.marker().line().saturating_sub(1);
        let is_suspect = |line: &str| template::starts_with_marker(line) || line.contains(PASTED_SPACE);
        let index = self.text.lines().take(broken).position(is_suspect).unwrap_or(broken);
        let cause = match self.text.lines().nth(index).unwrap_or_default() {
            line if line.trim_start_matches(' ').starts_with('\t') => "it is indented with a tab; use spaces",
            line if line.contains(PASTED_SPACE) => "it has a non-breaking space, as from a web page; type a plain one",
            line if template::has_marker(line) || template::starts_with_marker(line) => template::UNRENDERED,
            line if line.contains("${") => Field::UNEXPANDED,
            _ => "it is not valid YAML; check the indent, quotes and anchors there",
        };
        FieldError::new(format!("line {}", self.first_line + index), cause)
    }
}
