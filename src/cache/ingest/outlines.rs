//! Giving the manifests that an earlier release stored their outlines, once.

use std::sync::Arc;

use super::describe::{describe, describe_file};
use crate::model::Kind;
use crate::store::{Entry, Record, Store};

/// Each batch is one line of the journal.
const BATCH: usize = 500;

/// Blocks. A manifest that cannot be read now is tried again at the next start.
pub(crate) fn add_missing_outlines(store: &Store) {
    let manifests = store.entries(|entry| entry.name.kind() == Kind::Manifest && entry.outline.is_none());
    for batch in manifests.chunks(BATCH) {
        let described: Vec<Record> = batch.iter().flat_map(|manifest| describe_again(store, manifest)).collect();
        let mut edit = store.edit();
        for Record { name, outline, .. } in described {
            edit.update(&name, |record| record.outline = outline);
        }
        // Such a release recorded no platforms for an index that it had brought for all of them.
        for manifest in batch.iter().filter(|manifest| manifest.is_covered_by_pin() && manifest.platforms.is_empty()) {
            let survey = edit.survey(&manifest.name);
            if survey.index().is_some() {
                edit.update(&manifest.name, |record| record.platforms = survey.begun_platforms());
            }
        }
        if let Err(error) = edit.commit_regardless() {
            tracing::warn!("cannot record the platforms of the stored images: {error}");
        }
    }
}

/// The manifest's record as it would be written today, and that of its configuration if that is stored.
fn describe_again(store: &Store, manifest: &Entry) -> impl Iterator<Item = Record> + use<> {
    let described = store.read_document(manifest).and_then(|body| describe(&manifest.name, &body, None).ok());
    let first = manifest.children.first().filter(|first| first.kind() == Kind::Blob).and_then(|first| store.get(first));
    let describe_configuration = |first: Arc<Entry>| {
        let (blob, size) = store.open_digest(first.digest).ok()?;
        Some(describe_file(&first.name, first.digest, size, blob.reader()))
    };
    described.into_iter().chain(first.and_then(describe_configuration))
}
