//! Which stored names a command is about.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cache::{Cache, blocking};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::model::{Key, Reference, VersionRange, parse_version, text};
use crate::seed::{Newest, SeedSpec, from_store};

/// The names given, and whatever passes every kind of filter that is given.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub(crate) references: Vec<Reference>,
    pub(crate) versions: Vec<VersionRange>,
    /// Starts of schematic IDs.
    pub(crate) schematics: Vec<String>,
    pub(crate) listed: Option<Vec<SeedSpec>>,
}

impl Selection {
    pub(crate) fn is_empty(&self) -> bool {
        self.references.is_empty() && !self.has_filter()
    }

    fn has_filter(&self) -> bool {
        !self.versions.is_empty() || !self.schematics.is_empty() || self.listed.is_some()
    }

    /// Fails if the filters choose nothing. The result has the given and listed names even if they are not stored.
    pub(super) async fn require(&self, cache: &Arc<Cache>) -> Result<Vec<Key>, CommandError> {
        self.check_locks(cache)?;
        let mut keys = stored_names(cache, self.references.clone());
        if self.has_filter() {
            let chosen = self.filter(cache).await?;
            if chosen.is_empty() {
                return refuse("nothing stored matches; `list` shows what is");
            }
            keys.extend(chosen);
        }
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        Ok(keys)
    }

    /// What a REF or a list names, and what only a filter chooses. An empty selection chooses all.
    pub(super) async fn named_and_others(&self, cache: &Arc<Cache>) -> Result<(Vec<Key>, Vec<Key>), CommandError> {
        if self.is_empty() {
            return Ok((Vec::new(), self.filter(cache).await?));
        }
        self.check_tags(cache)?;
        let given: HashSet<Key> = stored_names(cache, self.references.clone()).into_iter().collect();
        Ok(self.require(cache).await?.into_iter().partition(|key| self.listed.is_some() || given.contains(key)))
    }

    /// A range means the newest release that is whole, which is not the one that a failed seed was bringing.
    pub(super) async fn warn_of_unfinished_releases(
        &self,
        cache: &Cache,
        reporter: &Reporter,
    ) -> Result<(), CommandError> {
        for spec in self.listed.iter().flatten().filter(|spec| spec.follows_releases()) {
            let whole = from_store(cache, spec, Newest::Whole).await?.unwrap_or_default();
            let begun = from_store(cache, spec, Newest::WholeOrArriving).await?.unwrap_or_default();
            if let Some(newer) = begun.iter().find(|name| !whole.contains(name)) {
                reporter.warn(format_args!(
                    "{spec} means an older release, since that of {newer} is not whole; seed it again"
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn filter(&self, cache: &Arc<Cache>) -> Result<Vec<Key>, CommandError> {
        let store = Arc::clone(cache.store());
        let stored: Vec<Key> =
            blocking(move || store.roots().iter().map(|root| root.entry.name.clone()).collect()).await?;
        self.check_prefixes(stored.iter())?;
        let mut keys = match &self.listed {
            Some(specs) => stored_names(cache, listed_references(cache, specs, Newest::Whole).await?),
            None => stored,
        };
        keys.retain(|key| self.passes_filters(key));
        Ok(keys)
    }

    /// Fails if the start of an ID fits more than one schematic among `names`.
    pub(super) fn check_prefixes<'a>(&self, names: impl Iterator<Item = &'a Key>) -> Result<(), CommandError> {
        let known: BTreeSet<&str> = names.flat_map(Key::guarded_schematic_ids).collect();
        for prefix in &self.schematics {
            let ids: Vec<&&str> = known.iter().filter(|id| id.starts_with(prefix)).collect();
            if ids.len() > 1 {
                let ids = text::listed(&ids);
                return Err(CommandError::Usage(format!(
                    "--schematic {prefix} is ambiguous; give more digits of one of these{ids}"
                )));
            }
        }
        Ok(())
    }

    /// Whether `--talos` and `--schematic` let it by.
    pub(super) fn passes_filters(&self, key: &Key) -> bool {
        let in_range = |version| self.versions.iter().any(|range| range.contains(&version));
        let has_prefix = |id: &str| self.schematics.iter().any(|prefix| id.starts_with(prefix));
        (self.versions.is_empty() || key.release().and_then(parse_version).is_some_and(in_range))
            && (self.schematics.is_empty() || key.guarded_schematic_ids().any(has_prefix))
    }

    /// Fails if a file is stored with other bytes than its REF gives. An image's REF names its manifest instead.
    fn check_locks(&self, cache: &Cache) -> Result<(), CommandError> {
        let differing = self.spelled_out().filter_map(|reference| {
            let locked = reference.lock?;
            let stored = cache.store().get(&cache.source_of(reference.key.clone()))?.digest;
            (stored != locked).then(|| format!("{reference}: the store has {stored}, and its REF gives {locked}"))
        });
        CommandError::unless_empty("these are stored with other bytes; `remove` them, and seed them again", differing)
    }

    /// Fails if a list's `NAME:TAG@DIGEST` would lose its tag, which has moved. One tag may be listed with several digests.
    fn check_tags(&self, cache: &Cache) -> Result<(), CommandError> {
        let references: Vec<Reference> = self.spelled_out().map(|given| cache.stored_form(given.clone())).collect();
        let kept: HashSet<Key> = stored_names(cache, references.clone()).into_iter().collect();
        let moved = references.iter().filter(|_| self.listed.is_some()).filter_map(|reference| {
            let tag = reference.tag.as_ref().filter(|tag| !kept.contains(tag))?;
            let stored = cache.store().get(tag)?.digest;
            Some(format!("{tag}: the store has {stored}, and the list gives {}", reference.locked_digest()?))
        });
        CommandError::unless_empty("these tags have moved; seed the list again, or make a new lock", moved)
    }

    /// The given REFs, and the listed ones that pass the filters.
    fn spelled_out(&self) -> impl Iterator<Item = &Reference> {
        let listed = self.listed.iter().flatten().filter_map(|spec| match spec {
            SeedSpec::Name(reference) if self.passes_filters(&reference.key) => Some(reference),
            _ => None,
        });
        self.references.iter().chain(listed)
    }
}

/// Fails if the store cannot tell what a spec names.
pub(super) async fn listed_references(
    cache: &Cache,
    specs: &[SeedSpec],
    newest: Newest,
) -> Result<Vec<Reference>, CommandError> {
    let mut references = Vec::new();
    for spec in specs {
        let Some(named) = from_store(cache, spec, newest).await.context(spec)? else {
            return refuse(format_args!(
                "the store cannot tell what {spec} names; seed it first, or give IDs and exact versions"
            ));
        };
        references.extend(named);
    }
    Ok(references)
}

/// `NAME:TAG@DIGEST` names the manifest, and also the tag if that has this digest.
fn stored_names(cache: &Cache, references: Vec<Reference>) -> Vec<Key> {
    let references =
        references.into_iter().map(|reference| cache.upstreams().settings().canonical_reference(reference));
    let names = references.flat_map(|Reference { key, tag, .. }| {
        let tag = tag.filter(|tag| cache.store().get(tag).map(|entry| entry.digest) == key.digest());
        tag.into_iter().chain([key])
    });
    names.collect()
}
