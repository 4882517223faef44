//! Telling a template from a finished file. Many templates are valid YAML, and would be misread without a word.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::tree::Node;
use crate::model::text::pattern;

pub(super) const UNRENDERED: &str = "it is an unrendered template; render the file with the tool that it is written for, \
    such as helm, minijinja-cli or ytt, and give the result";

/// How Go's, Jinja's, Terraform's and ytt's expressions begin.
const MARKERS: [&str; 4] = ["{{", "{%", "%{", "(@="];
/// It breaks a file only outside a value. Within one it may be a shell's `${#list}`.
const JINJA_COMMENT: &str = "{#";

/// A value of makejinja's or ytt's, which YAML takes for a comment.
static HIDDEN_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)#\{.*?\}#|([:-] +)#@ .*$"));
/// Their conditions and loops, likewise.
static HIDDEN_CONTROL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(#%.*%#|#@ *(if|for)[ /].*|# *\{[{%]-? *(if|for|range|with) .*)$"));

pub(super) fn has_marker(text: &str) -> bool {
    MARKERS.iter().any(|marker| text.contains(marker))
}

pub(super) fn starts_with_marker(line: &str) -> bool {
    MARKERS.iter().chain([&JINJA_COMMENT]).any(|marker| line.trim_start().starts_with(marker))
}

/// To YAML, `{{ name }}` is a mapping whose key is a mapping.
pub(super) fn is_placeholder(node: &Node) -> bool {
    matches!(node, Node::Mapping(pairs) if pairs.iter().any(|(key, _)| matches!(key, Node::Mapping(_))))
}

/// Respells each value that hides in a comment, so that its field is seen to be a template.
pub(crate) fn reveal_values(text: &str) -> Cow<'_, str> {
    if !text.contains("#{") && !text.contains("#@ ") {
        return Cow::Borrowed(text);
    }
    HIDDEN_VALUE.replace_all(text, "${1}_{{}}_")
}

pub(super) fn is_hidden_control(line: &str) -> bool {
    line.starts_with('#') && HIDDEN_CONTROL.is_match(line)
}
