//! `export`: choosing what is whole, and writing it.

use std::collections::BTreeSet;
use std::fs::File;

use super::running::Running;
use crate::bundle::{self, Choice};
use crate::command::{CommandError, refuse};
use crate::model::{Digest, Key, Platform, Platforms};
use crate::seed::companions;

/// What is to be exported.
pub(super) struct Wanted {
    /// By a REF or a list, so each must be whole.
    pub(super) named: Vec<Key>,
    /// By a filter or by default, so any that is not whole is left out.
    pub(super) others: Vec<Key>,
    pub(super) platforms: Platforms,
    /// Whether a named image must have every one of them.
    pub(super) requires_platforms: bool,
}

/// Returns the bundle's digest and size. Blocks.
pub(super) fn export(
    running: &Running,
    file: File,
    Wanted { named, others, platforms, requires_platforms }: &Wanted,
    known: &BTreeSet<Digest>,
) -> Result<(Digest, u64), CommandError> {
    let Running { cache, reporter, hold, .. } = running;
    running.require_stored(named)?;
    if named.is_empty() && others.is_empty() {
        return refuse("the store is empty; check --data-dir, or `seed` it first");
    }
    let mut choice = Choice::new(cache.store(), hold, platforms);
    let mut along = BTreeSet::new();
    // Returns why it cannot be exported, if so.
    let mut offer = |name: &Key| match choice.offer(name) {
        Err(survey) => Some(format!("{name} {}", survey.shortfall(platforms))),
        Ok(survey) => {
            let absent = survey.not_offered(platforms);
            if !absent.is_empty() && *requires_platforms && named.contains(name) {
                return Some(format!("{name} has no {}; leave that out of --platform", Platform::join(absent)));
            } else if !absent.is_empty() {
                reporter.warn(format_args!("{name} has no {}", Platform::join(absent)));
            } else if *platforms == Platforms::All && !survey.is_complete() {
                let shortfall = survey.shortfall(&survey.as_brought());
                let whole = Platform::join(&survey.whole_platforms());
                reporter.warn(format_args!("{name} {shortfall}, so it goes only for {whole}; `seed` fetches them"));
            }
            along.extend(companions(name));
            None
        }
    };
    let not_whole: Vec<String> = named.iter().filter_map(&mut offer).collect();
    CommandError::unless_empty("nothing was written; seed these again, since they are not whole", not_whole)?;
    for cause in others.iter().filter_map(offer) {
        reporter.warn(format_args!("left out, since it is not whole: {cause}"));
    }
    if choice.is_empty() {
        return refuse("nothing that was chosen is whole; `seed` it first");
    }
    for companion in along {
        // Tools ask for these, but no machine needs them.
        let _ = choice.offer(&companion);
    }
    bundle::export(cache.verifier(), &choice, known, file, reporter)
}
