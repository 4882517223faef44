//! What a stored name needs in order to work offline.

use std::collections::HashSet;
use std::sync::Arc;

use crate::cache::{CacheError, Complete};
use crate::fetch::FetchError;
use crate::model::manifest::{Manifest, Part};
use crate::model::{Key, Kind, Platform, links, text};
use crate::store::Store;

/// What a stored document cannot do without on `platforms`. Signatures are not among it.
pub(super) async fn parts_of(document: &Complete, platforms: &[Platform]) -> Result<Vec<Part>, CacheError> {
    let entry = document.stored_entry()?;
    let unusable = |cause| Err(FetchError::Unusable(cause).into());
    match (entry.name.kind(), entry.name.repository()) {
        (Kind::Tag, Some(repository)) => Ok(vec![Key::manifest(repository, entry.digest).into()]),
        (Kind::Manifest | Kind::Referrers, Some(repository)) => {
            let mut manifest = Manifest::parse(&document.bytes().await?).map_err(CacheError::damaged)?;
            if !manifest.keep_platforms(platforms) {
                let names: Vec<String> = platforms.iter().map(ToString::to_string).collect();
                return unusable(format!("the image has no {}; check --platform", names.join(" or ")));
            } else if let Some(digest) = manifest.unsupported_digest() {
                return unusable(format!("it names {}, and only sha256 is supported", text::quoted(digest)));
            }
            Ok(manifest.parts(repository))
        }
        (Kind::Pxe, _) => Ok(links::linked(Kind::Pxe, &document.bytes().await?).into_iter().map(Part::from).collect()),
        _ => Ok(Vec::new()),
    }
}

/// Walks what `key` needs, with the signatures that are stored, and returns the stored names and the missing parts.
///
/// With `None` for `platforms`, an index is judged by those that it was brought for. Fails for lack of memory, or if an
/// image has none of them.
pub(crate) async fn survey(
    store: &Arc<Store>,
    key: &Key,
    platforms: Option<&[Platform]>,
) -> Result<(HashSet<Key>, Vec<Part>), CacheError> {
    let (as_brought, mut pending) =
        (platforms.is_none(), vec![(Part::from(key.clone()), platforms.unwrap_or_default().to_vec())]);
    let (mut seen, mut missing) = (HashSet::new(), Vec::new());
    while let Some((part, mut platforms)) = pending.pop() {
        if !seen.insert(part.key.clone()) {
            continue;
        }
        let Some(entry) = store.get(&part.key) else {
            missing.extend(part.required.then_some(part));
            continue;
        };
        if as_brought && platforms.is_empty() {
            platforms.extend(entry.platforms.iter().cloned());
        }
        let signatures = entry.children.iter().filter(|child| child.is_signature() && store.get(child).is_some());
        pending.extend(signatures.map(|signature| (signature.clone().into(), Vec::new())));
        let parts = match Complete::open(store, entry).await {
            Ok(Some(object)) => match parts_of(&object, &platforms).await {
                Err(error @ CacheError::Fetch(_)) => return Err(error),
                parts => parts.ok(),
            },
            _ => None,
        };
        match parts {
            Some(parts) => pending.extend(parts.into_iter().map(|part| (part, platforms.clone()))),
            None => missing.push(part),
        }
    }
    seen.retain(|key| store.get(key).is_some());
    Ok((seen, missing))
}
