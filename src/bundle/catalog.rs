//! A bundle's two tables of contents: `index.json` for OCI tools, and the catalog that it points to for the cache.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::command::{CommandError, refuse};
use crate::model::manifest::{self, Descriptor};
use crate::model::{Digest, Key, Kind, asset, text};

const FORMAT: u32 = 1;
const FORMAT_ANNOTATION: &str = "dev.talos-image-cache.bundle.format";
const CATALOG_ANNOTATION: &str = "dev.talos-image-cache.bundle.catalog";
const ARTIFACT_TYPE: &str = "application/vnd.talos-image-cache.file.v1";
const EMPTY_CONFIG: &[u8] = b"{}";

pub(super) const LAYOUT_FILE: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;

/// Holds no times and no pins, so that the same content gives the same bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct Catalog {
    pub(super) objects: Vec<Object>,
    /// The blobs that a delta leaves out.
    pub(super) omitted: BTreeSet<Digest>,
    /// The digest of the `manifests` in `index.json`, which no other digest covers.
    manifests_digest: Digest,
}

#[derive(Serialize, Deserialize, derive_more::Display)]
#[display("{name} ({digest})")]
pub(super) struct Object {
    pub(super) name: Key,
    pub(super) digest: Digest,
    pub(super) size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) media_type: Option<String>,
    /// For an index, the platforms that the bundle has. Empty is all.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) platforms: BTreeSet<crate::model::Platform>,
}

/// The files that a bundle has besides the store's blobs.
pub(super) struct Contents {
    pub(super) index: Vec<u8>,
    /// The catalog comes first, so that an import can refuse early.
    pub(super) blobs: Vec<Vec<u8>>,
}

/// `parts` are the names that something else in the bundle lists.
pub(super) fn contents(objects: Vec<Object>, parts: &BTreeSet<&Key>, omitted: BTreeSet<Digest>) -> Contents {
    let mut blobs = BTreeSet::from([EMPTY_CONFIG.to_vec()]);
    let mut manifests = Vec::new();
    for object in &objects {
        let own = || (object.media_type.clone().unwrap_or_default(), object.digest, object.size);
        let (name, (media_type, digest, size)) = match object.name.kind() {
            Kind::Tag => (object.name.image_reference(), own()),
            Kind::Manifest if !parts.contains(&object.name) => (object.name.image_reference(), own()),
            // Unnamed, so that tools find the signatures that it lists.
            Kind::Referrers => (None, own()),
            kind if kind.is_registry() => continue,
            _ => {
                let artifact = artifact(object);
                let described = (manifest::MANIFEST.to_owned(), Digest::of(&artifact), artifact.len() as u64);
                blobs.insert(artifact);
                (Some(object.name.to_string().trim_start_matches('/').to_owned()), described)
            }
        };
        let annotations = name.map(|name| BTreeMap::from([("org.opencontainers.image.ref.name".to_owned(), name)]));
        manifests.push(Descriptor { media_type, digest: digest.to_string(), size, annotations, platform: None });
    }
    let manifests = json!(manifests);
    let catalog = json!(Catalog { objects, omitted, manifests_digest: digest_of(&manifests) }).to_string().into_bytes();
    let annotations = json!({FORMAT_ANNOTATION: FORMAT.to_string(), CATALOG_ANNOTATION: Digest::of(&catalog)});
    let index =
        json!({"schemaVersion": 2, "mediaType": manifest::INDEX, "manifests": manifests, "annotations": annotations});
    Contents { index: index.to_string().into_bytes(), blobs: std::iter::once(catalog).chain(blobs).collect() }
}

fn artifact(object: &Object) -> Vec<u8> {
    let file_name = object.name.last_segment();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": manifest::MANIFEST,
        "artifactType": ARTIFACT_TYPE,
        "config": {"mediaType": "application/vnd.oci.empty.v1+json", "digest": Digest::of(EMPTY_CONFIG), "size": EMPTY_CONFIG.len()},
        "layers": [{
            "mediaType": asset::content_type(&file_name),
            "digest": object.digest,
            "size": object.size,
            "annotations": {"org.opencontainers.image.title": file_name},
        }],
    });
    manifest.to_string().into_bytes()
}

fn digest_of(value: &Value) -> Digest {
    Digest::of(value.to_string().as_bytes())
}

/// What `index.json` says of the bundle.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub(super) catalog: Digest,
    manifests_digest: Digest,
}

impl Index {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, CommandError> {
        let index: Value = serde_json::from_slice(bytes)
            .or_else(|error| refuse(format_args!("its index.json is damaged ({error})")))?;
        let annotation = |name| index.get("annotations")?.get(name)?.as_str();
        let Some(format) = annotation(FORMAT_ANNOTATION) else {
            return refuse("it is an OCI layout, but not one that `talos-image-cache export` wrote");
        };
        if format != FORMAT.to_string() {
            let format = text::quoted(format);
            return refuse(format_args!(
                "it has bundle format {format}, and this release knows format {FORMAT} at most; upgrade it"
            ));
        }
        let Some(catalog) = annotation(CATALOG_ANNOTATION).and_then(|digest| digest.parse().ok()) else {
            return refuse("its index.json is damaged (it names no catalog)");
        };
        Ok(Self { catalog, manifests_digest: digest_of(index.get("manifests").unwrap_or(&Value::Null)) })
    }

    pub(super) fn parse_catalog(&self, bytes: &[u8]) -> Result<Catalog, CommandError> {
        super::archive::check_blob(self.catalog, Digest::of(bytes))?;
        let damaged =
            |cause: &str| CommandError::Refused(format!("its catalog is damaged ({})", text::one_line(cause, 300)));
        let catalog: Catalog = serde_json::from_slice(bytes).map_err(|error| damaged(&error.to_string()))?;
        if catalog.manifests_digest != self.manifests_digest {
            return refuse("its index.json was altered");
        }
        let mut names = BTreeSet::new();
        for Object { name, digest, .. } in &catalog.objects {
            if name.kind().is_derived() || name.digest().is_some_and(|named| named != *digest) || !names.insert(name) {
                return Err(damaged(&format!("the entry for {name} cannot be right")));
            }
        }
        Ok(catalog)
    }
}
