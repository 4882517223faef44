//! The signatures in the store: for verifying an image, and for a client that looks in the wrong place.

use std::sync::Arc;

use super::complete::Complete;
use crate::approval::{Evidence, LARGEST_EVIDENCE, Piece};
use crate::model::manifest::Manifest;
use crate::model::{Key, Kind};
use crate::store::Store;

impl Evidence for Store {
    fn read(&self, name: &Key) -> Piece {
        match self.get(name) {
            None => Piece::Absent,
            Some(entry) if entry.size > LARGEST_EVIDENCE => Piece::Unavailable,
            Some(entry) => self.read_document(&entry).map_or(Piece::Unavailable, Piece::Read),
        }
    }
}

/// Whether a manifest's signature is stored in another place than `key`.
pub(super) async fn is_stored_elsewhere(store: &Arc<Store>, key: &Key) -> bool {
    let Some((repository, subject)) = key.repository().zip(key.signed_digest()) else { return false };
    let [referrers, fallback_tag, signature_tag] = Key::signatures(repository, subject);
    if store.get(key).is_some() {
        return false;
    } else if store.get(&signature_tag).is_some() {
        return true;
    }
    // These two may list nothing, or only an SBOM.
    let indexes = [referrers, fallback_tag].map(|name| store.get(&name));
    let mut listed: Vec<Key> = indexes.iter().flatten().flat_map(|index| index.children.clone()).collect();
    let manifests = |keys: &[Key]| {
        keys.iter().filter(|key| key.kind() == Kind::Manifest).filter_map(|key| store.get(key)).collect::<Vec<_>>()
    };
    listed.extend(manifests(&listed).iter().flat_map(|index| index.children.clone()));
    for entry in manifests(&listed) {
        if let Ok(Some(manifest)) = Complete::open(store, entry).await
            && let Ok(bytes) = manifest.bytes().await
            && Manifest::parse(&bytes).is_ok_and(|manifest| manifest.is_signature())
        {
            return true;
        }
    }
    false
}
