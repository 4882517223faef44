//! Names, digests and the documents that hold them. No I/O.

pub(crate) mod asset;
mod digest;
mod key;
mod kind;
pub(crate) mod links;
pub(crate) mod manifest;
mod path;
mod platform;
mod raw_list;
mod reference;
mod repository;
pub(crate) mod schematic;
pub(crate) mod sniff;
pub(crate) mod text;
mod version;
pub(crate) mod yaml;
mod yaml_tree;

pub(crate) use digest::{Digest, Hasher};
pub(crate) use key::{Key, Kind, Name};
pub(crate) use kind::{Format, Storage};
pub(crate) use path::{Algorithm, AssetRequest, Endpoint, Target, View};
pub(crate) use platform::Platform;
pub(crate) use raw_list::RawList;
pub(crate) use reference::{Reference, parse_reference};
pub(crate) use repository::{FACTORY_HOST, Repository, canonical_registry};
pub(crate) use version::{VersionRange, parse_version};

/// The largest manifest or list.
pub(crate) const LARGEST_DOCUMENT: u64 = 4 << 20;

/// A count of bytes as a length in memory, or the greatest length if it is more.
pub(crate) fn clamp(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

/// What is wrong with a name that a client or a person gave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NameError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    MalformedDigest(String),
    /// Well formed, but nothing could ever be there.
    #[error("{0}")]
    Unknown(String),
}

impl NameError {
    fn malformed(what: &str, given: &str, expected: &str) -> Self {
        Self::Malformed(format!("malformed {what} {}: expected {expected}", text::quoted(given)))
    }
}
