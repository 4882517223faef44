//! The one table of how each kind of object is treated.

use super::Kind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// Streamed, and possibly large. The others are documents, which are parsed whole.
    File,
    Json,
    Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Factory,
    Registry,
    /// Made by the cache from another object, and removed with it.
    Derived,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Fixed,
    /// Upstream may give a newer answer under the same name.
    Changeable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    Plain,
    /// Also shown as a file under `image/`, and always listed on its own.
    Linked,
    /// Any stored blob with the digest in its name is this object.
    Addressed,
    /// Upstream answers for any name that a client makes up, so the store keeps only so many.
    Capped,
}

pub(crate) struct Policy {
    pub(crate) format: Format,
    pub(crate) origin: Origin,
    pub(crate) lifetime: Lifetime,
    pub(crate) storage: Storage,
}

impl Kind {
    #[rustfmt::skip]
    pub(crate) fn policy(self) -> Policy {
        use {Format::{File, Json, Text}, Lifetime::{Changeable, Fixed}, Origin::{Derived, Factory, Registry}};
        use Storage::{Addressed, Capped, Linked, Plain};
        let (format, origin, lifetime, storage) = match self {
            Self::Asset            => (File, Factory,  Fixed,      Linked),
            Self::Talosctl         => (File, Factory,  Fixed,      Plain),
            Self::Schematic        => (Text, Factory,  Fixed,      Capped),
            Self::Pxe
            | Self::SigningKey     => (Text, Factory,  Changeable, Plain),
            Self::Versions
            | Self::BrokenVersions
            | Self::Catalog
            | Self::TalosctlList   => (Json, Factory,  Changeable, Plain),
            Self::Report           => (Text, Factory,  Changeable, Capped),
            Self::Tag | Self::Tags => (Json, Registry, Changeable, Plain),
            Self::Manifest         => (Json, Registry, Fixed,      Plain),
            Self::Blob             => (File, Registry, Fixed,      Addressed),
            Self::Referrers        => (Json, Registry, Changeable, Capped),
            Self::View             => (File, Derived,  Fixed,      Plain),
        };
        Policy { format, origin, lifetime, storage }
    }

    pub(crate) fn is_document(self) -> bool {
        self.policy().format != Format::File
    }

    pub(crate) fn is_changeable(self) -> bool {
        self.policy().lifetime == Lifetime::Changeable
    }

    pub(crate) fn is_registry(self) -> bool {
        self.policy().origin == Origin::Registry
    }

    pub(crate) fn is_derived(self) -> bool {
        self.policy().origin == Origin::Derived
    }

    pub(crate) fn is_linked(self) -> bool {
        self.policy().storage == Storage::Linked
    }
}
