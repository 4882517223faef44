//! The file of `seed -f`: a REF on each line, or YAML with a `seed` key.

use std::path::Path;

use serde::Deserialize;

use super::spec::{SeedEntry, SeedSpec, SpecError};
use crate::model::yaml::{self, FieldError, YamlError, one_or_many};
use crate::model::{FileKind, HostName, NameError, Platform, Platforms, RegistrySpec, parse_reference};

const MOST_ERRORS_SHOWN: usize = 20;
/// The keys of [`Document`].
const DOCUMENT_KEYS: [&str; 4] = ["seed", "registry", "platform", "factory_name"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListError {
    #[error(transparent)]
    Syntax(#[from] FieldError),
    #[error(transparent)]
    Content(#[from] YamlError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n  "))]
    Lines(Vec<BadLine>),
    #[error("it is {}; {}", .0, .0.advice())]
    ForPlan(FileKind),
}

#[derive(Debug, thiserror::Error)]
#[error("line {number}: {cause}")]
pub(crate) struct BadLine {
    number: usize,
    cause: NameError,
}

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
    #[serde(default, deserialize_with = "one_or_many")]
    factory_name: Vec<HostName>,
}

#[derive(Default)]
pub(crate) struct SeedList {
    pub(crate) specs: Vec<SeedSpec>,
    pub(crate) registries: Vec<RegistrySpec>,
    pub(crate) factory_names: Vec<HostName>,
    /// A bare list of names has `None`, and goes by the files beside it.
    pub(crate) platforms: Option<Platforms>,
}

impl SeedList {
    pub(crate) fn join(&mut self, other: Self) {
        self.specs.extend(other.specs);
        self.registries.extend(other.registries);
        self.factory_names.extend(other.factory_names);
        self.platforms = match (self.platforms.take(), other.platforms) {
            (Some(Platforms::Only(own)), Some(Platforms::Only(other))) => Some(own.into_iter().chain(other).collect()),
            (Some(_), Some(_)) => Some(Platforms::All),
            (own, other) => own.or(other),
        };
    }

    /// `--platform` takes the place of what the lists say.
    pub(crate) fn platforms_unless_given(&self, given: &[Platform]) -> Platforms {
        if given.is_empty() { self.platforms.clone().unwrap_or_default() } else { given.iter().cloned().collect() }
    }
}

pub(crate) enum ListFile {
    List(SeedList),
    /// A configuration file, which the caller is to read as one.
    Configuration,
}

/// What a file is. It is decided once, and the file is then read as that or refused.
enum Shape {
    /// A REF on each line.
    Lines,
    /// The entries of a `seed` key, without the key.
    Entries,
    Document,
    Configuration,
    ForPlan(FileKind),
}

/// `directory` is where schematics' paths start from. `setting_keys` are the keys of a configuration file.
pub(crate) fn parse_list(text: &str, directory: &Path, setting_keys: &[&str]) -> Result<ListFile, ListError> {
    let list = match shape_of(text, setting_keys)? {
        Shape::Lines => SeedList { specs: parse_lines(text)?, ..SeedList::default() },
        Shape::Entries => {
            // A dash with nothing after it is an entry that was commented out.
            let entries: Vec<Option<SeedEntry>> = yaml::parse(text)?;
            let specs = SeedEntry::into_specs(entries.into_iter().flatten().collect(), directory)?;
            SeedList { specs, ..SeedList::default() }
        }
        Shape::Document => {
            let Document { seed, registry, platform, factory_name } = yaml::parse(text)?;
            SeedList {
                specs: SeedEntry::into_specs(seed, directory)?,
                registries: registry,
                factory_names: factory_name,
                platforms: Some(platform.into_iter().collect()),
            }
        }
        Shape::Configuration => return Ok(ListFile::Configuration),
        Shape::ForPlan(kind) => return Err(ListError::ForPlan(kind)),
    };
    Ok(ListFile::List(list))
}

fn shape_of(text: &str, setting_keys: &[&str]) -> Result<Shape, FieldError> {
    if !is_yaml(text) {
        return Ok(Shape::Lines);
    }
    let Some(root) = yaml::outline(text)? else { return Ok(Shape::Document) };
    if let Some(kind) = FileKind::of(&root) {
        return Ok(Shape::ForPlan(kind));
    }
    if root.is_list() {
        return Ok(Shape::Entries);
    }
    let is_other_setting = |key: &str| setting_keys.contains(&key) && !DOCUMENT_KEYS.contains(&key);
    let has_settings = root.entries()?.iter().any(|(key, _)| is_other_setting(key));
    Ok(if has_settings { Shape::Configuration } else { Shape::Document })
}

/// The first line tells, since no REF begins as a YAML list or mapping does.
fn is_yaml(text: &str) -> bool {
    let mut lines = significant_lines(text).map(|(_, line)| line);
    let first = lines.find(|line| *line != "---" && !line.starts_with("%YAML")).unwrap_or_default();
    first.starts_with(['{', '[']) || first.starts_with("- ") || starts_with_key(first)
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

fn parse_lines(text: &str) -> Result<Vec<SeedSpec>, ListError> {
    let mut specs = Vec::new();
    let mut bad_lines = Vec::new();
    for (number, line) in significant_lines(text) {
        match parse_reference(line) {
            Ok(reference) => specs.push(SeedSpec::Name(reference)),
            Err(cause) if bad_lines.len() < MOST_ERRORS_SHOWN => bad_lines.push(BadLine { number, cause }),
            Err(_) => break,
        }
    }
    if bad_lines.is_empty() { Ok(specs) } else { Err(ListError::Lines(bad_lines)) }
}
