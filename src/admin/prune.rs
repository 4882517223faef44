//! `prune`: removing what is retired, or all that some lists do not need.

use std::collections::HashSet;
use std::sync::Arc;

use bytesize::ByteSize;

use super::running::Running;
use super::selection::listed_references;
use crate::command::{CommandError, Context};
use crate::model::Key;
use crate::seed::{Newest, SeedSpec, from_store, pinned_names};
use crate::store::{Fate, Removal};

pub(super) async fn prune(
    running: &Arc<Running>,
    listed: Option<Vec<SeedSpec>>,
    dry_run: bool,
) -> Result<(), CommandError> {
    let Running { cache, reporter, .. } = &**running;
    let references = listed_references(cache, listed.as_deref().unwrap_or_default(), Newest::WholeOrArriving).await;
    let references = references.context("nothing was removed")?;
    for absent in references.iter().filter(|reference| cache.store().get(reference.root()).is_none()) {
        reporter.warn(format_args!("the list names {absent}, which is not stored"));
    }
    for spec in listed.iter().flatten() {
        if from_store(cache, spec, Newest::Whole).await?.is_none() {
            reporter.warn(format_args!("the list names {spec}, but a range there matches no stored release"));
        }
    }
    let removals = running.blocking(move |running| {
        let store = running.cache.store();
        let mut wanted: HashSet<Key> = pinned_names(&references).collect();
        if listed.is_none() {
            wanted.extend(
                store.entries(|entry| entry.pinned && !entry.is_retired()).iter().map(|entry| entry.name.clone()),
            );
        }
        // A retired kernel may still be part of a current script.
        let needed: HashSet<Key> = store.closure(&wanted).iter().map(|entry| entry.name.clone()).collect();
        let roots = store.roots().into_iter().map(|root| root.entry);
        let unneeded = roots.filter(|entry| !needed.contains(&entry.name) && (listed.is_some() || entry.is_retired()));
        Ok(store.prune(&unneeded.map(|entry| entry.name.clone()).collect::<Vec<_>>(), &wanted, dry_run)?)
    });
    let (verb, total_verb) = if dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    let mut total = 0;
    for Removal { name, fate } in removals.await? {
        match fate {
            Fate::Removed { freed } => {
                reporter.result(format_args!("{verb} {name} ({})", ByteSize(freed)));
                total += freed;
            }
            Fate::Held => {
                reporter.warn(format_args!("{name} stays, since a running command is using it; prune again later"));
            }
            Fate::Listed => {}
        }
    }
    reporter.result(format_args!("{total_verb} {}", ByteSize(total)));
    Ok(())
}
