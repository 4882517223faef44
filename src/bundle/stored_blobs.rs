//! The blobs that an import finds in the store. Importing a bundle again is how a site mends a damaged one.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use crate::cache::Verifier;
use crate::model::Digest;
use crate::store::{Entry, Hold};

pub(super) struct StoredBlobs<'a> {
    verifier: &'a Verifier,
    hold: &'a Hold,
    blobs: HashMap<Digest, StoredBlob>,
}

struct StoredBlob {
    /// One of its names.
    entry: Arc<Entry>,
    is_sound: OnceCell<bool>,
}

impl<'a> StoredBlobs<'a> {
    pub(super) fn new(verifier: &'a Verifier, hold: &'a Hold) -> Self {
        let mut entries = verifier.store.entries(|_| true);
        // The last name for each blob stays, and a hold on a tag would move with the tag.
        entries.sort_by_key(|entry| !entry.name.kind().is_changeable());
        let blobs = entries.into_iter().map(|entry| (entry.digest, StoredBlob { entry, is_sound: OnceCell::new() }));
        Self { verifier, hold, blobs: blobs.collect() }
    }

    /// Hashes the stored copy, once. The import relies on it from then on, so it is held first.
    pub(super) fn has(&self, digest: Digest) -> bool {
        let Some(blob) = self.blobs.get(&digest) else { return false };
        *blob.is_sound.get_or_init(|| {
            self.hold.add(&blob.entry.name);
            self.verifier.store.is_sound(&blob.entry)
        })
    }

    /// Sets aside the blobs that were found damaged and that the bundle did not replace.
    pub(super) fn set_aside_damaged(&self) {
        for blob in self.blobs.values().filter(|blob| blob.is_sound.get() == Some(&false)) {
            let _ = self.verifier.verify(&blob.entry, false, |_| {});
        }
    }
}
