//! What a seed list can ask for.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::path::Path;

use semver::Version;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{FACTORY_HOST, Key, NameError, Reference, VersionRange, parse_reference, schematic, text};

const LARGEST_SCHEMATIC: usize = 1 << 20;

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
    pub(super) fn follows_releases(&self) -> bool {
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
    fn check(&self) -> Result<(), NameError> {
        let things = self.assets.len() + self.installers.len() + self.pxe.len();
        let fault = match (self.versions.is_empty(), things) {
            _ if self.schematic.is_empty() => "the entry has no schematic",
            (true, 1..) => "the entry has no versions",
            (false, 0) => "the entry has no assets, installers or pxe",
            _ => {
                words(&self.versions).try_for_each(|version| version.parse::<VersionRange>().map(drop))?;
                let any_id = "0".repeat(64);
                let mut ids = self.schematic.iter().map(|given| as_id(given).unwrap_or(&any_id));
                return ids.try_for_each(|id| self.keys(id, &[Version::new(1, 0, 0)]).map(drop));
            }
        };
        Err(NameError::Malformed(fault.to_owned()))
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = VersionRange> {
        words(&self.versions).filter_map(|version| version.parse().ok())
    }

    fn exact_versions(&self) -> Option<Vec<Version>> {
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

    fn specs(&self, given: &str, directory: &Path) -> Result<Vec<SeedSpec>, String> {
        let schematic = match (as_id(given), self.exact_versions()) {
            (Some(id), Some(versions)) => {
                return Ok(self
                    .keys(id, &versions)
                    .map_err(|error| error.to_string())?
                    .into_iter()
                    .map(SeedSpec::Name)
                    .collect());
            }
            (Some(id), None) => Schematic::Id(id.to_ascii_lowercase()),
            (None, _) => {
                let path = directory.join(given.trim());
                let explain = |cause| {
                    format!(
                        "cannot use the schematic {}: {cause}; give 64 hex digits or a schematic file's path",
                        path.display()
                    )
                };
                Schematic::File { body: read_schematic(&path).map_err(explain)?, path: path.display().to_string() }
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

fn read_schematic(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    if bytes.len() > LARGEST_SCHEMATIC {
        return Err("it is larger than 1 MiB".to_owned());
    }
    let body = text::decode(&bytes)?;
    schematic::fingerprint(body.as_bytes()).map(|_| body)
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
    pub(crate) fn into_specs(items: Vec<Self>, directory: &Path) -> Result<Vec<SeedSpec>, String> {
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
