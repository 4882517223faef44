//! Talos versions as people choose them: one release, a minor version, or the latest.

use std::str::FromStr;

use semver::Version;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{NameError, asset};

#[derive(Clone, PartialEq, Eq, derive_more::Display, SerializeDisplay, DeserializeFromStr)]
pub(crate) enum VersionRange {
    #[display("v{_0}")]
    Exact(Version),
    #[display("v{_0}.{_1}")]
    Minor(u64, u64),
    #[display("latest")]
    Latest,
}

pub(crate) fn parse_version(given: &str) -> Option<Version> {
    asset::version(given).ok()?[1..].parse().ok()
}

impl VersionRange {
    pub(crate) fn contains(&self, version: &Version) -> bool {
        match self {
            Self::Exact(exact) => version == exact,
            Self::Minor(major, minor) => (version.major, version.minor) == (*major, *minor),
            Self::Latest => true,
        }
    }
}

impl FromStr for VersionRange {
    type Err = NameError;

    fn from_str(given: &str) -> Result<Self, NameError> {
        if given == "latest" {
            return Ok(Self::Latest);
        }
        if let Some(exact) = parse_version(given) {
            return Ok(Self::Exact(exact));
        }
        match parse_version(&format!("{given}.0")) {
            Some(first) if first.pre.is_empty() && first.build.is_empty() => Ok(Self::Minor(first.major, first.minor)),
            _ => Err(NameError::malformed("version", given, "a Talos version such as v1.13.6 or v1.13")),
        }
    }
}
