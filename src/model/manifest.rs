//! What the cache needs to know of OCI manifests and indexes. Their bytes are always kept as they came.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Digest, Key, Platform, Repository};

/// Each stays in memory while its manifest is stored. Container runtimes stop at 127 layers.
const MOST_PARTS: usize = 4_096;

pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    schema_version: Option<u32>,
    media_type: Option<String>,
    artifact_type: Option<String>,
    annotations: Option<Annotations>,
    config: Option<Descriptor>,
    #[serde(default, deserialize_with = "descriptors")]
    layers: Option<Vec<Descriptor>>,
    #[serde(default, deserialize_with = "descriptors")]
    manifests: Option<Vec<Descriptor>>,
}

/// Counts them before it builds any.
fn descriptors<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Descriptor>>, D::Error> {
    let list = <&RawValue>::deserialize(deserializer)?.get();
    let counted: Option<Vec<IgnoredAny>> = serde_json::from_str(list).map_err(D::Error::custom)?;
    if counted.is_some_and(|counted| counted.len() > MOST_PARTS) {
        return Err(D::Error::custom(format_args!("it lists more than the limit of {MOST_PARTS} layers or manifests")));
    }
    serde_json::from_str(list).map_err(D::Error::custom)
}

#[derive(Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "dev.sigstore.bundle.predicateType")]
    predicate: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub(crate) media_type: String,
    pub(crate) digest: String,
    #[serde(default)]
    pub(crate) size: u64,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub(crate) annotations: Option<BTreeMap<String, String>>,
    #[serde(default, skip_serializing)]
    pub(crate) platform: Option<Box<DescriptorPlatform>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DescriptorPlatform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// Something that a manifest names.
pub(crate) struct Part {
    pub(crate) key: Key,
    pub(crate) size: u64,
    /// Registries need not hold foreign layers.
    pub(crate) required: bool,
}

/// A required part whose size is not known.
impl From<Key> for Part {
    fn from(key: Key) -> Self {
        Self { key, size: 0, required: true }
    }
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let manifest: Self =
            serde_json::from_slice(bytes).map_err(|error| format!("it is not a manifest ({error})"))?;
        if manifest.schema_version.is_none() && manifest.config.is_none() && manifest.manifests.is_none() {
            return Err("it is JSON, but not a manifest".to_owned());
        }
        Ok(manifest)
    }

    pub(crate) fn states_its_type(&self) -> bool {
        self.media_type.is_some()
    }

    /// For a server that stated no usable type.
    pub(crate) fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(if self.manifests.is_some() { INDEX } else { MANIFEST })
    }

    pub(crate) fn parts(&self, repository: &Repository) -> Vec<Part> {
        let part = |descriptor: &Descriptor, key: fn(&Repository, Digest) -> Key| {
            let foreign = ["nondistributable", ".foreign."].iter().any(|word| descriptor.media_type.contains(word));
            let key = key(repository, descriptor.digest.parse().ok()?);
            Some(Part { key, size: descriptor.size, required: !foreign })
        };
        let manifests = self.manifests.iter().flatten().filter_map(|descriptor| part(descriptor, Key::manifest));
        let blobs = self.config.iter().chain(self.layers.iter().flatten());
        manifests.chain(blobs.filter_map(|descriptor| part(descriptor, Key::blob))).collect()
    }

    /// Drops the manifests of an index that are for other platforms. No platforms means all. Returns `false` if the
    /// index has manifests, but none for these.
    pub(crate) fn keep_platforms(&mut self, platforms: &[Platform]) -> bool {
        let Some(manifests) =
            self.manifests.as_mut().filter(|manifests| !manifests.is_empty() && !platforms.is_empty())
        else {
            return true;
        };
        let is_wanted = |own: &DescriptorPlatform| {
            platforms.iter().any(|wanted| wanted.matches(&own.os, &own.architecture, own.variant.as_deref()))
        };
        manifests.retain(|manifest| manifest.platform.as_deref().is_none_or(is_wanted));
        !manifests.is_empty()
    }

    /// The platforms of an index whose manifests pass `is_chosen`. Docker lists attestations as `unknown/unknown`.
    pub(crate) fn platforms_where(&self, is_chosen: impl Fn(Digest) -> bool) -> BTreeSet<Platform> {
        let chosen = self.manifests.iter().flatten().filter(|manifest| manifest.digest.parse().is_ok_and(&is_chosen));
        let platforms = chosen.filter_map(|manifest| manifest.platform.as_deref()).filter(|own| own.os != "unknown");
        let spell = |own: &DescriptorPlatform| {
            [&own.os, &own.architecture].into_iter().chain(&own.variant).cloned().collect::<Vec<_>>().join("/")
        };
        platforms.filter_map(|own| spell(own).parse().ok()).collect()
    }

    /// Whether it is a cosign, Sigstore or Notary signature, rather than an SBOM or an attestation.
    pub(crate) fn is_signature(&self) -> bool {
        let parts = self.config.iter().chain(self.layers.iter().flatten());
        let mut types = self.artifact_type.iter().chain(parts.map(|part| &part.media_type));
        let marks = ["sigstore.bundle", "cosign.artifact.sig", "cosign.simplesigning", "notary.signature"];
        let predicate = self.annotations.as_ref().and_then(|annotations| annotations.predicate.as_deref());
        types.any(|name| marks.iter().any(|mark| name.contains(mark)))
            && predicate.is_none_or(|predicate| predicate.contains("/cosign/sign/"))
    }

    /// The first digest in an algorithm that the cache cannot check, and so cannot hold.
    pub(crate) fn unsupported_digest(&self) -> Option<&str> {
        let all = self.config.iter().chain(self.layers.iter().flatten()).chain(self.manifests.iter().flatten());
        all.map(|descriptor| descriptor.digest.as_str()).find(|digest| digest.parse::<Digest>().is_err())
    }
}
