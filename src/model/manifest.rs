//! What the cache needs to know of OCI manifests and indexes. Their bytes are always kept as they came.

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::outline::StatedPlatform;
use super::{Digest, Key, Outline, Repository, text};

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

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    #[serde(default)]
    size: u64,
    platform: Option<Box<StatedPlatform>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ManifestError {
    #[error("it is not a manifest ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("it is JSON, but not a manifest")]
    OtherJson,
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, ManifestError> {
        let manifest: Self = serde_json::from_slice(bytes)?;
        if manifest.schema_version.is_none() && manifest.config.is_none() && manifest.manifests.is_none() {
            return Err(ManifestError::OtherJson);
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

    fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(self.layers.iter().flatten())
    }

    /// What it lists, each with the size that it states. An image's configuration comes before its layers.
    pub(crate) fn parts(&self, repository: &Repository) -> Vec<(Key, u64)> {
        let part = |descriptor: &Descriptor, key: fn(&Repository, Digest) -> Key| {
            Some((key(repository, descriptor.digest.parse().ok()?), descriptor.size))
        };
        let manifests = self.manifests.iter().flatten().filter_map(|descriptor| part(descriptor, Key::manifest));
        manifests.chain(self.blobs().filter_map(|descriptor| part(descriptor, Key::blob))).collect()
    }

    pub(crate) fn outline(&self) -> Outline {
        let with_platform =
            |manifest: &Descriptor| Some((manifest.digest.parse().ok()?, manifest.platform.as_ref()?.parse()?));
        let is_foreign =
            |blob: &&Descriptor| ["nondistributable", ".foreign."].iter().any(|word| blob.media_type.contains(word));
        let mut all = self.blobs().chain(self.manifests.iter().flatten());
        let unsupported = all.find(|descriptor| descriptor.digest.parse::<Digest>().is_err());
        Outline {
            platform: None,
            manifests: self.manifests.iter().flatten().filter_map(with_platform).collect(),
            foreign: self.blobs().filter(is_foreign).filter_map(|blob| blob.digest.parse().ok()).collect(),
            fault: unsupported
                .map(|part| format!("it names {}, and only sha256 is supported", text::quoted(&part.digest)).into()),
        }
    }

    /// Whether it is a cosign, Sigstore or Notary signature, rather than an SBOM or an attestation.
    pub(crate) fn is_signature(&self) -> bool {
        let mut types = self.artifact_type.iter().chain(self.blobs().map(|part| &part.media_type));
        let marks = ["sigstore.bundle", "cosign.artifact.sig", "cosign.simplesigning", "notary.signature"];
        let predicate = self.annotations.as_ref().and_then(|annotations| annotations.predicate.as_deref());
        types.any(|name| marks.iter().any(|mark| name.contains(mark)))
            && predicate.is_none_or(|predicate| predicate.contains("/cosign/sign/"))
    }
}
