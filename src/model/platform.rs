//! The platforms of an image index.

use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::NameError;

/// `OS/ARCH` or `OS/ARCH/VARIANT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, SerializeDisplay, DeserializeFromStr)]
pub(crate) struct Platform(Box<str>);

impl Platform {
    /// Without a variant on either side, any variant matches.
    pub(super) fn matches(&self, os: &str, architecture: &str, variant: Option<&str>) -> bool {
        let mut own = self.0.split('/');
        (own.next(), own.next()) == (Some(os), Some(architecture))
            && own.next().zip(variant).is_none_or(|(own, other)| own == other)
    }
}

impl FromStr for Platform {
    type Err = NameError;

    fn from_str(given: &str) -> Result<Self, NameError> {
        let lower = given.trim().to_ascii_lowercase();
        // `uname -m` has its own names.
        let parts: Vec<&str> = lower
            .split('/')
            .map(|part| match part {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            })
            .collect();
        let is_word = |part: &&str| {
            (1..=32).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"._".contains(&b))
        };
        if !matches!(parts.len(), 2 | 3) || !parts.iter().all(is_word) {
            return Err(NameError::malformed("platform", given, "OS/ARCH, such as linux/amd64"));
        }
        Ok(Self(parts.join("/").into()))
    }
}
