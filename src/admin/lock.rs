//! `list --lock`: each chosen thing as a REF with its digest.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::running::Running;
use super::selection::Selection;
use crate::command::{CommandError, refuse};
use crate::model::{Digest, Key, Kind, Platforms, Reference};

pub(super) async fn lock(running: &Arc<Running>, selection: &Selection) -> Result<Vec<String>, CommandError> {
    let (named, others) = selection.named_and_others(&running.cache).await?;
    running.blocking(move |running| lines(running, &named, &others)).await
}

/// What a list names must be whole, as for `export`. Of the `others`, what is not whole is left out.
fn lines(running: &Running, named: &[Key], others: &[Key]) -> Result<Vec<String>, CommandError> {
    let store = running.cache.store();
    running.require_stored(named)?;
    let mut digests = BTreeMap::<Key, Digest>::new();
    // Returns why it cannot be locked, if so.
    let mut add = |name: &Key| {
        let survey = store.survey(name);
        if !survey.is_usable() {
            return Some(format!("{name} {}", survey.shortfall(&Platforms::All)));
        }
        // An image's digest covers its layers, but a script's does not cover its kernel.
        let own =
            survey.parts_for(&Platforms::All).filter(|part| part.name == *name || !part.name.kind().is_registry());
        digests.extend(own.filter_map(|part| Some((part.name.clone(), part.content?.digest))));
        None
    };
    let not_whole: Vec<String> = named.iter().filter_map(&mut add).collect();
    CommandError::unless_empty("seed these again, since they are not whole", not_whole)?;
    for cause in others.iter().filter_map(add) {
        running.reporter.warn(format_args!("left out, since it is not whole: {cause}"));
    }
    if digests.is_empty() {
        return refuse("there is nothing to lock; check --data-dir, or `seed` it first");
    }
    let tags = digests.iter().filter(|(name, _)| name.kind() == Kind::Tag);
    let tagged: HashSet<Key> =
        tags.filter_map(|(tag, digest)| Some(Key::manifest(tag.repository()?, *digest))).collect();
    let distinct = digests.iter().filter(|(name, _)| !tagged.contains(name));
    Ok(distinct.map(|(name, digest)| Reference::spell_locked(name, *digest)).collect())
}
