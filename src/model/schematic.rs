//! Tells whether two bodies are one schematic, without computing the factory's ID.
//!
//! Only spellings that the factory is known to read alike share a fingerprint. Anything else, such as a field that is
//! newer than [`SCHEMATIC`] or a value of the wrong type, counts exactly as it is written.

use super::text::{self, NotText};
use super::yaml::tree::{Node, TreeError, first_document};
use super::yaml::{self, Field, FieldError};
use super::{Digest, Hasher};

/// Any client can post a schematic, and its [`extensions`] stay in memory.
pub(crate) const LARGEST_DESCRIBED: u64 = 64 << 10;

/// The type of a field in the factory's `Schematic` struct.
enum Type {
    Text,
    Bool,
    Number,
    List(&'static Type),
    Struct(&'static [(&'static str, Type)]),
    /// An overlay's options, whose values keep whatever type YAML gives them.
    FreeForm,
    /// The Enterprise factory fills it in.
    Owner,
}

const SCHEMATIC: Type = Type::Struct(&[
    ("owner", Type::Owner),
    ("overlay", Type::Struct(&[("image", Type::Text), ("name", Type::Text), ("options", Type::FreeForm)])),
    (
        "customization",
        Type::Struct(&[
            ("embeddedMachineConfiguration", Type::Text),
            ("extraKernelArgs", Type::List(&Type::Text)),
            ("meta", Type::List(&Type::Struct(&[("key", Type::Number), ("value", Type::Text)]))),
            ("systemExtensions", Type::Struct(&[("officialExtensions", Type::List(&Type::Text))])),
            ("bootloader", Type::Text),
            ("secureboot", Type::Struct(&[("enrollKeys", Type::Text), ("includeWellKnownCertificates", Type::Bool)])),
            ("diskImage", Type::Struct(&[("sectorSize", Type::Number)])),
        ]),
    ),
]);

const TRUE: [&str; 11] = ["true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON"];
const FALSE: [&str; 11] = ["false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum SchematicError {
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    Yaml(#[from] TreeError),
    #[error("it is not a mapping, such as \"customization: {{}}\"")]
    NotAMapping,
}

/// A digest that two bodies share only if the factory would give them one ID.
pub(crate) fn fingerprint(body: &[u8]) -> Result<Digest, SchematicError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(body);
    if is_malformed || text.contains('\0') {
        return Err(NotText.into());
    }
    let mut hasher = Hasher::default();
    match first_document(&text)? {
        // The factory refuses a body with no document, so it is not the empty schematic.
        None => {}
        Some(root) if root.is_null() || matches!(root, Node::Mapping(_) | Node::Tagged(_)) => {
            hash(&canonical(&root, &SCHEMATIC).unwrap_or(Node::Mapping([].into())), &mut hasher);
        }
        Some(_) => return Err(SchematicError::NotAMapping),
    }
    Ok(hasher.digest())
}

/// Fails at a template that was not rendered, which would get an ID that no node has.
pub(crate) fn check_rendered(schematic: &Field) -> Result<(), FieldError> {
    // The manifests in a machine configuration may rightly hold templates.
    let is_embedded =
        |field: &Field| field.scalar().is_some() && field.path().ends_with("embeddedMachineConfiguration");
    schematic.descendants().filter(|field| !is_embedded(field)).try_for_each(|field| field.check_filled())
}

/// The official extensions that a schematic lists. `None` if it cannot be read, or is too large to keep them of.
pub(crate) fn extensions(body: &[u8]) -> Option<Vec<String>> {
    const MOST_BYTES: usize = 2 << 10;
    if body.len() as u64 > LARGEST_DESCRIBED {
        return None;
    }
    let text = text::decode(body).ok()?;
    let schematic = yaml::documents(&text).next()?.ok()?;
    let listed = schematic.at("customization.systemExtensions.officialExtensions").ok()?.items().ok()?;
    let names: Vec<String> = listed.iter().filter_map(Field::scalar).map(str::to_owned).collect();
    (names.iter().map(|name| name.len() + 1).sum::<usize>() <= MOST_BYTES).then_some(names)
}

/// `None` for the type's zero value, which the factory drops.
fn canonical(node: &Node, expected: &Type) -> Option<Node> {
    match (expected, node) {
        _ if node.is_null() => None,
        (Type::Owner, Node::Plain(_) | Node::Quoted(_)) => None,
        (Type::Text, Node::Plain(text) | Node::Quoted(text)) => (!text.is_empty()).then(|| Node::Quoted(text.clone())),
        (Type::Bool, Node::Plain(word)) if FALSE.contains(&&**word) => None,
        (Type::Bool, Node::Plain(word)) if TRUE.contains(&&**word) => Some(Node::Plain("true".into())),
        (Type::Number, Node::Plain(digits)) => match number(digits) {
            Some(0) => None,
            Some(number) => Some(Node::Plain(number.to_string().into())),
            None => Some(node.clone()),
        },
        (Type::List(_), Node::Sequence(items)) if items.is_empty() => None,
        (Type::List(of), Node::Sequence(items)) => {
            // An empty item keeps its place in the list.
            Some(Node::Sequence(items.iter().map(|item| canonical(item, of).unwrap_or_else(|| exact(item))).collect()))
        }
        (Type::FreeForm, Node::Mapping(pairs)) if pairs.is_empty() => None,
        (Type::Struct(fields), Node::Mapping(pairs)) if has_distinct_keys(pairs) => {
            let field = |(key, value): &(Node, Node)| match fields.iter().find(|(name, _)| key.text() == Some(name)) {
                Some((_, expected)) => Some((exact(key), canonical(value, expected)?)),
                None => Some((exact(key), exact(value))),
            };
            let kept: Vec<_> = pairs.iter().filter_map(field).collect();
            (!kept.is_empty()).then(|| sorted(kept))
        }
        _ => Some(exact(node)),
    }
}

/// Changes only what no reader could tell apart: the order of keys, and quotes around a word.
fn exact(node: &Node) -> Node {
    match node {
        Node::Plain(text) if is_word(text) && !node.is_null() => Node::Quoted(text.clone()),
        Node::Sequence(items) => Node::Sequence(items.iter().map(exact).collect()),
        Node::Mapping(pairs) => sorted(pairs.iter().map(|(key, value)| (exact(key), exact(value))).collect()),
        _ => node.clone(),
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '/')
        && !TRUE.contains(&text)
        && !FALSE.contains(&text)
}

/// A leading zero means octal to some readers, so such a number keeps its spelling.
fn number(digits: &str) -> Option<u64> {
    match digits.strip_prefix("0x") {
        Some(hex) if !hex.starts_with('+') => u64::from_str_radix(hex, 16).ok(),
        _ => digits.parse().ok().filter(|number: &u64| number.to_string() == digits),
    }
}

fn has_distinct_keys(pairs: &[(Node, Node)]) -> bool {
    let mut seen = std::collections::HashSet::new();
    pairs.iter().all(|(key, _)| seen.insert(key.text()))
}

fn sorted(mut pairs: Vec<(Node, Node)>) -> Node {
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    Node::Mapping(pairs.into())
}

/// Fingerprints are stored, so this encoding must not change.
fn hash(node: &Node, hasher: &mut Hasher) {
    let mut start = |kind: char, length: usize, text: &str| hasher.update(format!("{kind}{length}:{text}").as_bytes());
    match node {
        Node::Plain(text) => start('p', text.len(), text),
        Node::Quoted(text) => start('q', text.len(), text),
        Node::Sequence(items) => {
            start('s', items.len(), "");
            for item in items.iter() {
                hash(item, hasher);
            }
        }
        Node::Mapping(pairs) => {
            start('m', pairs.len(), "");
            for (key, value) in pairs.iter() {
                hash(key, hasher);
                hash(value, hasher);
            }
        }
        Node::Tagged(tagged) => {
            start('t', tagged.tag.len(), &tagged.tag);
            hash(&tagged.value, hasher);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        fingerprint(a.as_bytes()).expect(a) == fingerprint(b.as_bytes()).expect(b)
    }

    fn same_customization(a: &str, b: &str) -> bool {
        same(&format!("customization: {{{a}}}"), &format!("customization: {{{b}}}"))
    }

    #[test]
    fn what_the_factory_reads_alike_is_the_same() {
        for spelling in ["{\n\t\"customization\": {\"extraKernelArgs\": []}}", "---\n{}\n---\n[not read", "owner: me"] {
            assert!(same("customization: {}\n", spelling), "{spelling}");
        }
        for (a, b) in [
            ("extraKernelArgs: [&a x, 1.10, off, *a]", r#""extraKernelArgs": ["x", "1.10", "off", "x"]"#),
            ("meta: [{key: 0xa, value: 1}]", "meta: [{value: '1', key: 10}]"),
            ("secureboot: {includeWellKnownCertificates: off}, diskImage: {sectorSize: 0}", ""),
            ("secureboot: {includeWellKnownCertificates: yes}", "secureboot: {includeWellKnownCertificates: true}"),
            ("newField: word", "newField: 'word'"),
        ] {
            assert!(same_customization(a, b), "{a}");
        }
    }

    #[test]
    fn what_the_factory_might_tell_apart_or_refuse_differs() {
        for (a, b) in [
            ("secureboot: {enrollKeys: off}", ""),
            ("secureboot: {enrollKeys: false}", ""),
            ("extraKernelArgs: [1.10]", "extraKernelArgs: ['1.1']"),
            ("extraKernelArgs: [on]", "extraKernelArgs: ['true']"),
            ("extraKernelArgs: [0x10]", "extraKernelArgs: [16]"),
            ("extraKernelArgs: [null]", "extraKernelArgs: ['null']"),
            ("extraKernelArgs: [x, z]", "extraKernelArgs: [z, x]"),
            ("extraKernelArgs: [!!binary YQ==]", "extraKernelArgs: [YQ==]"),
            ("meta: [{key: 010}]", "meta: [{key: 10}]"),
            ("meta: [{key: '10'}]", "meta: [{key: 10}]"),
            ("meta: [{}]", ""),
            ("extraKernelArgs: {}", ""),
            ("misspelt: []", ""),
            ("meta: [], meta: []", ""),
        ] {
            assert!(!same_customization(a, b), "{a}");
        }
        for (a, b) in [("a: false", ""), ("a: 1", "a: '1'"), ("a: 1.10", "a: 1.1"), ("a: on", "a: true")] {
            assert!(!same(&format!("overlay: {{options: {{{a}}}}}"), &format!("overlay: {{options: {{{b}}}}}")), "{a}");
        }
        assert!(!same("# no document\n", "{}"));
        assert!(fingerprint(b"{} # caf\xe9").is_err());
    }
}
