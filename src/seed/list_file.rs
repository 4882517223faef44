//! The file of `seed -f`: a REF on each line, or YAML with a `seed` key.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{SeedEntry, SeedSpec, one_or_many};
use crate::model::{Platform, parse_reference, text, yaml};
use crate::upstream::RegistrySpec;

const MOST_ERRORS_SHOWN: usize = 20;

/// Another key is most likely part of an entry that lost its indent, and would be lost with it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "one_or_many")]
    seed: Vec<SeedEntry>,
    #[serde(default, deserialize_with = "one_or_many")]
    registry: Vec<RegistrySpec>,
    #[serde(default, deserialize_with = "one_or_many")]
    platform: Vec<Platform>,
}

#[derive(Default)]
pub(crate) struct SeedList {
    pub(crate) specs: Vec<SeedSpec>,
    pub(crate) registries: Vec<RegistrySpec>,
    /// Empty is all. A bare list of names has `None`, and goes by the files beside it.
    pub(crate) platforms: Option<Vec<Platform>>,
}

impl SeedList {
    pub(crate) fn join(&mut self, other: Self) {
        self.specs.extend(other.specs);
        self.registries.extend(other.registries);
        self.platforms = match (self.platforms.take(), other.platforms) {
            (Some(own), Some(other)) if own.is_empty() || other.is_empty() => Some(Vec::new()),
            (Some(own), Some(other)) => Some([own, other].concat()),
            (own, other) => own.or(other),
        };
    }
}

/// `directory` is where schematics' paths start from.
pub(crate) fn parse_list(bytes: &[u8], directory: &Path) -> Result<SeedList, String> {
    let text = text::decode(bytes)?;
    // A file meant for `plan` may hold secrets, which the parser's own error could quote.
    parse_text(&text, directory).map_err(|cause| advice_to_plan(&text).unwrap_or(cause))
}

fn parse_text(text: &str, directory: &Path) -> Result<SeedList, String> {
    let mut lines = significant_lines(text).map(|(_, line)| line);
    let first = lines.find(|line| *line != "---" && !line.starts_with("%YAML")).unwrap_or_default();
    if first.starts_with('{') || starts_with_key(first) {
        let Document { seed, registry, platform } = yaml::parse_loosely(text)?;
        return Ok(SeedList {
            specs: SeedEntry::into_specs(seed, directory)?,
            registries: registry,
            platforms: Some(platform),
        });
    }
    let specs = if first.starts_with("- ") || first.starts_with('[') {
        SeedEntry::into_specs(
            yaml::parse_loosely::<Vec<Option<SeedEntry>>>(text)?.into_iter().flatten().collect(),
            directory,
        )?
    } else {
        parse_plain(text)?
    };
    Ok(SeedList { specs, ..SeedList::default() })
}

/// Recognises the files that `plan` takes by their top-level keys.
fn advice_to_plan(text: &str) -> Option<String> {
    let json: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    let top_level =
        || text.lines().filter_map(|line| Some(line.split_once(':')?.0)).chain(json.keys().map(String::as_str));
    let has = |keys: &[&str]| top_level().any(|key| keys.contains(&key));
    let (what, flag) = if has(&["clusterName", "talosVersion", "nodes"]) {
        ("a talconfig.yaml", "--talconfig")
    } else if has(&["machine", "cluster"]) || text.lines().any(|line| line.trim_end() == "apiVersion: v1alpha1") {
        ("a machine configuration", "--machine-config")
    } else if has(&["customization", "overlay"]) {
        ("a schematic", "--schematic")
    } else {
        return None;
    };
    Some(format!("it is {what}; make a seed list from it with: talos-image-cache plan {flag} FILE > site.yaml"))
}

/// No REF has a space, a bracket or nothing after a colon.
fn starts_with_key(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, value)| {
        let is_word =
            key.trim_end().trim_matches(['"', '\'']).chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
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
            Ok(key) => specs.push(SeedSpec::Name(key)),
            Err(error) => errors.push(format!("line {number}: {error}")),
        }
    }
    errors.truncate(MOST_ERRORS_SHOWN);
    if errors.is_empty() { Ok(specs) } else { Err(errors.join("\n  ")) }
}
