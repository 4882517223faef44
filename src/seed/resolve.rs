//! From a seed's spec to its names: the ID of a schematic file, and the releases that a range of versions means.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use semver::Version;

use super::seeder::Seeder;
use super::spec::{Matrix, Schematic, SeedSpec};
use crate::cache::{Cache, Need, blocking};
use crate::command::{CommandError, Context, refuse};
use crate::model::{Key, NameError, Reference, VersionRange, parse_version};

impl Seeder {
    /// Asks upstream, or offline the store and the peers.
    pub(super) async fn resolve(&self, spec: &SeedSpec) -> Result<Vec<Reference>, CommandError> {
        let Self { cache, caller, .. } = self;
        let upstreams = cache.upstreams_for(caller);
        let SeedSpec::Matrix { schematic, matrix } = spec else {
            let named = from_store(cache, spec, Newest::Whole).await?.into_iter().flatten();
            return Ok(named.map(|reference| upstreams.settings().canonical_reference(reference)).collect());
        };
        let id = match schematic {
            Schematic::Id(id) => id.clone(),
            Schematic::File { body, .. } => cache.post_schematic(body.clone().into(), caller).await?.0.id,
        };
        let versions = if !spec.follows_releases() || (upstreams.is_offline() && upstreams.peers().is_none()) {
            stored_versions(cache, matrix, &id, Newest::Whole)
        } else if upstreams.is_offline() {
            versions_here_or_at_peers(cache, matrix, &id).await
        } else {
            let name = "/versions".parse()?;
            let list = cache.get(&name, caller, Need::Stored).await.context("cannot get the list of versions")?;
            self.reporter.warn_if_stale(&name, &list);
            listed_versions(matrix, &list.as_complete()?.bytes().await?)?
        };
        match versions {
            Ok(versions) => Ok(names(cache, matrix, &id, &versions)?),
            Err(range) if upstreams.is_offline() => {
                refuse(format_args!("no release of {range} is stored; seed it where there is a network"))
            }
            Err(range) => refuse(format_args!("upstream lists no release of {range}; check the version")),
        }
    }
}

/// Which stored releases a range means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Newest {
    /// The newest that have all of the entry's names, or else the newest that have any.
    Whole,
    /// Those, and any newer one that is still arriving. A range with no stored release means none.
    WholeOrArriving,
}

/// Asks nobody. `None` if the store does not know the schematic file, or has no release of a range.
pub(crate) async fn from_store(
    cache: &Cache,
    spec: &SeedSpec,
    newest: Newest,
) -> Result<Option<Vec<Reference>>, CommandError> {
    let (schematic, matrix) = match spec {
        SeedSpec::Name(reference) => {
            return Ok(Some(vec![cache.stored_form(reference.clone())]));
        }
        SeedSpec::Matrix { schematic, matrix } => (schematic, matrix),
    };
    let Some(id) = known_id(cache, schematic).await? else { return Ok(None) };
    Ok(stored_versions(cache, matrix, &id, newest)
        .ok()
        .map(|versions| names(cache, matrix, &id, &versions))
        .transpose()?)
}

/// What an online seed would name, going by the stored list of versions. `None` if that cannot be told.
pub(super) async fn from_stored_list(cache: &Cache, spec: &SeedSpec) -> Result<Option<Vec<Reference>>, CommandError> {
    let (SeedSpec::Matrix { schematic, matrix }, true) = (spec, spec.follows_releases()) else {
        return from_store(cache, spec, Newest::Whole).await;
    };
    let Some((id, list)) = known_id(cache, schematic).await?.zip(cache.store().get(&"/versions".parse()?)) else {
        return Ok(None);
    };
    let store = Arc::clone(cache.store());
    let Some(list) = blocking(move || store.read_document(&list)).await? else { return Ok(None) };
    Ok(listed_versions(matrix, &list)?.ok().map(|versions| names(cache, matrix, &id, &versions)).transpose()?)
}

/// What an entry names among `offered`, such as a bundle's names, if its schematic has this `id`.
pub(crate) fn among(cache: &Cache, matrix: &Matrix, id: &str, offered: &HashSet<&Key>) -> Vec<Reference> {
    let keys = |version: &Version| names(cache, matrix, id, std::slice::from_ref(version)).unwrap_or_default();
    let mut known: BTreeSet<Version> = offered.iter().filter_map(|name| parse_version(name.talos_version()?)).collect();
    known.retain(|version| keys(version).iter().any(|reference| offered.contains(&reference.key)));
    let versions = pick(matrix, &known, |newest_first| Some(newest_first.into_iter().take(matrix.keep()).collect()));
    names(cache, matrix, id, &versions.unwrap_or_default()).unwrap_or_default()
}

fn names(cache: &Cache, matrix: &Matrix, id: &str, versions: &[Version]) -> Result<Vec<Reference>, NameError> {
    Ok(matrix.keys(id, versions)?.into_iter().map(|reference| cache.stored_form(reference)).collect())
}

pub(crate) async fn known_id(cache: &Cache, schematic: &Schematic) -> Result<Option<String>, CommandError> {
    Ok(match schematic {
        Schematic::Id(id) => Some(id.clone()),
        Schematic::File { body, .. } => {
            cache.recognise_schematic(body.clone().into()).await?.map(|entry| entry.name.last_segment().into_owned())
        }
    })
}

/// The error is the range that has no release.
type Versions = Result<Vec<Version>, VersionRange>;

fn listed_versions(matrix: &Matrix, list: &[u8]) -> Result<Versions, CommandError> {
    let Ok(names) = serde_json::from_slice::<Vec<String>>(list) else {
        return refuse("upstream's /versions is not a list of versions; check --upstream");
    };
    let listed = names.iter().filter_map(|name| parse_version(name)).collect();
    Ok(newest_of(matrix, &listed))
}

fn newest_of(matrix: &Matrix, known: &BTreeSet<Version>) -> Versions {
    pick(matrix, known, |newest_first| {
        Some(newest_first.into_iter().take(matrix.keep()).collect::<Vec<_>>()).filter(|chosen| !chosen.is_empty())
    })
}

/// So that a new offline pod settles on the releases of the one that it replaces.
async fn versions_here_or_at_peers(cache: &Cache, matrix: &Matrix, id: &str) -> Versions {
    let mut known = BTreeSet::from_iter(stored_versions(cache, matrix, id, Newest::Whole).unwrap_or_default());
    let lists = cache.peers_lists_of_versions().await;
    let listed = lists.iter().flat_map(|list| serde_json::from_slice::<Vec<String>>(list).unwrap_or_default());
    let listed: BTreeSet<Version> = listed.filter_map(|name| parse_version(&name)).collect();
    for version in listed.into_iter().filter(|version| matrix.ranges().any(|range| range.contains(version))) {
        let references = names(cache, matrix, id, std::slice::from_ref(&version)).unwrap_or_default();
        if stream::iter(references).all(|name| async move { cache.is_pinned_by_peer(&name.key).await }).await {
            known.insert(version);
        }
    }
    newest_of(matrix, &known)
}

fn stored_versions(cache: &Cache, matrix: &Matrix, id: &str, newest: Newest) -> Versions {
    if let Some(exact) = matrix.exact_versions() {
        return Ok(exact);
    }
    let own = cache
        .store()
        .entries(|entry| entry.name.talos_version().is_some() && entry.name.schematic_ids().any(|other| other == id));
    let is_stored = |reference: &Reference| cache.store().get(&reference.key).is_some();
    let keys = |version: &Version| names(cache, matrix, id, std::slice::from_ref(version)).unwrap_or_default();
    let mut stored: BTreeSet<Version> =
        own.iter().filter_map(|entry| parse_version(entry.name.talos_version()?)).collect();
    stored.retain(|version| keys(version).iter().any(is_stored));
    // A client's pull stores a tag without its layers, and `import` or `pin` may have pinned it like that.
    let is_whole = |key: &Key| {
        cache
            .store()
            .get(key)
            .is_some_and(|entry| !key.kind().is_document() || (entry.pinned && cache.store().survey(key).is_complete()))
    };
    pick(matrix, &stored, |any| {
        let whole = any.iter().filter(|version| keys(version).iter().all(|reference| is_whole(&reference.key)));
        let whole: Vec<Version> = whole.take(matrix.keep()).cloned().collect();
        match (newest, whole.last()) {
            (Newest::WholeOrArriving, oldest) => {
                Some(any.into_iter().filter(|version| oldest.is_none_or(|oldest| version >= oldest)).collect())
            }
            (Newest::Whole, Some(_)) => Some(whole),
            (Newest::Whole, None) => (!any.is_empty()).then(|| any.into_iter().take(matrix.keep()).collect()),
        }
    })
}

/// `choose` gets the releases among `known` that a range contains, newest first.
fn pick(matrix: &Matrix, known: &BTreeSet<Version>, choose: impl Fn(Vec<Version>) -> Option<Vec<Version>>) -> Versions {
    let mut chosen = Vec::new();
    for range in matrix.ranges() {
        if let VersionRange::Exact(version) = range {
            chosen.push(version);
        } else {
            let releases = known.iter().rev().filter(|version| version.pre.is_empty() && range.contains(version));
            chosen.extend(choose(releases.cloned().collect()).ok_or(range)?);
        }
    }
    Ok(chosen)
}
