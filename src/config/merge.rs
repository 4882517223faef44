//! How a flag's value takes the place of the file's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

use crate::model::{Platform, parse_reference};
use crate::seed::{SeedEntry, one_or_many};
use crate::upstream::{BaseUrl, RegistrySpec, SharedStoreUrl};

/// One value of a setting.
pub(crate) trait Value: Sized {
    /// What clap parses. It is `String` for a URL, since clap would repeat a refused value with any password in it.
    type Flag;
    /// Whether a list flag that is given only blanks counts as not given.
    const MAY_BE_BLANK: bool = false;

    fn from_flag(flag: Self::Flag) -> Result<Self, String>;

    /// Resolves a path from the file, which is in `directory`.
    fn locate(&mut self, _directory: &Path) {}
}

macro_rules! parsed_after_clap {
    ($($type:ty),*) => {$(
        impl Value for $type {
            type Flag = String;

            fn from_flag(flag: String) -> Result<Self, String> {
                flag.parse::<Self>().map_err(|error| error.to_string())
            }
        }
    )*};
}
parsed_after_clap!(BaseUrl, super::values::HostName, Platform, RegistrySpec, SharedStoreUrl);

impl Value for SeedEntry {
    type Flag = String;
    const MAY_BE_BLANK: bool = true;

    fn from_flag(flag: String) -> Result<Self, String> {
        parse_reference(&flag).map(Self::Name).map_err(|error| error.to_string())
    }
}

impl Value for PathBuf {
    type Flag = Self;

    /// Paths are made absolute because a command may be run by a server, which has another working directory.
    fn from_flag(path: Self) -> Result<Self, String> {
        Ok(std::path::absolute(&path).unwrap_or(path))
    }

    fn locate(&mut self, directory: &Path) {
        *self = match self.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => directory.join(&self),
        };
    }
}

/// An optional value or a list.
pub(super) trait Setting: Sized {
    type Flag;

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
    /// Replaces the value if the flag called `name` was given.
    fn set(&mut self, name: &str, flag: Self::Flag) -> Result<(), String>;
}

impl<T: Value + for<'de> Deserialize<'de>> Setting for Option<T> {
    type Flag = Option<T::Flag>;

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)
    }

    fn set(&mut self, name: &str, flag: Self::Flag) -> Result<(), String> {
        *self = flag.map(T::from_flag).transpose().map_err(|cause| format!("{name}: {cause}"))?.or(self.take());
        Ok(())
    }
}

impl<T: Value<Flag: From<String>> + for<'de> Deserialize<'de>> Setting for Vec<T>
where
    T::Flag: AsRef<std::ffi::OsStr>,
{
    type Flag = Vec<T::Flag>;

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        one_or_many(deserializer)
    }

    fn set(&mut self, name: &str, flag: Self::Flag) -> Result<(), String> {
        let given = flag
            .iter()
            .map(|value| value.as_ref().to_string_lossy().trim().to_owned())
            .filter(|value| !value.is_empty());
        let values = given
            .map(|value| T::from_flag(value.into()))
            .collect::<Result<Self, _>>()
            .map_err(|cause| format!("{name}: {cause}"))?;
        if !values.is_empty() {
            *self = values;
        } else if !flag.is_empty() && !T::MAY_BE_BLANK {
            // Most likely an unset shell variable, and the default would open what was meant to be closed.
            return Err(format!("{name} is empty; give it a value, or leave it out"));
        }
        Ok(())
    }
}
