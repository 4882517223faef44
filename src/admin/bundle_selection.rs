//! What `--talos`, `--schematic` and `-f` choose of a bundle.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::selection::Selection;
use crate::bundle::{Chooser, Offer};
use crate::cache::Cache;
use crate::command::{CommandError, Reporter, refuse};
use crate::model::{Key, Kind, Reference, schematic};
use crate::seed::{Schematic, SeedSpec, among, companions, known_id};

pub(super) struct BundleSelection<'a> {
    pub(super) selection: &'a Selection,
    pub(super) known_ids: &'a KnownIds,
    pub(super) cache: &'a Cache,
    pub(super) reporter: &'a Reporter,
}

/// The IDs of the lists' schematics, as far as they are given or the store knows them. By the schematic as displayed.
pub(super) struct KnownIds(HashMap<String, String>);

impl KnownIds {
    pub(super) async fn of(cache: &Cache, selection: &Selection) -> Result<Self, CommandError> {
        let mut ids = HashMap::new();
        for spec in selection.listed.iter().flatten() {
            if let SeedSpec::Matrix { schematic, .. } = spec {
                ids.extend(known_id(cache, schematic).await?.map(|id| (schematic.to_string(), id)));
            }
        }
        Ok(Self(ids))
    }
}

impl Chooser for BundleSelection<'_> {
    fn choose(&self, offer: &Offer<'_>) -> Result<Vec<Key>, CommandError> {
        let offered: HashSet<&Key> = offer.digests.keys().copied().collect();
        self.selection.check_prefixes(offered.iter().copied())?;
        let mut chosen = match &self.selection.listed {
            Some(specs) => self.listed(specs, offer, &offered)?,
            None => offered.iter().copied().cloned().collect(),
        };
        chosen.retain(|name| self.selection.passes_filters(name));
        if chosen.is_empty() {
            return refuse("nothing in it matches; `inspect` shows what it holds");
        }
        // Tools ask for these. One that the store has is left as it is, since nobody chose it.
        let along: BTreeSet<Key> = chosen.iter().flat_map(companions).collect();
        let is_new = |name: &Key| offered.contains(name) && self.cache.store().get(name).is_none();
        let is_at_hand = |name: &Key| offer.records.is_none_or(|records| records.get(name).is_some());
        chosen.extend(along.into_iter().filter(|name| is_new(name) && is_at_hand(name)));
        Ok(chosen)
    }
}

impl BundleSelection<'_> {
    fn listed(&self, specs: &[SeedSpec], offer: &Offer<'_>, offered: &HashSet<&Key>) -> Result<Vec<Key>, CommandError> {
        let is_final = offer.records.is_some();
        let mut chosen = Vec::new();
        let mut differing = Vec::new();
        for spec in specs {
            let references = self.resolve(spec, offer, offered);
            if is_final && references.is_empty() {
                self.reporter.warn(format_args!("the list names {spec}, of which the bundle has nothing"));
            }
            for reference in references {
                let root = reference.root();
                match (offer.digests.get(root), reference.locked_digest()) {
                    (Some(found), Some(locked)) if *found != locked => {
                        differing.push(format!("{root}: the bundle has {found}, and the list gives {locked}"));
                    }
                    (Some(_), _) => chosen.push(root.clone()),
                    (None, _) if offered.contains(&reference.key) => {
                        if is_final {
                            self.reporter.warn(format_args!("the bundle has the image of {root}, but not that tag"));
                        }
                        chosen.push(reference.key);
                    }
                    (None, _) if is_final => {
                        self.reporter.warn(format_args!("the list names {root}, which the bundle does not have"));
                    }
                    (None, _) => {}
                }
            }
        }
        CommandError::unless_empty("it is not the bundle that the list was made for", differing)?;
        Ok(chosen)
    }

    fn resolve(&self, spec: &SeedSpec, offer: &Offer<'_>, offered: &HashSet<&Key>) -> Vec<Reference> {
        match spec {
            SeedSpec::Name(reference) => vec![self.cache.stored_form(reference.clone())],
            SeedSpec::Matrix { schematic, matrix } => {
                let ids = self.possible_ids(schematic, offer);
                ids.iter().flat_map(|id| among(self.cache, matrix, id, offered)).collect()
            }
        }
    }

    /// A schematic's file that the store does not know may be any of the bundle's, until their bodies have come.
    fn possible_ids(&self, given: &Schematic, offer: &Offer<'_>) -> Vec<String> {
        let body = match (self.known_ids.0.get(&given.to_string()), given) {
            (Some(id), _) | (None, Schematic::Id(id)) => return vec![id.clone()],
            (None, Schematic::File { body, .. }) => body,
        };
        let fingerprint = schematic::fingerprint(body.as_bytes()).ok();
        let may_be_it = |name: &&&Key| match offer.records {
            None => true,
            Some(records) => {
                records.get(name).zip(fingerprint).is_some_and(|(own, given)| own.fingerprints.contains(&given))
            }
        };
        let schematics = offer.digests.keys().filter(|name| name.kind() == Kind::Schematic);
        schematics.filter(may_be_it).map(|name| name.last_segment().into_owned()).collect()
    }
}
