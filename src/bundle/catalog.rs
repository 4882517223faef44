//! A bundle's two tables of contents: `index.json` for OCI tools, and the catalog that it points to for the cache.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::command::{CommandError, refuse};
use crate::memory::{self, Lease};
use crate::model::manifest;
use crate::model::{Digest, Hasher, Key, Kind, Platform, asset, text};
use crate::store::Entry;

pub(super) const FORMAT: u32 = 1;
pub(super) const CATALOG_START: &str = r#"{"manifests_digest":"#;
const FORMAT_ANNOTATION: &str = "dev.talos-image-cache.bundle.format";
const CATALOG_ANNOTATION: &str = "dev.talos-image-cache.bundle.catalog";
const ARTIFACT_TYPE: &str = "application/vnd.talos-image-cache.file.v1";
/// An entry of `index.json` is parsed into many times its size.
const LARGEST_DESCRIPTOR: usize = 64 << 10;

pub(super) const EMPTY_CONFIG: &[u8] = b"{}";

pub(super) const LAYOUT_FILE: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;

/// Holds no times and no pins, so that the same content gives the same bytes.
#[derive(Deserialize)]
pub(super) struct Catalog {
    pub(super) objects: Vec<Object>,
    /// The blobs that a delta leaves out.
    pub(super) omitted: BTreeSet<Digest>,
    /// The digest of the `manifests` in `index.json`, which no other digest covers.
    manifests_digest: Digest,
    #[serde(skip)]
    _lease: Lease,
}

#[derive(Serialize, Deserialize, derive_more::Display)]
#[display("{name} ({digest})")]
pub(crate) struct Object {
    pub(crate) name: Key,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    /// For a manifest, whether it is an image that is named by its digest, rather than a part of one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_root: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) media_type: Option<String>,
    /// For an index, the platforms that it was brought for. Empty means those whose manifest the bundle names.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) platforms: BTreeSet<Platform>,
    /// For the list of versions, upstream's `Server` header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) server: Option<Arc<str>>,
    /// For a thing whose documents a delta leaves out, what they would tell. Only `inspect` shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) description: Option<Box<Description>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) total_size: u64,
    pub(super) platforms: BTreeSet<Platform>,
    /// For a schematic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) extensions: Option<Vec<String>>,
}

/// Writes a JSON array without holding it, since a table has a row for each name.
fn write_array(out: &mut dyn Write, items: impl Iterator<Item = io::Result<Value>>) -> io::Result<()> {
    out.write_all(b"[")?;
    for (position, item) in items.enumerate() {
        out.write_all(if position == 0 { b"" } else { b"," })?;
        out.write_all(item?.to_string().as_bytes())?;
    }
    out.write_all(b"]")
}

fn digest_of_array(items: impl Iterator<Item = io::Result<Value>>) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    write_array(&mut hasher, items)?;
    Ok(hasher.digest())
}

/// `listed` are the entries that `index.json` has.
pub(super) fn write_catalog(
    out: &mut dyn Write,
    objects: impl Iterator<Item = Object>,
    omitted: &BTreeSet<Digest>,
    listed: &[&Entry],
) -> io::Result<()> {
    let digest = digest_of_array(listed.iter().map(|entry| Ok(descriptor(entry))))?;
    write!(out, r#"{CATALOG_START}"{digest}","objects":"#)?;
    write_array(out, objects.map(|object| Ok(json!(object))))?;
    out.write_all(br#","omitted":"#)?;
    write_array(out, omitted.iter().map(|digest| Ok(json!(digest))))?;
    out.write_all(b"}")
}

pub(super) fn write_index(out: &mut dyn Write, catalog: Digest, listed: &[&Entry]) -> io::Result<()> {
    let annotations = json!({FORMAT_ANNOTATION: FORMAT.to_string(), CATALOG_ANNOTATION: catalog});
    write!(out, r#"{{"annotations":{annotations},"manifests":"#)?;
    write_array(out, listed.iter().map(|entry| Ok(descriptor(entry))))?;
    write!(out, r#","mediaType":"{}","schemaVersion":2}}"#, manifest::INDEX)
}

/// Whether OCI tools should find `entry` in `index.json`.
pub(super) fn is_listed(entry: &Entry, is_part: bool) -> bool {
    match entry.name.kind() {
        Kind::Tag | Kind::Referrers => true,
        Kind::Manifest => !is_part,
        kind => !kind.is_registry(),
    }
}

fn descriptor(entry: &Entry) -> Value {
    let (mut descriptor, name) = match artifact(&entry.name, entry.digest, entry.size) {
        Some(artifact) => (
            json!({"mediaType": manifest::MANIFEST, "digest": Digest::of(&artifact), "size": artifact.len()}),
            Some(entry.name.to_string().trim_start_matches('/').to_owned()),
        ),
        None => (
            json!({"mediaType": entry.media_type.as_deref().unwrap_or_default(), "digest": entry.digest, "size": entry.size}),
            // Referrers are unnamed, so that tools find the signatures that they list.
            entry.name.image_reference().filter(|_| entry.name.kind() != Kind::Referrers),
        ),
    };
    if let Some(name) = name {
        descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": name});
    }
    descriptor
}

/// The manifest that presents a file to OCI tools.
pub(super) fn artifact(name: &Key, digest: Digest, size: u64) -> Option<Vec<u8>> {
    if name.kind().is_registry() {
        return None;
    }
    let file_name = name.last_segment();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": manifest::MANIFEST,
        "artifactType": ARTIFACT_TYPE,
        "config": {"mediaType": "application/vnd.oci.empty.v1+json", "digest": Digest::of(EMPTY_CONFIG), "size": EMPTY_CONFIG.len()},
        "layers": [{
            "mediaType": asset::content_type(&file_name),
            "digest": digest,
            "size": size,
            "annotations": {"org.opencontainers.image.title": file_name},
        }],
    });
    Some(manifest.to_string().into_bytes())
}

/// What `index.json` says of the bundle.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub(super) catalog: Digest,
    manifests_digest: Digest,
}

impl Index {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, CommandError> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            annotations: Option<&'a RawValue>,
            manifests: Option<Vec<&'a RawValue>>,
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            CommandError::Refused(format!("its index.json is damaged ({})", text::one_line(&cause.to_string(), 200)))
        };
        let parse = |raw: &RawValue| match raw.get() {
            text if text.len() > LARGEST_DESCRIPTOR => Err(io::Error::other("an entry is past the limit of 64 KiB")),
            text => Ok(serde_json::from_str::<Value>(text)?),
        };
        // Each entry is a reference of 16 bytes in a list that doubles, and follows a comma.
        #[expect(clippy::naive_bytecount, reason = "once for a bundle")]
        let _lease = memory::take_blocking(32 * bytes.iter().filter(|byte| **byte == b',').count())?;
        let index: Fields = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        let annotations = index.annotations.map(parse).transpose().map_err(|error| damaged(&error))?;
        let annotation = |name| annotations.as_ref()?.get(name)?.as_str();
        let Some(format) = annotation(FORMAT_ANNOTATION) else {
            return refuse(format_args!(
                "it is an OCI layout, but not one that `talos-image-cache export` wrote; {}",
                super::archive::FOR_IMAGES
            ));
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
        let manifests_digest = digest_of_array(index.manifests.into_iter().flatten().map(parse));
        Ok(Self { catalog, manifests_digest: manifests_digest.map_err(|error| damaged(&error))? })
    }

    pub(super) fn parse_catalog(&self, bytes: &[u8]) -> Result<Catalog, CommandError> {
        super::archive::check_blob(self.catalog, Digest::of(bytes))?;
        let damaged =
            |cause: &str| CommandError::Refused(format!("its catalog is damaged ({})", text::one_line(cause, 300)));
        let lease = memory::take_blocking(bytes.len())?;
        let catalog =
            Catalog { _lease: lease, ..serde_json::from_slice(bytes).map_err(|error| damaged(&error.to_string()))? };
        if catalog.manifests_digest != self.manifests_digest {
            return refuse("its index.json was altered");
        }
        let mut names = HashSet::new();
        for Object { name, digest, .. } in &catalog.objects {
            if name.kind().is_derived() || name.digest().is_some_and(|named| named != *digest) || !names.insert(name) {
                return Err(damaged(&format!("the entry for {name} cannot be right")));
            }
        }
        Ok(catalog)
    }
}
