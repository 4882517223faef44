//! Taking in a bundle: everything is staged and checked, and then named in one change.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive;
use super::catalog::{Catalog, Object};
use super::tables::Tables;
use super::trust::Trust;
use super::wholeness::{self, Wholeness};
use crate::cache::ingest::{Conflict, Ingest, describe};
use crate::cache::{Cache, Verifier};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::memory::{self, Lease};
use crate::model::{Digest, Key, Kind, LARGEST_DOCUMENT, clamp};
use crate::store::Entry;
use crate::upstream::LONGEST_SERVER;

/// What a name takes until the change is committed: its staged blob, its record and its part of the journal's line.
const NAME_COST: usize = 2 << 10;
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
pub(crate) struct Imported {
    /// The things that it pins.
    pub(crate) names: Vec<Key>,
    /// For each name that was new, not whole or had other bytes: the digest before, if any, and after.
    pub(crate) changes: HashMap<Key, (Option<Digest>, Digest)>,
    pub(crate) lacking: Vec<Key>,
}

impl Imported {
    /// The parts of those things that get other bytes, such as a script's kernel.
    pub(crate) fn replaced_parts(&self) -> BTreeSet<&Key> {
        let mut replaced: BTreeSet<&Key> =
            self.changes.iter().filter(|(_, (before, _))| before.is_some()).map(|(name, _)| name).collect();
        for name in &self.names {
            replaced.remove(name);
        }
        replaced
    }
}

struct Import<'a> {
    ingest: Ingest,
    stored: StoredBlobs<'a>,
    options: &'a ImportOptions,
    conflict: Conflict,
    /// The blobs to stage, once the catalog is known.
    needed: Option<HashSet<Digest>>,
    /// The blobs that were checked and not staged.
    seen: HashSet<Digest>,
    lease: Lease,
}

/// An entry for each stored blob, and whether that is sound. Importing a bundle again is how a site mends one.
struct StoredBlobs<'a>(&'a Verifier, HashMap<Digest, (Arc<Entry>, OnceCell<bool>)>);

impl StoredBlobs<'_> {
    /// Hashes the stored copy, once.
    fn has(&self, digest: Digest) -> bool {
        self.1.get(&digest).is_some_and(|(entry, sound)| *sound.get_or_init(|| self.0.store.is_sound(entry)))
    }

    /// Sets aside the blobs that were found damaged and that the bundle did not replace.
    fn set_aside_damaged(&self) {
        for (entry, _) in self.1.values().filter(|(_, sound)| sound.get() == Some(&false)) {
            let _ = self.0.verify(entry, false, |_| {});
        }
    }
}

pub(crate) fn import(
    cache: &Cache,
    bundle: impl Read,
    options: &ImportOptions,
    reporter: &Reporter,
) -> Result<Imported, CommandError> {
    let stored = cache.store.entries(|_| true).into_iter().map(|entry| (entry.digest, (entry, OnceCell::new())));
    let stored = StoredBlobs(&cache.verifier, stored.collect());
    let mut import = Import {
        ingest: cache.ingester.begin(reporter.route()),
        stored,
        options,
        conflict: if options.replace { Conflict::Replace } else { Conflict::Refuse { except: Kind::is_document } },
        needed: None,
        seen: HashSet::new(),
        lease: Lease::default(),
    };
    let named =
        import.read(reporter.meter("reading", options.size).wrap(bundle)).and_then(|catalog| import.name(catalog));
    let Import { ingest, stored, conflict, .. } = import;
    if options.dry_run {
        return named;
    }
    let outcome = named.and_then(|imported| Ok(Imported { names: ingest.commit(conflict)?, ..imported }));
    stored.set_aside_damaged();
    outcome
}

impl Import<'_> {
    fn read(&mut self, bundle: impl Read) -> Result<Catalog, CommandError> {
        let (mut tables, mut hasher) = (Tables::default(), self.options.trust.hasher()?);
        archive::walk(bundle, hasher.as_mut(), archive::bundle_member, |member, size, content| {
            tables.receive(member, size, content, |digest, content| self.receive_blob(digest, size, content))?;
            if let Some(catalog) = tables.catalog.as_ref().filter(|_| self.needed.is_none()) {
                self.accept_catalog(catalog)?;
            }
            Ok(true)
        })?;
        hasher.map_or(Ok(()), |hasher| self.options.trust.check(hasher.digest()))?;
        tables.finish()
    }

    /// Refuses what can be refused before the bytes come.
    fn accept_catalog(&mut self, catalog: &Catalog) -> Result<(), CommandError> {
        let (store, &ImportOptions { dry_run, partial, .. }) = (&self.stored.0.store, self.options);
        self.lease = memory::take_blocking(catalog.objects.len() * NAME_COST)?;
        let absent = catalog.objects.iter().filter(|object| !self.stored.has(object.digest));
        let (lacking, mut carried): (Vec<_>, Vec<_>) =
            absent.partition(|object| catalog.omitted.contains(&object.digest));
        let must_refuse = !(lacking.is_empty() || partial || dry_run);
        if must_refuse && lacking.iter().all(|object| !object.name.kind().is_registry()) {
            CommandError::unless_empty(NO_BASE, lacking.iter().map(|object| &object.name))?;
        }
        if !(must_refuse || dry_run) {
            let lacking: HashSet<&Key> = lacking.iter().map(|object| &object.name).collect();
            let incoming = catalog.objects.iter().filter(|object| !lacking.contains(&object.name));
            self.conflict.refuse(incoming.map(|object| (&object.name, object.digest)), |key| store.get(key))?;
        }
        if !must_refuse {
            let sizes: HashMap<Digest, u64> = carried.iter().map(|object| (object.digest, object.size)).collect();
            store.check_room(sizes.into_values().fold(0, u64::saturating_add))?;
        }
        // If nothing will be stored, only the manifests are needed, to say which images are whole.
        carried.retain(|object| !(must_refuse || dry_run) || object.name.kind().is_document());
        self.needed = Some(carried.iter().map(|object| object.digest).collect());
        Ok(())
    }

    fn receive_blob(&mut self, digest: Digest, size: u64, content: &mut dyn Read) -> Result<(), CommandError> {
        let needed = self.needed.as_ref().map_or_else(|| !self.stored.has(digest), |needed| needed.contains(&digest));
        let found = if needed && !self.ingest.has(digest) {
            self.ingest.read(content, Some(size))
        } else {
            self.seen.insert(digest);
            self.ingest.skip(content, size)
        };
        archive::check_blob(digest, found.context(format_args!("its blob {digest}"))?)
    }

    /// Names what is whole, for the commit.
    fn name(&mut self, mut catalog: Catalog) -> Result<Imported, CommandError> {
        let is_absent = |digest| !(self.ingest.has(digest) || self.seen.contains(&digest) || self.stored.has(digest));
        let (omitted, lost): (Vec<_>, Vec<_>) = catalog
            .objects
            .iter()
            .filter(|object| is_absent(object.digest))
            .partition(|object| catalog.omitted.contains(&object.digest));
        CommandError::unless_empty("it is incomplete: it lacks the blobs of", lost)?;
        let absent: HashSet<Digest> = omitted.iter().map(|object| object.digest).collect();
        let mut imported = Imported { names: Vec::new(), changes: HashMap::new(), lacking: Vec::new() };
        let mut completed = HashSet::new();
        if !absent.is_empty() || self.options.dry_run {
            let children = self.children(&catalog.objects, &absent)?;
            let Wholeness { kept, lacking } = wholeness::judge(&catalog.objects, &absent, &children);
            if !(self.options.partial || self.options.dry_run) {
                CommandError::unless_empty(NO_BASE, &lacking)?;
            }
            let parts: HashSet<&Key> =
                children.iter().filter(|(name, _)| kept.contains(name)).flat_map(|(_, parts)| parts).collect();
            let names = catalog
                .objects
                .iter()
                .map(|object| &object.name)
                .filter(|name| kept.contains(name) && !parts.contains(name));
            (imported.names, imported.lacking) = (names.cloned().collect(), lacking);
            let is_new = |object: &&Object| self.digest_before(object) != Some(object.digest);
            let new: HashSet<&Key> = catalog.objects.iter().filter(is_new).map(|object| &object.name).collect();
            let gains_a_part = |name: &&Key| {
                let parts = wholeness::reach(vec![name], |key| children.get(key).into_iter().flatten().collect());
                parts.iter().any(|part| new.contains(part))
            };
            completed = imported.names.iter().filter(gains_a_part).cloned().collect();
            catalog.objects.retain(|object| kept.contains(&object.name));
        }
        for object in std::mem::take(&mut catalog.objects) {
            let before = self.digest_before(&object);
            let Object { name, digest, size, media_type, platforms, server, .. } = object;
            if !self.options.dry_run {
                let record = self.ingest.name(&name, digest, media_type.as_deref()).context(&name)?;
                record.platforms = platforms;
                record.server = server.filter(|server| name.kind() == Kind::Versions && server.len() <= LONGEST_SERVER);
                if record.digest == digest && record.size != size {
                    return refuse(format_args!("{name}: its size is wrong"));
                }
            }
            if before != Some(digest) {
                imported.changes.insert(name, (before, digest));
            } else if completed.contains(&name) {
                imported.changes.insert(name, (None, digest));
            }
        }
        Ok(imported)
    }

    /// What the store has under that name. A damaged copy of the same bytes counts as nothing.
    fn digest_before(&self, object: &Object) -> Option<Digest> {
        let stored = self.stored.0.store.get(&object.name).map(|entry| entry.digest);
        stored.filter(|digest| *digest != object.digest || self.stored.has(*digest))
    }

    fn children<'c>(
        &self,
        objects: &'c [Object],
        absent: &HashSet<Digest>,
    ) -> Result<HashMap<&'c Key, Vec<Key>>, CommandError> {
        let documents =
            objects.iter().filter(|object| object.name.kind().is_document() && !absent.contains(&object.digest));
        let read = |Object { name, digest, .. }: &'c Object| {
            let (blob, size) = self.ingest.open(*digest).context(name)?;
            Ok((name, describe(name, &blob.read(0, clamp(size.min(LARGEST_DOCUMENT)))?, None).context(name)?.children))
        };
        documents.map(read).collect()
    }
}
