//! Names, digests and the documents that hold them. No I/O.

pub(crate) mod asset;
mod base_url;
mod digest;
mod file_kind;
mod image;
pub(crate) mod installer;
mod key;
mod kind;
pub(crate) mod links;
pub(crate) mod manifest;
mod name_error;
mod outline;
mod path;
mod platform;
mod raw_list;
mod reference;
mod registry_spec;
mod repository;
pub(crate) mod schematic;
pub(crate) mod sniff;
mod stored_key;
pub(crate) mod survey;
pub(crate) mod text;
mod version;
pub(crate) mod yaml;

pub(crate) use base_url::{BaseUrl, BaseUrlError};
pub(crate) use digest::{Digest, Hasher};
pub(crate) use file_kind::FileKind;
pub(crate) use image::ImageName;
pub(crate) use installer::Installer;
pub(crate) use key::{Key, Kind, Name};
pub(crate) use kind::{Format, Storage};
pub(crate) use name_error::NameError;
pub(crate) use outline::Outline;
pub(crate) use path::{Algorithm, AssetRequest, Target, View, plain_spelling};
pub(crate) use platform::{Platform, Platforms};
pub(crate) use raw_list::RawList;
pub(crate) use reference::{Reference, parse_reference};
pub(crate) use registry_spec::{RegistryError, RegistrySpec};
pub(crate) use repository::{FACTORY_HOST, HostName, Repository, canonical_registry};
pub(crate) use survey::Survey;
pub(crate) use version::{VersionRange, parse_version};

/// The largest manifest or list.
pub(crate) const LARGEST_DOCUMENT: u64 = 4 << 20;

/// A count of bytes as a length in memory, or the greatest length if it is more.
pub(crate) fn to_usize(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
