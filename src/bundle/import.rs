//! Taking in a bundle: everything is staged and checked, and then named in one change.
//!
//! A dry run takes the same steps, so that it fails wherever the import would.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use serde::{Deserialize, Serialize};

use super::archive;
use super::catalog::{Catalog, Object};
use super::chooser::{self, Chooser};
use super::stored_blobs::StoredBlobs;
use super::tables::Tables;
use super::things::things;
use super::trust::Trust;
use crate::cache::ingest::{Breakage, Conflict, Incomplete, Ingest};
use crate::cache::{Cache, CacheError};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::memory::{self, Lease};
use crate::model::{Digest, Key, Kind, LARGEST_DOCUMENT, Platforms};
use crate::store::{Hold, Store};
use crate::upstream::LONGEST_SERVER;

/// What a name takes until the change is committed: its staged blob, and its record or the entry that this becomes.
const NAME_COST: usize = 1 << 10;
/// A blob up to this size may be an image's configuration, which tells its platform.
const LARGEST_CONFIGURATION: u64 = 256 << 10;
const NO_BASE: &str = "it is a delta, and this store lacks some of its base; import the earlier bundle first, or export \
    again with --since this site's `list --inventory`, or give --partial to take all but";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ImportOptions {
    pub(crate) trust: Trust,
    pub(crate) replace: bool,
    pub(crate) dry_run: bool,
    pub(crate) partial: bool,
    /// The input's, or zero if it is not known.
    pub(crate) size: u64,
}

/// What an import did, or would do.
#[derive(Default)]
pub(crate) struct Imported {
    pub(crate) things: Vec<Thing>,
    /// The names that get other bytes: those things, and their parts, such as a script's kernel.
    pub(crate) replacements: HashMap<Key, Replacement>,
    /// The things that are left out, since the store lacks their base.
    pub(crate) lacking: Vec<Key>,
    /// The names that stay as they are, since what the bundle has for them is not whole.
    pub(crate) kept_back: Vec<Key>,
    pub(crate) incomplete: Vec<Incomplete>,
    /// For a dry run, why the import would be refused.
    pub(crate) refusal: Option<CommandError>,
}

pub(crate) struct Thing {
    pub(crate) name: Key,
    /// Whether the store had all of it already.
    pub(crate) was_present: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Replacement {
    pub(crate) from: Digest,
    pub(crate) to: Digest,
}

struct Import<'a> {
    store: &'a Store,
    ingest: Ingest,
    stored: &'a StoredBlobs<'a>,
    options: &'a ImportOptions,
    /// `None` if all of the bundle is to be taken.
    chooser: Option<&'a dyn Chooser>,
    /// With a chooser, the names that it may need.
    candidates: Option<HashSet<Key>>,
    conflict: Conflict,
    /// The blobs to stage, once the catalog is known.
    wanted: Option<HashSet<Digest>>,
    /// Those of them that are documents, and larger than any usual configuration.
    documents: HashSet<Digest>,
    /// The blobs that were hashed and not staged.
    hashed: HashSet<Digest>,
    lease: Lease,
    imported: Imported,
}

/// `hold` keeps the stored blobs that the bundle names, and then all that was imported.
pub(crate) fn import(
    cache: &Cache,
    bundle: impl Read,
    options: &ImportOptions,
    chooser: Option<&dyn Chooser>,
    hold: &Hold,
    reporter: &Reporter,
) -> Result<Imported, CommandError> {
    let stored = StoredBlobs::new(cache.verifier(), hold);
    let import = Import {
        store: cache.store(),
        ingest: cache.begin_ingest(if options.dry_run { reporter.dry_route() } else { reporter.route() }),
        stored: &stored,
        options,
        chooser,
        candidates: None,
        conflict: if options.replace { Conflict::Replace } else { Conflict::Refuse { except: Kind::is_document } },
        wanted: None,
        documents: HashSet::new(),
        hashed: HashSet::new(),
        lease: Lease::default(),
        imported: Imported::default(),
    };
    let outcome = import.run(reporter.meter("reading", options.size).wrap(bundle));
    if !options.dry_run {
        stored.set_aside_damaged();
        for thing in outcome.iter().flat_map(|imported| &imported.things) {
            hold.add(&thing.name);
        }
    }
    outcome
}

impl Import<'_> {
    fn run(mut self, bundle: impl Read) -> Result<Imported, CommandError> {
        let catalog = self.read(bundle)?;
        self.name_all(catalog)?;
        self.note_changes();
        self.commit()
    }

    /// Stops an import. A dry run goes on, to say what else would happen.
    fn check(&mut self, verdict: Result<(), CommandError>) -> Result<(), CommandError> {
        match verdict {
            Err(refusal) if self.options.dry_run => {
                self.imported.refusal.get_or_insert(refusal);
                Ok(())
            }
            verdict => verdict,
        }
    }

    fn read(&mut self, bundle: impl Read) -> Result<Catalog, CommandError> {
        let mut tables = Tables::default();
        let mut hasher = self.options.trust.hasher()?;
        archive::walk(bundle, hasher.as_mut(), archive::bundle_member, |member, size, content| {
            tables.receive(member, size, content, |digest, content| self.receive_blob(digest, size, content))?;
            if let Some(catalog) = tables.catalog.as_ref().filter(|_| self.wanted.is_none()) {
                self.accept_catalog(catalog)?;
            }
            Ok(true)
        })?;
        if let Some(hasher) = hasher {
            self.options.trust.check(hasher.digest())?;
        }
        tables.finish()
    }

    /// Refuses what can be refused before the bytes come, and decides which of them to stage.
    fn accept_catalog(&mut self, catalog: &Catalog) -> Result<(), CommandError> {
        self.lease = memory::take_blocking(catalog.objects.len() * NAME_COST)?;
        self.candidates = self.chooser.map(|chooser| chooser::candidates(chooser, &catalog.objects)).transpose()?;
        let absent =
            catalog.objects.iter().filter(|object| self.is_candidate(object) && !self.stored.has(object.digest));
        let (lacking, mut carried): (Vec<_>, Vec<_>) =
            absent.partition(|object| catalog.omitted.contains(&object.digest));
        // With a chooser, what would stand in the way may belong to something that it does not take.
        if self.chooser.is_none() {
            self.refuse_early(catalog, &lacking, &mut carried)?;
        }
        if self.options.dry_run {
            // It stages only some of them, so it would not find this out as the import does.
            let verdict = self.store.check_room_now(self.unstaged_size(&carried));
            self.check(verdict.map_err(CommandError::from))?;
            // A layer has no check but its digest.
            carried.retain(|object| object.name.kind() != Kind::Blob || object.size <= LARGEST_DOCUMENT);
        }
        let large_documents =
            carried.iter().filter(|object| object.name.kind().is_document() && object.size > LARGEST_CONFIGURATION);
        self.documents = large_documents.map(|object| object.digest).collect();
        self.wanted = Some(carried.iter().map(|object| object.digest).collect());
        Ok(())
    }

    /// The store has neither the `lacking` objects, which a delta leaves out, nor the `carried` ones.
    fn refuse_early(
        &mut self,
        catalog: &Catalog,
        lacking: &[&Object],
        carried: &mut Vec<&Object>,
    ) -> Result<(), CommandError> {
        if !lacking.is_empty() && !self.options.partial {
            if lacking.iter().all(|object| !object.name.kind().is_registry()) {
                self.check(CommandError::unless_empty(NO_BASE, lacking.iter().map(|object| &object.name)))?;
            }
            // Nothing will be stored. The manifests still say which images are lacking.
            carried.retain(|object| object.name.kind().is_document());
        } else {
            let lacking: HashSet<&Key> = lacking.iter().map(|object| &object.name).collect();
            let incoming = catalog.objects.iter().filter(|object| !lacking.contains(&object.name));
            let verdict =
                self.conflict.refuse(incoming.map(|object| (&object.name, object.digest)), |key| self.store.get(key));
            self.check(verdict.map_err(CommandError::from))?;
            self.store.check_room(self.unstaged_size(carried))?;
        }
        Ok(())
    }

    fn unstaged_size(&self, objects: &[&Object]) -> u64 {
        let unstaged = objects.iter().filter(|object| !self.ingest.has(object.digest));
        let sizes: HashMap<Digest, u64> = unstaged.map(|object| (object.digest, object.size)).collect();
        sizes.into_values().fold(0, u64::saturating_add)
    }

    fn receive_blob(&mut self, digest: Digest, size: u64, content: &mut dyn Read) -> Result<(), CommandError> {
        let is_wanted = match &self.wanted {
            Some(wanted) => wanted.contains(&digest),
            None => !self.stored.has(digest),
        };
        // A dry run evicts nothing, so it checks less of a large file for which the volume has no free space.
        let must_be_read = size <= LARGEST_CONFIGURATION || self.documents.contains(&digest) || self.wanted.is_none();
        let has_room =
            || !self.options.dry_run || (must_be_read && size <= LARGEST_DOCUMENT) || self.store.has_free_space(size);
        let found = if is_wanted && !self.ingest.has(digest) && has_room() {
            self.ingest.read(content, Some(size))
        } else {
            self.hashed.insert(digest);
            self.ingest.skip(content, size)
        };
        archive::check_blob(digest, found.context(format_args!("its blob {digest}"))?)
    }

    fn is_candidate(&self, object: &Object) -> bool {
        self.candidates.as_ref().is_none_or(|candidates| candidates.contains(&object.name))
    }

    fn can_open(&self, digest: Digest) -> bool {
        self.ingest.has(digest) || self.stored.has(digest)
    }

    fn is_absent(&self, object: &Object) -> bool {
        !self.can_open(object.digest) && !self.hashed.contains(&object.digest)
    }

    /// Names all that is chosen, and that the store has the base for.
    fn name_all(&mut self, mut catalog: Catalog) -> Result<(), CommandError> {
        let candidates: Vec<&Object> = catalog.objects.iter().filter(|object| self.is_candidate(object)).collect();
        let (absent, present): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|object| self.is_absent(object));
        let lost = absent.iter().filter(|object| !catalog.omitted.contains(&object.digest));
        CommandError::unless_empty("it is incomplete: it lacks the blobs of", lost)?;
        for object in present {
            self.name(object)?;
        }
        if let Some(chooser) = self.chooser {
            self.keep_only_the_chosen(chooser, &mut catalog)?;
        }
        let omitted: Vec<&Object> =
            catalog.objects.iter().filter(|object| self.ingest.records.get(&object.name).is_none()).collect();
        let absent: HashSet<&Key> = omitted.iter().map(|object| &object.name).collect();
        if !absent.is_empty() {
            self.leave_out_what_lacks_its_base(&catalog.objects, &absent);
            if self.imported.lacking.is_empty() {
                self.imported.lacking = omitted.iter().map(|object| object.name.clone()).collect();
            }
            if !self.options.partial {
                self.check(CommandError::unless_empty(NO_BASE, &self.imported.lacking))?;
            }
        }
        self.ingest.records.settle_platforms();
        Ok(())
    }

    fn keep_only_the_chosen(&mut self, chooser: &dyn Chooser, catalog: &mut Catalog) -> Result<(), CommandError> {
        let needed = chooser::needed(chooser, &catalog.objects, &self.ingest.records)?;
        catalog.objects.retain(|object| needed.contains(&object.name));
        self.ingest.records.retain(&needed);
        let incoming = self.ingest.records.iter().map(|record| (&record.name, record.digest));
        let verdict = self.conflict.refuse(incoming, |key| self.store.get(key));
        self.check(verdict.map_err(CommandError::from))
    }

    fn name(&mut self, object: &Object) -> Result<(), CommandError> {
        let Object { name, digest, size, .. } = object;
        let named = if self.can_open(*digest) {
            self.ingest.name(name, *digest, object.media_type.as_deref())
        } else {
            self.ingest.assume(name, *digest, *size)
        };
        let record = named.context(name)?;
        record.platforms.clone_from(&object.platforms);
        record.server =
            object.server.clone().filter(|server| name.kind() == Kind::Versions && server.len() <= LONGEST_SERVER);
        if record.digest == *digest && record.size != *size {
            return refuse(format_args!("{name}: its size is wrong"));
        }
        Ok(())
    }

    /// Keeps the things that have no `absent` part, signatures included.
    fn leave_out_what_lacks_its_base(&mut self, objects: &[Object], absent: &HashSet<&Key>) {
        let records = &self.ingest.records;
        let lists_absent = |name: &Key| {
            records.get(name).is_some_and(|record| record.children.iter().any(|child| absent.contains(child)))
        };
        let mut kept = HashSet::new();
        for Object { name: thing, .. } in things(objects, records, absent) {
            let survey = records.survey(thing);
            let parts: Vec<Key> = survey.parts_for(&Platforms::All).map(|part| part.name.clone()).collect();
            if absent.contains(thing) || parts.iter().any(lists_absent) {
                self.imported.lacking.push(thing.clone());
            } else {
                kept.extend(parts);
            }
        }
        self.ingest.records.retain(&kept);
    }

    /// Compares the names with the store's. A damaged copy of the same bytes counts as nothing.
    fn note_changes(&mut self) {
        let records = &self.ingest.records;
        let mut changed = HashSet::new();
        for record in records.iter() {
            match self.store.get(&record.name).map(|stored| stored.digest) {
                Some(digest) if digest == record.digest && self.stored.has(digest) => continue,
                Some(from) if from != record.digest => {
                    self.imported.replacements.insert(record.name.clone(), Replacement { from, to: record.digest });
                }
                _ => {}
            }
            changed.insert(&record.name);
        }
        for name in records.roots() {
            let was_present =
                !records.survey(&name).parts_for(&Platforms::All).any(|part| changed.contains(&part.name));
            self.imported.things.push(Thing { name, was_present });
        }
    }

    fn commit(self) -> Result<Imported, CommandError> {
        let Self { ingest, options, mut imported, .. } = self;
        // A dry run has noted any conflict, and goes on to see the rest.
        let conflict = if options.dry_run { Conflict::Replace } else { self.conflict };
        let breakage = if options.partial || options.dry_run { Breakage::KeepBack } else { Breakage::Refuse };
        let committed = ingest.commit_with(conflict, breakage)?;
        if !options.partial && !committed.kept_back.is_empty() {
            imported.refusal.get_or_insert(CacheError::WouldBreak(committed.kept_back.clone()).into());
        }
        imported.things.retain(|thing| !committed.kept_back.contains(&thing.name));
        imported.replacements.retain(|name, _| !committed.kept_back.contains(name));
        Ok(Imported { kept_back: committed.kept_back, incomplete: committed.incomplete, ..imported })
    }
}
