//! This program's own files: the configuration and seed lists.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::documents::unchecked_documents;
use super::field::{Field, FieldError};
use crate::model::text;

/// It names the line, and never quotes the file, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
pub(crate) struct YamlError(Box<serde_saphyr::Error>);

fn describe(error: &serde_saphyr::Error) -> String {
    let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
    // For the first two, the library's advice is meant for programmers.
    match error.without_snippet() {
        serde_saphyr::Error::MultipleDocuments { .. } => {
            format!("{line}there is more than one YAML document; join them into one")
        }
        serde_saphyr::Error::DuplicateMappingKey { .. } => format!("{line}a key is given twice; merge the two"),
        other => text::one_line(&other.to_string(), 800),
    }
}

/// Parses one document that a person typed, or pasted from a web page.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 32,
            max_aliases: 1_000,
            max_anchors: 200,
            max_nodes: 100_000,
            max_events: 200_000,
            max_total_scalar_bytes: 8 << 20,
        },
        // A word such as `no` stays a word. Each switch among the settings has its own parser.
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(&tidy(text), options).map_err(|error| YamlError(Box::new(error)))
}

/// The first document as a tree, from which to choose the type that [`parse`] is to read. `None` if there is none.
pub(crate) fn outline(text: &str) -> Result<Option<Field>, FieldError> {
    unchecked_documents(&tidy(text)).next().transpose()
}

/// Undoes what editors and web pages do to a file. Line numbers stay true.
fn tidy(text: &str) -> String {
    let text: String = text.split_inclusive('\n').map(without_web_spaces).collect();
    let mut tidied = String::with_capacity(text.len());
    for line in without_empty_last_document(&text).trim_end().lines() {
        let content = line.trim_start_matches([' ', '\t']);
        let indent = &line[..line.len() - content.len()];
        tidied.extend([&indent.replace('\t', "  "), content, "\n"]);
    }
    tidied
}

fn without_empty_last_document(text: &str) -> &str {
    let says_nothing = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    match text.rsplit_once("\n---") {
        Some((before, last)) if last.lines().all(says_nothing) => before,
        _ => text,
    }
}

/// Leaves a URL's user and password as they are.
fn without_web_spaces(line: &str) -> String {
    let plain = |text: &str| text.replace('\u{a0}', " ").replace('\u{200b}', "");
    match line.find("://").zip(line.rfind('@')) {
        Some((start, end)) if start < end => [&plain(&line[..start]), &line[start..end], &plain(&line[end..])].concat(),
        _ => plain(line),
    }
}

/// A list, a single value in place of a list of one, or nothing.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Loose<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Loose<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list or a word; write a version as v1.13, and put other digits in quotes")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_str<E: de::Error>(self, one: &str) -> Result<Vec<T>, E> {
            T::deserialize(de::value::StrDeserializer::new(one)).map(|one| vec![one])
        }

        fn visit_map<A: MapAccess<'de>>(self, one: A) -> Result<Vec<T>, A::Error> {
            T::deserialize(MapAccessDeserializer::new(one)).map(|one| vec![one])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, many: A) -> Result<Vec<T>, A::Error> {
            // A dash with nothing after it is an entry that was commented out.
            Ok(Vec::<Option<T>>::deserialize(SeqAccessDeserializer::new(many))?.into_iter().flatten().collect())
        }
    }

    deserializer.deserialize_any(Loose(PhantomData))
}
