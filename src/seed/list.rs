//! The file of `seed -f`: a REF on each line, or YAML with a `seed` key.

use std::path::Path;

use serde::Deserialize;

use super::{SeedEntry, SeedSpec, one_or_many};
use crate::model::{parse_reference, text, yaml};

const MOST_ERRORS_SHOWN: usize = 20;

/// Another key is most likely part of an entry that lost its indent, and would be lost with it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "one_or_many")]
    seed: Vec<SeedEntry>,
}

/// `directory` is where schematics' paths start from.
pub(crate) fn parse_list(bytes: &[u8], directory: &Path) -> Result<Vec<SeedSpec>, String> {
    let text = text::decode(bytes)?;
    let first = significant_lines(&text).map(|(_, line)| line).find(|line| *line != "---").unwrap_or_default();
    let items: Vec<SeedEntry> = if first.starts_with("- ") || first.starts_with('[') {
        yaml::parse_loosely::<Vec<Option<SeedEntry>>>(&text)?.into_iter().flatten().collect()
    } else if first.starts_with('{') || starts_with_key(first) {
        yaml::parse_loosely::<Document>(&text)?.seed
    } else {
        return parse_plain(&text);
    };
    SeedEntry::into_specs(items, directory)
}

/// No REF has a space, a bracket or nothing after a colon.
fn starts_with_key(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, value)| {
        let is_word = key.trim_end().trim_matches(['"', '\'']).chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        is_word && value.chars().next().is_none_or(|next| next.is_whitespace() || next == '[')
    })
}

fn significant_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| {
        // In a URL, `#` with no space before it starts the fragment, which is dropped just the same.
        line.split('#').next().unwrap_or_default().trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}')
    });
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

fn parse_plain(text: &str) -> Result<Vec<SeedSpec>, String> {
    let (mut specs, mut errors) = (Vec::new(), Vec::new());
    for (number, line) in significant_lines(text) {
        match parse_reference(line) {
            Ok(key) => specs.push(SeedSpec::of(key)),
            Err(error) => errors.push(format!("line {number}: {error}")),
        }
    }
    errors.truncate(MOST_ERRORS_SHOWN);
    if errors.is_empty() { Ok(specs) } else { Err(errors.join("\n  ")) }
}
