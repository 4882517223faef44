//! What a seed list can ask for.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use semver::Version;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::input::{self, InputError};
use crate::model::schematic::{self, SchematicError};
use crate::model::yaml::{self, one_or_many};
use crate::model::{FACTORY_HOST, Key, NameError, Reference, VersionRange, parse_reference};

const LARGEST_SCHEMATIC: u64 = input::MIB;

/// What is wrong with an entry of a seed list.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SpecError {
    #[error("the entry has no {0}")]
    Lacks(&'static str),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("cannot use the schematic {}: {cause}; give 64 hex digits or a schematic file's path", path.display())]
    Schematic { path: PathBuf, cause: SchematicFileError },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SchematicFileError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Malformed(#[from] SchematicError),
    #[error(transparent)]
    Template(#[from] yaml::FieldError),
}

#[derive(Clone, Serialize, Deserialize, derive_more::Display)]
pub(crate) enum SeedSpec {
    Name(Reference),
    /// Names that are known only once the factory has told the schematic's ID, or which versions there are.
    #[display("{schematic} {}", matrix.versions.join(" "))]
    Matrix {
        schematic: Schematic,
        matrix: Matrix,
    },
}

#[derive(Clone, Serialize, Deserialize, derive_more::Display)]
pub(crate) enum Schematic {
    Id(String),
    #[display("{path}")]
    File {
        path: String,
        body: String,
    },
}

impl SeedSpec {
    /// Whether a new release can change what it names.
    pub(crate) fn follows_releases(&self) -> bool {
        matches!(self, Self::Matrix { matrix, .. } if matrix.follows_releases())
    }
}

/// The schematic's body and the version's lists that go with something built from them.
pub(crate) fn companions(key: &Key) -> Vec<Key> {
    let schematics = key.schematic_ids().map(Key::schematic);
    let lists = |version| ["extensions", "overlays"].map(|list| Key::catalog(version, list));
    schematics.chain(key.talos_version().into_iter().flat_map(lists)).flatten().collect()
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Matrix {
    #[serde(deserialize_with = "one_or_many")]
    schematic: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    versions: Vec<String>,
    #[serde(default, deserialize_with = "count", skip_serializing_if = "Option::is_none")]
    keep: Option<NonZeroUsize>,
    #[serde(default, deserialize_with = "one_or_many")]
    assets: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    installers: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pxe: Vec<String>,
}

impl Matrix {
    fn check(&self) -> Result<(), SpecError> {
        let has_things = !(self.assets.is_empty() && self.installers.is_empty() && self.pxe.is_empty());
        if self.schematic.is_empty() {
            return Err(SpecError::Lacks("schematic"));
        }
        if has_things && self.versions.is_empty() {
            return Err(SpecError::Lacks("versions"));
        }
        if !has_things && !self.versions.is_empty() {
            return Err(SpecError::Lacks("assets, installers or pxe"));
        }
        for version in words(&self.versions) {
            version.parse::<VersionRange>()?;
        }
        // The names can be checked before a file's ID or the releases are known.
        let any_id = "0".repeat(64);
        for given in &self.schematic {
            self.keys(as_id(given).unwrap_or(&any_id), &[Version::new(1, 0, 0)])?;
        }
        Ok(())
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = VersionRange> {
        words(&self.versions).filter_map(|version| version.parse().ok())
    }

    pub(super) fn exact_versions(&self) -> Option<Vec<Version>> {
        self.ranges().map(|range| if let VersionRange::Exact(version) = range { Some(version) } else { None }).collect()
    }

    fn follows_releases(&self) -> bool {
        self.exact_versions().is_none()
    }

    /// How many releases of each range it takes.
    pub(super) fn keep(&self) -> usize {
        self.keep.map_or(1, usize::from)
    }

    pub(super) fn keys(&self, id: &str, versions: &[Version]) -> Result<Vec<Reference>, NameError> {
        if self.versions.is_empty() {
            return Ok(vec![Key::schematic(id)?.into()]);
        }
        let mut keys = Vec::new();
        for version in versions.iter().map(|version| format!("v{version}")) {
            for name in words(&self.assets) {
                keys.push(Key::asset(id, &version, name)?);
            }
            for name in words(&self.installers) {
                keys.push(parse_reference(&format!("{FACTORY_HOST}/{name}/{id}:{version}"))?.key);
            }
            for name in words(&self.pxe) {
                keys.push(Key::pxe(id, &version, name)?);
            }
        }
        Ok(keys.into_iter().map(Reference::from).collect())
    }

    fn specs(&self, given: &str, directory: &Path) -> Result<Vec<SeedSpec>, SpecError> {
        let schematic = match (as_id(given), self.exact_versions()) {
            (Some(id), Some(versions)) => {
                return Ok(self.keys(id, &versions)?.into_iter().map(SeedSpec::Name).collect());
            }
            (Some(id), None) => Schematic::Id(id.to_ascii_lowercase()),
            (None, _) => {
                let path = directory.join(given.trim());
                match read_schematic(&path) {
                    Ok(body) => Schematic::File { body, path: path.display().to_string() },
                    Err(cause) => return Err(SpecError::Schematic { path, cause }),
                }
            }
        };
        Ok(vec![SeedSpec::Matrix { schematic, matrix: self.clone() }])
    }
}

/// A `keep` with no value is refused: read as the default, it would let `prune` remove releases that were meant to stay.
fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NonZeroUsize>, D::Error> {
    let count = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(digits) => digits.trim().parse(),
        other => other.to_string().parse(),
    };
    count.map(Some).map_err(|_| de::Error::custom("keep must be a number of releases, 1 or more"))
}

/// Digits alone are a mistyped ID, not a file's name.
fn as_id(given: &str) -> Option<&str> {
    Some(given.trim()).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn read_schematic(path: &Path) -> Result<String, SchematicFileError> {
    let body = input::read_text(path, LARGEST_SCHEMATIC)?;
    schematic::fingerprint(body.as_bytes())?;
    let revealed = yaml::template::reveal_values(&body);
    let documents: Vec<_> = yaml::unchecked_documents(&revealed).take(1).flatten().collect();
    yaml::check_for_template_control(&revealed, &documents)?;
    documents.iter().try_for_each(schematic::check_rendered)?;
    Ok(body)
}

/// People leave out a list's brackets.
fn words(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|item| item.trim().trim_end_matches(',').split(',')).map(str::trim)
}

/// An entry of the `seed` key. It is checked as it is read, so that an error has its line.
pub(crate) enum SeedEntry {
    Name(Reference),
    Matrix(Matrix),
}

impl SeedEntry {
    /// `directory` is where a schematic's path starts from.
    pub(crate) fn into_specs(items: Vec<Self>, directory: &Path) -> Result<Vec<SeedSpec>, SpecError> {
        let mut specs = Vec::new();
        for item in items {
            match item {
                Self::Name(reference) => specs.push(SeedSpec::Name(reference)),
                Self::Matrix(matrix) => {
                    for schematic in &matrix.schematic {
                        specs.extend(matrix.specs(schematic, directory)?);
                    }
                }
            }
        }
        Ok(specs)
    }
}

impl<'de> Deserialize<'de> for SeedEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = SeedEntry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a REF, or a mapping with schematic and versions")
            }

            fn visit_str<E: de::Error>(self, given: &str) -> Result<SeedEntry, E> {
                parse_reference(given).map(SeedEntry::Name).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<SeedEntry, A::Error> {
                let matrix = Matrix::deserialize(MapAccessDeserializer::new(fields))?;
                matrix.check().map_err(de::Error::custom)?;
                Ok(SeedEntry::Matrix(matrix))
            }
        }

        deserializer.deserialize_any(Either)
    }
}
