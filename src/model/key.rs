//! The canonical name of anything the cache can hold.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::repository::{check_tag, is_host};
use super::{Digest, FACTORY_HOST, NameError, Repository, asset, path, text};

const VIEW_PREFIX: &str = "/view/";
/// A key has no query, so this stands for `/versions?broken=true`.
const BROKEN_VERSIONS: &str = "/versions/broken";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Asset,
    Talosctl,
    Pxe,
    Schematic,
    Versions,
    BrokenVersions,
    /// A version's extensions or overlays.
    Catalog,
    TalosctlList,
    SigningKey,
    Tag,
    Manifest,
    Blob,
    Referrers,
    Tags,
    /// The zstd form of the `.raw.xz` with a given digest.
    View,
}

impl Kind {
    /// Small enough to be handled whole, in memory.
    pub(crate) fn is_document(self) -> bool {
        !matches!(self, Self::Asset | Self::Talosctl | Self::Blob | Self::View)
    }

    /// Upstream may give a newer answer under the same name.
    pub(crate) fn is_changeable(self) -> bool {
        self.is_document() && !matches!(self, Self::Manifest | Self::Schematic)
    }

    pub(crate) fn is_json(self) -> bool {
        self.is_document() && !matches!(self, Self::Pxe | Self::Schematic | Self::SigningKey)
    }

    pub(crate) fn is_registry(self) -> bool {
        matches!(self, Self::Tag | Self::Manifest | Self::Blob | Self::Referrers | Self::Tags)
    }
}

/// Holds only what its constructors checked, spelled as the path that serves it. That makes it safe in a file's path,
/// a URL, a header and a log line.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    name: Arc<str>,
    kind: Kind,
}

impl Key {
    pub(super) fn new(kind: Kind, parts: &[&str]) -> Self {
        Self { name: parts.concat().into(), kind }
    }

    pub(crate) fn asset(schematic: &str, version: &str, name: &str) -> Result<Self, NameError> {
        Self::built(Kind::Asset, "/image/", schematic, version, name)
    }

    pub(crate) fn pxe(schematic: &str, version: &str, name: &str) -> Result<Self, NameError> {
        Self::built(Kind::Pxe, "/pxe/", schematic, version, name)
    }

    fn built(kind: Kind, route: &str, schematic: &str, version: &str, name: &str) -> Result<Self, NameError> {
        let (schematic, version) = (asset::schematic_id(schematic)?, asset::version(version)?);
        Ok(Self::new(kind, &[route, &schematic, "/", &version, "/", &asset::file_name(name)?]))
    }

    pub(crate) fn broken_versions() -> Self {
        Self::new(Kind::BrokenVersions, &[BROKEN_VERSIONS])
    }

    pub(crate) fn schematic(id: &str) -> Result<Self, NameError> {
        Ok(Self::new(Kind::Schematic, &["/schematics/", &asset::schematic_id(id)?]))
    }

    /// `list` is `extensions` or `overlays`.
    pub(crate) fn catalog(version: &str, list: &str) -> Result<Self, NameError> {
        Ok(Self::new(Kind::Catalog, &["/version/", &asset::version(version)?, "/", list, "/official"]))
    }

    pub(crate) fn tag(repository: &Repository, tag: &str) -> Result<Self, NameError> {
        check_tag(tag)?;
        Ok(Self::in_repository(Kind::Tag, repository, "/manifests/", tag))
    }

    pub(crate) fn manifest(repository: &Repository, digest: Digest) -> Self {
        Self::in_repository(Kind::Manifest, repository, "/manifests/", &digest.to_string())
    }

    pub(crate) fn blob(repository: &Repository, digest: Digest) -> Self {
        Self::in_repository(Kind::Blob, repository, "/blobs/", &digest.to_string())
    }

    pub(crate) fn referrers(repository: &Repository, digest: Digest) -> Self {
        Self::in_repository(Kind::Referrers, repository, "/referrers/", &digest.to_string())
    }

    pub(super) fn tags(repository: &Repository) -> Self {
        Self::in_repository(Kind::Tags, repository, "/tags/", "list")
    }

    /// Where Talos and cosign look for the signatures of a manifest.
    pub(crate) fn signatures(repository: &Repository, digest: Digest) -> [Self; 3] {
        let tag = |suffix| {
            Self::in_repository(Kind::Tag, repository, "/manifests/", &format!("sha256-{}{suffix}", digest.hex()))
        };
        [Self::referrers(repository, digest), tag(""), tag(".sig")]
    }

    fn in_repository(kind: Kind, repository: &Repository, route: &str, last: &str) -> Self {
        Self::new(kind, &["/v2/", &repository.to_string(), route, last])
    }

    pub(crate) fn view(source: Digest) -> Self {
        Self::new(Kind::View, &[VIEW_PREFIX, &source.to_string()])
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.name
    }

    /// An asset's file name, a tag, or a digest.
    pub(crate) fn last_segment(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// The same asset under a name that has `suffix` in place of `old_suffix`, if that is a valid name.
    pub(crate) fn with_suffix(&self, old_suffix: &str, suffix: &str) -> Option<Self> {
        let stem = self.name.strip_suffix(old_suffix).filter(|_| self.kind == Kind::Asset)?;
        Some(Self::new(Kind::Asset, &[stem, suffix])).filter(|key| asset::file_name(key.last_segment()).is_ok())
    }

    /// Whether it is a `.raw.xz`, the one format that is decoded and has views.
    pub(crate) fn is_disk(&self) -> bool {
        self.kind == Kind::Asset && self.name.ends_with(".raw.xz")
    }

    /// Whether it names the plain disk inside a `.raw.xz`.
    pub(crate) fn is_raw(&self) -> bool {
        self.kind == Kind::Asset && self.name.rsplit_once('.').is_some_and(|(_, extension)| extension == "raw")
    }

    /// The `.raw.xz` that a plain disk is a view of.
    pub(crate) fn disk_source(&self) -> Option<Self> {
        self.with_suffix(".raw", ".raw.xz")
    }

    pub(crate) fn is_signature(&self) -> bool {
        self.kind == Kind::Referrers || (self.kind == Kind::Tag && self.last_segment().starts_with("sha256-"))
    }

    /// The manifest whose signatures would be under this name.
    pub(crate) fn signed_digest(&self) -> Option<Digest> {
        let last = self.last_segment();
        match self.kind {
            Kind::Referrers => last.parse().ok(),
            Kind::Tag => Digest::from_hex(last.strip_prefix("sha256-")?.trim_end_matches(".sig")),
            _ => None,
        }
    }

    /// The digest that the content must have, where the name says.
    pub(crate) fn digest(&self) -> Option<Digest> {
        matches!(self.kind, Kind::Manifest | Kind::Blob).then(|| self.last_segment().parse().ok()).flatten()
    }

    pub(crate) fn repository(&self) -> Option<Repository> {
        let path = self.name.strip_prefix("/v2/")?.rsplitn(3, '/').last()?;
        Some(match path.split_once('/').filter(|(first, _)| is_host(first)) {
            Some((registry, name)) => Repository { registry: Some(registry.to_owned()), name: name.to_owned() },
            None => Repository { registry: None, name: path.to_owned() },
        })
    }

    /// A tag or manifest as container tools spell it.
    pub(crate) fn image_reference(&self) -> Option<String> {
        let separator = match self.kind {
            Kind::Tag => ':',
            Kind::Manifest => '@',
            _ => return None,
        };
        let Repository { registry, name } = self.repository()?;
        Some(format!("{}/{name}{separator}{}", registry.as_deref().unwrap_or(FACTORY_HOST), self.last_segment()))
    }

    /// The path under the base URL of the factory or registry that has it.
    pub(crate) fn upstream_path(&self) -> String {
        match self.repository().and_then(|repository| repository.registry) {
            Some(registry) => format!("/v2{}", &self.name["/v2/".len() + registry.len()..]),
            None if self.kind == Kind::BrokenVersions => "/versions?broken=true".to_owned(),
            None => self.name.to_string(),
        }
    }

    /// Every schematic ID that the factory could read in this name.
    pub(crate) fn schematic_ids(&self) -> impl Iterator<Item = &str> {
        let segments = self.name.split('/').skip(2);
        let count = match self.kind {
            Kind::Asset | Kind::Pxe | Kind::Schematic => 1,
            kind if kind.is_registry() && !segments.clone().next().is_some_and(is_host) => segments.clone().count() - 2,
            _ => 0,
        };
        segments.take(count).filter(|segment| asset::schematic_id(segment).is_ok())
    }

    /// The same, and the ID in an installer's repository under any registry's name, since that may be the factory too.
    pub(crate) fn guarded_schematic_ids(&self) -> impl Iterator<Item = &str> {
        let pairs = self.name.split('/').zip(self.name.split('/').skip(1)).filter(|_| self.kind.is_registry());
        let installers = pairs.filter(|(name, id)| name.contains("installer") && asset::schematic_id(id).is_ok());
        self.schematic_ids().chain(installers.map(|(_, id)| id))
    }

    /// The Talos version of an asset, a PXE script or an installer's tag.
    pub(crate) fn talos_version(&self) -> Option<&str> {
        match self.kind {
            Kind::Asset | Kind::Pxe => self.name.split('/').nth(3),
            Kind::Tag if self.schematic_ids().next().is_some() => {
                Some(self.last_segment()).filter(|tag| asset::version(tag).is_ok())
            }
            _ => None,
        }
    }
}

impl FromStr for Key {
    type Err = NameError;

    /// Reads back what `Display` wrote.
    fn from_str(name: &str) -> Result<Self, NameError> {
        match name.strip_prefix(VIEW_PREFIX) {
            Some(source) => source.parse().map(Self::view),
            None => path::parse_key(name),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::deserialize_parsed(deserializer)
    }
}
