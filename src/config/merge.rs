//! How a flag's value takes the place of the file's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

use super::error::{ConfigError, ValueError};
use crate::model::yaml::one_or_many;
use crate::model::{BaseUrl, Platform, RegistrySpec, parse_reference};
use crate::seed::SeedEntry;
use crate::upstream::SharedStoreUrl;

/// One value of a setting.
pub(crate) trait Value: Sized {
    /// What clap parses. It is `String` for a URL, since clap would repeat a refused value with any password in it.
    type Flag;
    /// Whether a list flag that is given only blanks counts as not given.
    const MAY_BE_BLANK: bool = false;

    fn from_flag(flag: Self::Flag) -> Result<Self, ValueError>;

    /// Resolves a path from the file, which is in `directory`.
    fn locate(&mut self, _directory: &Path) {}
}

macro_rules! parsed_after_clap {
    ($($type:ty),*) => {$(
        impl Value for $type {
            type Flag = String;

            fn from_flag(flag: String) -> Result<Self, ValueError> {
                Ok(flag.parse::<Self>()?)
            }
        }
    )*};
}
parsed_after_clap!(BaseUrl, Platform, RegistrySpec, SharedStoreUrl);

impl Value for SeedEntry {
    type Flag = String;
    const MAY_BE_BLANK: bool = true;

    fn from_flag(flag: String) -> Result<Self, ValueError> {
        Ok(Self::Name(parse_reference(&flag)?))
    }
}

impl Value for PathBuf {
    type Flag = Self;

    /// Paths are made absolute because a command may be run by a server, which has another working directory.
    fn from_flag(path: Self) -> Result<Self, ValueError> {
        Ok(std::path::absolute(&path).unwrap_or(path))
    }

    fn locate(&mut self, directory: &Path) {
        *self = match self.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => directory.join(&self),
        };
    }
}

fn value_of<T: Value>(name: &str, flag: T::Flag) -> Result<T, ConfigError> {
    T::from_flag(flag).map_err(|cause| ConfigError::Flag { flag: name.to_owned(), cause })
}

/// An optional value or a list.
pub(super) trait Setting: Sized {
    type Flag;

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
    /// Replaces the value if the flag called `name` was given.
    fn set(&mut self, name: &str, flag: Self::Flag) -> Result<(), ConfigError>;
}

impl<T: Value + for<'de> Deserialize<'de>> Setting for Option<T> {
    type Flag = Option<T::Flag>;

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)
    }

    fn set(&mut self, name: &str, flag: Self::Flag) -> Result<(), ConfigError> {
        if let Some(flag) = flag {
            *self = Some(value_of(name, flag)?);
        }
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

    fn set(&mut self, name: &str, flag: Self::Flag) -> Result<(), ConfigError> {
        let mut values = Vec::new();
        for given in &flag {
            let given = given.as_ref().to_string_lossy().trim().to_owned();
            if !given.is_empty() {
                values.push(value_of(name, given.into())?);
            }
        }
        if !values.is_empty() {
            *self = values;
        } else if !flag.is_empty() && !T::MAY_BE_BLANK {
            // Most likely an unset shell variable, and the default would open what was meant to be closed.
            return Err(ConfigError::EmptyFlag { flag: name.to_owned() });
        }
        Ok(())
    }
}
