//! Finding an image's signatures where Talos looks for them, among names that a store or a bundle holds.

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;
use serde::Deserialize;

use super::verdict::{Obstacle, Rejection};
use crate::model::{Digest, Key, Repository};

/// Talos reads no larger signature.
pub(crate) const LARGEST_EVIDENCE: u64 = 1 << 20;
/// Talos reads no more of one manifest's layers, or of one index's manifests.
const MOST_LISTED: usize = 100;
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";

pub(crate) trait Evidence {
    fn read(&self, name: &Key) -> Piece;
}

pub(crate) enum Piece {
    Absent,
    /// The name is there, and its bytes are elsewhere, damaged, or larger than [`LARGEST_EVIDENCE`].
    Unavailable,
    Read(Bytes),
}

pub(super) enum Signature {
    /// A Sigstore bundle's JSON.
    Bundle(Bytes),
    /// A layer under the `.sig` tag. The signature itself is among its annotations.
    Legacy { payload: Bytes, annotations: HashMap<String, String> },
}

#[derive(Deserialize)]
struct Listing {
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: Digest,
    annotations: Option<HashMap<String, String>>,
}

struct Search<'a> {
    evidence: &'a dyn Evidence,
    repository: &'a Repository,
}

/// One signature that is listed. Its bytes are read only when its turn comes.
pub(super) struct Candidate {
    blob: Key,
    /// `None` for a Sigstore bundle.
    legacy_annotations: Option<HashMap<String, String>>,
}

impl Candidate {
    pub(super) fn read(self, evidence: &dyn Evidence) -> Result<Signature, Rejection> {
        let Piece::Read(bytes) = evidence.read(&self.blob) else { return Err(unavailable(self.blob)) };
        Ok(match self.legacy_annotations {
            Some(annotations) => Signature::Legacy { payload: bytes, annotations },
            None => Signature::Bundle(bytes),
        })
    }
}

fn unavailable(name: Key) -> Rejection {
    Rejection::Uncheckable(Obstacle::Unavailable(name))
}

/// The signatures in the first of the three places that has any. As in Talos, the later places then count for nothing.
pub(super) fn find(
    evidence: &dyn Evidence,
    repository: &Repository,
    image: Digest,
) -> Result<Vec<Candidate>, Rejection> {
    let search = Search { evidence, repository };
    let [referrers, bundle_tag, legacy_tag] = Key::signatures(repository, image);
    for place in [referrers, bundle_tag] {
        let bundles = search.bundles_at(place)?;
        if !bundles.is_empty() {
            return Ok(bundles);
        }
    }
    let layers = search.listing(legacy_tag)?.and_then(|manifest| manifest.layers);
    let candidate = |layer: Descriptor| Candidate {
        blob: Key::blob(repository, layer.digest),
        legacy_annotations: Some(layer.annotations.unwrap_or_default()),
    };
    Ok(first_listed(layers).map(candidate).collect())
}

fn first_listed(descriptors: Option<Vec<Descriptor>>) -> impl Iterator<Item = Descriptor> {
    descriptors.into_iter().flatten().take(MOST_LISTED)
}

impl Search<'_> {
    fn listing(&self, name: Key) -> Result<Option<Listing>, Rejection> {
        match self.evidence.read(&name) {
            Piece::Absent => Ok(None),
            Piece::Unavailable => Err(unavailable(name)),
            Piece::Read(bytes) => serde_json::from_slice(&bytes).map_err(Rejection::malformed),
        }
    }

    /// `place` is a manifest of bundles, or an index of such manifests.
    fn bundles_at(&self, place: Key) -> Result<Vec<Candidate>, Rejection> {
        let Some(Listing { layers, manifests }) = self.listing(place)? else { return Ok(Vec::new()) };
        let mut bundles: Vec<Candidate> = self.bundles_among(layers).collect();
        for manifest in first_listed(manifests) {
            let name = Key::manifest(self.repository, manifest.digest);
            let listing = self.listing(name.clone())?.ok_or_else(|| unavailable(name))?;
            bundles.extend(self.bundles_among(listing.layers));
        }
        Ok(bundles)
    }

    fn bundles_among(&self, layers: Option<Vec<Descriptor>>) -> impl Iterator<Item = Candidate> {
        let bundles = first_listed(layers).filter(|layer| layer.media_type.starts_with(BUNDLE_TYPE));
        bundles.map(|layer| Candidate { blob: Key::blob(self.repository, layer.digest), legacy_annotations: None })
    }
}

/// The names that verifying the image reads. An image with no signature needs none.
pub(crate) fn needed_to_verify(evidence: &dyn Evidence, repository: &Repository, image: Digest) -> Vec<Key> {
    struct Recorder<'a> {
        evidence: &'a dyn Evidence,
        names: RefCell<Vec<Key>>,
    }

    impl Evidence for Recorder<'_> {
        fn read(&self, name: &Key) -> Piece {
            self.names.borrow_mut().push(name.clone());
            self.evidence.read(name)
        }
    }

    let recorder = Recorder { evidence, names: RefCell::default() };
    let candidates = find(&recorder, repository, image).unwrap_or_default();
    if candidates.is_empty() {
        return Vec::new();
    }
    let mut names = recorder.names.into_inner();
    names.extend(candidates.into_iter().map(|candidate| candidate.blob));
    names
}
