//! The platforms of an image index.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::NameError;

/// `OS/ARCH` or `OS/ARCH/VARIANT`.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display, SerializeDisplay, DeserializeFromStr,
)]
pub(crate) struct Platform(Arc<str>);

/// The platforms that a command is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Platforms {
    #[default]
    All,
    /// Never empty.
    Only(BTreeSet<Platform>),
}

impl Platform {
    /// Without a variant on either side, any variant matches.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.0.split('/').zip(other.0.split('/')).all(|(own, others)| own == others)
    }

    /// Docker lists an image's attestations as `unknown/unknown`.
    pub(super) fn is_real(&self) -> bool {
        !self.0.starts_with("unknown/")
    }

    /// The platforms, as a person would list them.
    pub(crate) fn join<'a>(platforms: impl IntoIterator<Item = &'a Self>) -> String {
        platforms.into_iter().map(|platform| &*platform.0).collect::<Vec<_>>().join(", ")
    }
}

impl Platforms {
    pub(crate) fn includes(&self, platform: &Platform) -> bool {
        match self {
            Self::All => true,
            Self::Only(chosen) => chosen.iter().any(|wanted| wanted.matches(platform)),
        }
    }
}

/// Naming none means all, as with `--platform`.
impl FromIterator<Platform> for Platforms {
    fn from_iter<I: IntoIterator<Item = Platform>>(given: I) -> Self {
        let chosen = BTreeSet::from_iter(given);
        if chosen.is_empty() { Self::All } else { Self::Only(chosen) }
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
