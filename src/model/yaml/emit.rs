//! Writing YAML that every reader takes the same way.

use super::field::{Field, FieldError};
use super::tree::Node;

/// Quotes whatever some YAML reader could take for a number, a switch or syntax.
pub(crate) fn string(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.ends_with(|last: char| last.is_ascii_alphanumeric())
        && text.contains(['.', '/', '-'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-_:@".contains(&byte));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// A list of strings, on one line.
pub(crate) fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| string(item)).collect();
    format!("[{}]", items.join(", "))
}

/// A value as a document of its own, without anchors. Plain scalars keep their spelling, and so their type.
pub(crate) fn document(field: &Field) -> Result<String, FieldError> {
    field.check_filled()?;
    match field.node() {
        Some(Node::Tagged(_)) => return Err(field.error("a YAML tag cannot be passed on; write the plain value")),
        Some(Node::Plain(text)) if may_stay_plain(text) => return Ok(text.to_string()),
        Some(Node::Plain(text) | Node::Quoted(text)) => return Ok(string(text)),
        _ if !field.exists() => return Ok("null".to_owned()),
        _ => {}
    }
    let mut lines = Vec::new();
    let when_empty = if field.is_list() {
        for item in field.items()? {
            lines.push(format!("- {}", indented(&item)?));
        }
        "[]"
    } else {
        for (key, value) in field.entries()? {
            lines.push(format!("{}:\n  {}", string(&key), indented(&value)?));
        }
        "{}"
    };
    Ok(if lines.is_empty() { when_empty.to_owned() } else { lines.join("\n") })
}

fn indented(field: &Field) -> Result<String, FieldError> {
    Ok(document(field)?.replace('\n', "\n  "))
}

/// At the start of a line, a dash could begin a list.
fn may_stay_plain(text: &str) -> bool {
    text.parse::<f64>().is_ok() || !(text.contains('\n') || text.starts_with('-'))
}
