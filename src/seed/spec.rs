//! What a seed list can ask for.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{FACTORY_HOST, Key, NameError, Reference, asset, parse_reference, schematic, text};

const LARGEST_SCHEMATIC: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize, derive_more::Display)]
pub(crate) enum SeedSpec {
    Name(Reference),
    /// Only the factory can tell the ID of a schematic file.
    #[display("{path}")]
    FromFile {
        path: String,
        schematic: String,
        matrix: Matrix,
    },
}

impl SeedSpec {
    /// A plain disk is a view, so what gets seeded is its source.
    pub(crate) fn of(reference: Reference) -> Self {
        Self::Name(Reference { key: source_of(reference.key), ..reference })
    }
}

fn source_of(key: Key) -> Key {
    key.disk_source().unwrap_or(key)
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
    schematic: String,
    #[serde(default, deserialize_with = "one_or_many")]
    versions: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    assets: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    installers: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pxe: Vec<String>,
}

impl Matrix {
    pub(super) fn keys(&self, id: &str) -> Result<Vec<Reference>, NameError> {
        let things = self.assets.len() + self.installers.len() + self.pxe.len();
        match (self.versions.is_empty(), things) {
            (true, 0) => return Ok(vec![Key::schematic(id)?.into()]),
            (true, _) => return Err(NameError::Malformed("the entry has no versions".to_owned())),
            (false, 0) => return Err(NameError::Malformed("the entry has no assets, installers or pxe".to_owned())),
            (false, _) => {}
        }
        let mut keys = Vec::new();
        for version in words(&self.versions) {
            let version = asset::version(version)?;
            for name in words(&self.assets) {
                keys.push(source_of(Key::asset(id, &version, name)?));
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

    /// Digits alone are a mistyped ID, not a file's name.
    fn id(&self) -> Option<&str> {
        Some(self.schematic.trim()).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }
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
        let specs = items.into_iter().map(|item| item.expand(directory)).collect::<Result<Vec<_>, _>>()?;
        Ok(specs.into_iter().flatten().collect())
    }

    fn expand(self, directory: &Path) -> Result<Vec<SeedSpec>, String> {
        let matrix = match self {
            Self::Name(key) => return Ok(vec![SeedSpec::of(key)]),
            Self::Matrix(matrix) => matrix,
        };
        if let Some(id) = matrix.id() {
            return Ok(matrix.keys(id).map_err(|error| error.to_string())?.into_iter().map(SeedSpec::Name).collect());
        }
        let path = directory.join(matrix.schematic.trim());
        let read = || {
            let bytes = std::fs::read(&path).map_err(|error| error.to_string())?;
            if bytes.len() > LARGEST_SCHEMATIC {
                return Err("it is larger than 1 MiB".to_owned());
            }
            let body = text::decode(&bytes)?;
            schematic::fingerprint(body.as_bytes()).map(|_| body)
        };
        let path = path.display().to_string();
        let explain =
            |cause| format!("cannot use the schematic {path}: {cause}; give 64 hex digits or a schematic file's path");
        Ok(vec![SeedSpec::FromFile { schematic: read().map_err(explain)?, path, matrix }])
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
                matrix.keys(matrix.id().unwrap_or(&"0".repeat(64))).map_err(de::Error::custom)?;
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
            f.write_str("a list")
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
