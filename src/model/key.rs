//! The canonical name of anything the cache can hold.

use std::fmt;
use std::sync::Arc;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::repository::check_tag;
use super::{Digest, FACTORY_HOST, Installer, NameError, Repository, asset};

/// A checked [`Name`]. It prints as the path that serves it, which is safe in a file's path, a URL, a header and a log
/// line.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Debug, SerializeDisplay, DeserializeFromStr)]
#[debug("{self}")]
pub(crate) struct Key(Arc<Name>);

/// [`Kind`] has the same variants without their fields. An image's kinds are in order, parents first.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumDiscriminants)]
#[strum_discriminants(name(Kind), derive(PartialOrd, Ord, Hash))]
pub(crate) enum Name {
    Asset(AssetName),
    Pxe(AssetName),
    Schematic(Box<str>),
    Talosctl {
        version: Box<str>,
        file: Box<str>,
    },
    TalosctlList {
        version: Box<str>,
    },
    /// A version's extensions or overlays.
    Catalog {
        version: Box<str>,
        list: &'static str,
    },
    /// One of the Enterprise factory's SBOMs, VEX documents or scans.
    Report {
        schematic: Option<Box<str>>,
        version: Box<str>,
        path: Box<str>,
    },
    Versions,
    BrokenVersions,
    /// With the key's path.
    SigningKey(&'static str),
    Tag(Repository, Box<str>),
    Manifest(Repository, Digest),
    Blob(Repository, Digest),
    Referrers(Repository, Digest),
    Tags(Repository),
    /// The zstd form of a `.raw.xz`, with the digest of that source.
    View(Digest),
}

/// Something that the factory builds from a schematic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AssetName {
    pub(crate) schematic: Box<str>,
    pub(crate) version: Box<str>,
    pub(crate) file: Box<str>,
}

impl AssetName {
    fn parse(schematic: &str, version: &str, file: &str) -> Result<Self, NameError> {
        Ok(Self {
            schematic: asset::schematic_id(schematic)?.into(),
            version: asset::version(version)?.into(),
            file: asset::file_name(file)?.into(),
        })
    }
}

impl Key {
    /// The caller has checked the fields.
    pub(super) fn new(name: Name) -> Self {
        Self(Arc::new(name))
    }

    pub(crate) fn asset(schematic: &str, version: &str, file: &str) -> Result<Self, NameError> {
        Ok(Self::new(Name::Asset(AssetName::parse(schematic, version, file)?)))
    }

    pub(crate) fn pxe(schematic: &str, version: &str, file: &str) -> Result<Self, NameError> {
        Ok(Self::new(Name::Pxe(AssetName::parse(schematic, version, file)?)))
    }

    pub(crate) fn versions() -> Self {
        Self::new(Name::Versions)
    }

    pub(crate) fn schematic(id: &str) -> Result<Self, NameError> {
        Ok(Self::new(Name::Schematic(asset::schematic_id(id)?.into())))
    }

    /// `list` is `extensions` or `overlays`.
    pub(crate) fn catalog(version: &str, list: &'static str) -> Result<Self, NameError> {
        Ok(Self::new(Name::Catalog { version: asset::version(version)?.into(), list }))
    }

    /// `/ROUTE[/SCHEMATIC]/VERSION/REST…`.
    pub(super) fn report(
        route: &str,
        schematic: Option<&str>,
        version: &str,
        rest: &[&str],
    ) -> Result<Self, NameError> {
        let schematic = schematic.map(asset::schematic_id).transpose()?;
        let version = asset::version(version)?;
        let rest = rest.iter().map(|segment| asset::file_name(segment)).collect::<Result<Vec<_>, _>>()?.join("/");
        let owner = schematic.as_ref().map(|id| format!("/{id}")).unwrap_or_default();
        let path = format!("/{route}{owner}/{version}/{rest}").into();
        Ok(Self::new(Name::Report { schematic: schematic.map(Into::into), version: version.into(), path }))
    }

    pub(crate) fn tag(repository: &Repository, tag: &str) -> Result<Self, NameError> {
        check_tag(tag)?;
        Ok(Self::new(Name::Tag(repository.clone(), tag.into())))
    }

    pub(crate) fn manifest(repository: &Repository, digest: Digest) -> Self {
        Self::new(Name::Manifest(repository.clone(), digest))
    }

    pub(crate) fn blob(repository: &Repository, digest: Digest) -> Self {
        Self::new(Name::Blob(repository.clone(), digest))
    }

    /// Where Talos and cosign look for the signatures of a manifest.
    pub(crate) fn signatures(repository: &Repository, digest: Digest) -> [Self; 3] {
        let tag = |suffix| Name::Tag(repository.clone(), format!("sha256-{}{suffix}", digest.hex()).into());
        [Name::Referrers(repository.clone(), digest), tag(""), tag(".sig")].map(Self::new)
    }

    /// Those, and where cosign puts attestations and SBOMs.
    pub(crate) fn attachments(repository: &Repository, digest: Digest) -> impl Iterator<Item = Self> {
        let tag = |suffix| Self::new(Name::Tag(repository.clone(), format!("sha256-{}{suffix}", digest.hex()).into()));
        Self::signatures(repository, digest).into_iter().chain([".att", ".sbom"].map(tag))
    }

    /// Whether it is an installer's tag that the factory can have no image for.
    pub(crate) fn is_impossible_installer(&self) -> bool {
        let Name::Tag(Repository { registry: None, name }, tag) = self.name() else { return false };
        Installer::of(name).and_then(Installer::schematic).is_some()
            && !self.is_signature()
            && &**tag != "latest"
            && asset::version(tag).is_err()
    }

    pub(crate) fn view(source: Digest) -> Self {
        Self::new(Name::View(source))
    }

    pub(crate) fn name(&self) -> &Name {
        &self.0
    }

    pub(crate) fn kind(&self) -> Kind {
        self.name().into()
    }

    /// A file's name, a tag, a digest, or whatever else ends the path.
    pub(crate) fn last_segment(&self) -> std::borrow::Cow<'_, str> {
        match self.name() {
            Name::Asset(AssetName { file: last, .. }) | Name::Tag(_, last) => (&**last).into(),
            _ => self.to_string().rsplit('/').next().unwrap_or_default().to_owned().into(),
        }
    }

    /// The same asset under a name that has `suffix` in place of `old_suffix`, if that is a valid name.
    pub(crate) fn with_suffix(&self, old_suffix: &str, suffix: &str) -> Option<Self> {
        let Name::Asset(build) = self.name() else { return None };
        let file = [build.file.strip_suffix(old_suffix)?, suffix].concat();
        asset::file_name(&file).ok()?;
        Some(Self::new(Name::Asset(AssetName { file: file.into(), ..build.clone() })))
    }

    /// Whether it is a `.raw.xz`, the one format that is decoded and has views.
    pub(crate) fn is_disk(&self) -> bool {
        matches!(self.name(), Name::Asset(build) if build.file.ends_with(".raw.xz"))
    }

    /// Whether it names the plain disk inside a `.raw.xz`.
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.name(), Name::Asset(build) if build.file.strip_suffix(".raw").is_some())
    }

    /// The `.raw.xz` that a plain disk is a view of.
    pub(crate) fn disk_source(&self) -> Option<Self> {
        self.with_suffix(".raw", ".raw.xz")
    }

    /// Whether the factory may send no headers for minutes, while it builds this.
    pub(crate) fn is_built_on_request(&self) -> bool {
        match self.name() {
            Name::Asset(_) | Name::Pxe(_) | Name::Report { .. } => true,
            Name::Tag(..) => !self.is_signature() && self.guarded_schematic_ids().next().is_some(),
            _ => false,
        }
    }

    pub(crate) fn is_signature(&self) -> bool {
        self.kind() == Kind::Referrers || matches!(self.name(), Name::Tag(_, tag) if tag.starts_with("sha256-"))
    }

    /// The manifest whose signatures would be under this name.
    pub(crate) fn signed_digest(&self) -> Option<Digest> {
        match self.name() {
            Name::Referrers(_, digest) => Some(*digest),
            Name::Tag(_, tag) => Digest::from_hex(tag.strip_prefix("sha256-")?.trim_end_matches(".sig")),
            _ => None,
        }
    }

    /// The digest that the content must have, where the name says.
    pub(crate) fn digest(&self) -> Option<Digest> {
        match self.name() {
            Name::Manifest(_, digest) | Name::Blob(_, digest) => Some(*digest),
            _ => None,
        }
    }

    pub(crate) fn repository(&self) -> Option<&Repository> {
        match self.name() {
            Name::Manifest(repository, _)
            | Name::Blob(repository, _)
            | Name::Referrers(repository, _)
            | Name::Tag(repository, _)
            | Name::Tags(repository) => Some(repository),
            _ => None,
        }
    }

    /// An equal key that shares the text of `repository`, which must equal its own.
    pub(crate) fn sharing(&self, repository: &Repository) -> Self {
        let repository = repository.clone();
        Self::new(match self.name() {
            Name::Manifest(_, digest) => Name::Manifest(repository, *digest),
            Name::Blob(_, digest) => Name::Blob(repository, *digest),
            Name::Referrers(_, digest) => Name::Referrers(repository, *digest),
            Name::Tag(_, tag) => Name::Tag(repository, tag.clone()),
            _ => return self.clone(),
        })
    }

    /// A tag or manifest as container tools spell it.
    pub(crate) fn image_reference(&self) -> Option<String> {
        let (Repository { registry, name }, suffix) = match self.name() {
            Name::Tag(repository, tag) => (repository, format!(":{tag}")),
            Name::Manifest(repository, digest) => (repository, format!("@{digest}")),
            _ => return None,
        };
        Some(format!("{}/{name}{suffix}", registry.as_deref().unwrap_or(FACTORY_HOST)))
    }

    /// The path and query under the base URL of the factory or registry that has it.
    pub(crate) fn upstream_path(&self) -> String {
        match self.repository().and_then(|repository| repository.registry.as_ref()) {
            Some(registry) => self.to_string().replacen(&format!("/v2/{registry}"), "/v2", 1),
            None if self.kind() == Kind::BrokenVersions => "/versions?broken=true".to_owned(),
            None => self.to_string(),
        }
    }

    /// Every schematic ID that the factory could read in this name.
    pub(crate) fn schematic_ids(&self) -> impl Iterator<Item = &str> {
        let segments = match (self.name(), self.repository()) {
            (Name::Asset(build) | Name::Pxe(build), _) => &build.schematic,
            (Name::Schematic(id) | Name::Report { schematic: Some(id), .. }, _) => id,
            (_, Some(Repository { registry: None, name })) => &**name,
            _ => "",
        };
        segments.split('/').filter(|segment| asset::schematic_id(segment).is_ok())
    }

    /// The same, and the ID in an installer's repository under any registry's name, since that may be the factory too.
    pub(crate) fn guarded_schematic_ids(&self) -> impl Iterator<Item = &str> {
        let installer = self.repository().and_then(|repository| Installer::of(&repository.name));
        self.schematic_ids().chain(installer.and_then(Installer::schematic))
    }

    /// The Talos version that it belongs to: also for a version's lists and `talosctl`, and for an installer elsewhere.
    pub(crate) fn release(&self) -> Option<&str> {
        match self.name() {
            Name::Talosctl { version, .. }
            | Name::TalosctlList { version }
            | Name::Catalog { version, .. }
            | Name::Report { version, .. } => Some(version),
            Name::Tag(repository, tag) if Installer::of(&repository.name).is_some() => {
                Some(&**tag).filter(|tag| asset::version(tag).is_ok())
            }
            _ => self.talos_version(),
        }
    }

    /// A name for people: without the route, and with IDs and digests cut short.
    pub(crate) fn label(&self) -> String {
        super::text::short_hex(&match self.name() {
            Name::Asset(AssetName { schematic, version, file }) => format!("{file} {version} {schematic}"),
            Name::Tag(repository, tag) => format!("{repository}:{tag}"),
            Name::Manifest(repository, digest) | Name::Blob(repository, digest) => format!("{repository}@{digest}"),
            _ => self.to_string(),
        })
    }

    /// The Talos version of an asset, a PXE script or an installer's tag.
    pub(crate) fn talos_version(&self) -> Option<&str> {
        match self.name() {
            Name::Asset(build) | Name::Pxe(build) => Some(&build.version),
            Name::Tag(_, tag) if self.schematic_ids().next().is_some() && asset::version(tag).is_ok() => Some(tag),
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Name::Asset(AssetName { schematic, version, file }) => write!(f, "/image/{schematic}/{version}/{file}"),
            Name::Pxe(AssetName { schematic, version, file }) => write!(f, "/pxe/{schematic}/{version}/{file}"),
            Name::Schematic(id) => write!(f, "/schematics/{id}"),
            Name::Talosctl { version, file } => write!(f, "/talosctl/{version}/{file}"),
            Name::TalosctlList { version } => write!(f, "/talosctl/{version}"),
            Name::Catalog { version, list } => write!(f, "/version/{version}/{list}/official"),
            Name::Report { path, .. } => f.write_str(path),
            Name::Versions => f.write_str("/versions"),
            // A key has no query, so this stands for `/versions?broken=true`.
            Name::BrokenVersions => f.write_str("/versions/broken"),
            Name::SigningKey(path) => f.write_str(path),
            Name::Tag(repository, tag) => write!(f, "/v2/{repository}/manifests/{tag}"),
            Name::Manifest(repository, digest) => write!(f, "/v2/{repository}/manifests/{digest}"),
            Name::Blob(repository, digest) => write!(f, "/v2/{repository}/blobs/{digest}"),
            Name::Referrers(repository, digest) => write!(f, "/v2/{repository}/referrers/{digest}"),
            Name::Tags(repository) => write!(f, "/v2/{repository}/tags/list"),
            Name::View(source) => write!(f, "/view/{source}"),
        }
    }
}
