//! Storing the files under `image/` that the store did not put there, such as the previous server's.

use std::path::Path;

use crate::cache::ingest::{Conflict, Route};
use crate::cache::{Adoption, Cache, CacheError};
use crate::model::Key;

/// Waits for the decoder, so it needs a thread of its own.
pub(crate) fn adopt_untracked(cache: &Cache) {
    let store = cache.store();
    for (path, key) in store.find_untracked() {
        let shown = path.display();
        let outcome = match &key {
            Some(key) => adopt(cache, &path, key),
            // A harness would find it, and ask for a URL that cannot work.
            None if path.to_string_lossy().ends_with(".raw.xz") => {
                Err(CacheError::damaged("its path is not image/SCHEMATIC/VERSION/ASSET"))
            }
            None => continue,
        };
        match outcome {
            Ok(()) => tracing::info!("adopted {shown}"),
            Err(CacheError::Damaged(cause)) => match store.set_aside_untracked(&path) {
                Ok(place) => tracing::warn!("moved {shown} to {}: {cause}", place.display()),
                Err(error) => tracing::warn!("cannot set {shown} aside ({cause}): {error}"),
            },
            // The fault may not be the file's, so it stays for the next start.
            Err(error) => tracing::warn!("cannot adopt {shown}: {error}"),
        }
        if let Some(entry) = key.and_then(|key| store.get(&key)).filter(|_| !path.exists()) {
            store.link(&entry);
        }
        cache.report_adoption(Adoption::Running);
    }
    cache.report_adoption(Adoption::Done);
}

fn adopt(cache: &Cache, path: &Path, key: &Key) -> Result<(), CacheError> {
    let mut ingest = cache.begin_ingest(Route::Adopted);
    let digest = ingest.link(path)?;
    // Copying a data directory turns its hard links into such files, under names that are already stored.
    if cache.store().get(key).is_none() {
        ingest.name(key, digest, None)?;
    }
    ingest.commit(Conflict::Keep)?;
    let stored = cache.store().get(key).filter(|entry| entry.digest == digest);
    let stored = stored.ok_or_else(|| CacheError::damaged("other bytes are stored under its name"))?;
    cache.store().replace_untracked(path, &stored);
    Ok(())
}
