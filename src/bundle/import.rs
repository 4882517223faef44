//! Taking in a bundle, all or nothing: everything is staged and checked, and then named in one change.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::{self, Member};
use super::catalog::{Catalog, Index, Object};
use crate::cache::ingest::{Conflict, Ingest};
use crate::cache::{Cache, Verifier};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::memory::{self, Lease};
use crate::model::{Digest, Hasher, Key, Kind};
use crate::store::Entry;

/// What a name takes until the change is committed: its staged blob, its record and its part of the journal's line.
const NAME_COST: usize = 2 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ImportOptions {
    pub(crate) sha256: Option<Digest>,
    pub(crate) replace: bool,
}

struct Import<'a> {
    ingest: Ingest,
    stored: StoredBlobs<'a>,
    conflict: Conflict,
    has_layout: bool,
    index: Option<Index>,
    catalog: Option<Catalog>,
    /// The blobs that the catalog needs, once it is known.
    needed: Option<HashSet<Digest>>,
    lease: Lease,
}

/// An entry for each stored blob, and whether that is sound. Importing a bundle again is how a site mends one.
struct StoredBlobs<'a>(&'a Verifier, HashMap<Digest, (Arc<Entry>, OnceCell<bool>)>);

impl StoredBlobs<'_> {
    /// Hashes the stored copy, once.
    fn has(&self, digest: Digest) -> bool {
        self.1.get(&digest).is_some_and(|(entry, sound)| *sound.get_or_init(|| self.0.store.is_sound(entry)))
    }
}

/// Sets aside the blobs that were found damaged and that the bundle did not replace.
impl Drop for StoredBlobs<'_> {
    fn drop(&mut self) {
        for (entry, _) in self.1.values().filter(|(_, sound)| sound.get() == Some(&false)) {
            let _ = self.0.verify(entry, false, |_| {});
        }
    }
}

/// Returns the names that it pinned.
pub(crate) fn import(
    cache: &Cache,
    bundle: impl Read,
    options: ImportOptions,
    reporter: &Reporter,
) -> Result<Vec<Key>, CommandError> {
    let stored = cache.store.entries(|_| true).into_iter().map(|entry| (entry.digest, (entry, OnceCell::new())));
    let mut import = Import {
        ingest: cache.ingester.begin(reporter.route()),
        stored: StoredBlobs(&cache.verifier, stored.collect()),
        conflict: if options.replace { Conflict::Replace } else { Conflict::Refuse { except: Kind::is_document } },
        has_layout: false,
        index: None,
        catalog: None,
        needed: None,
        lease: Lease::default(),
    };
    let mut hasher = options.sha256.map(|_| Hasher::default());
    let receive = |member, size, content: &mut dyn Read| import.receive(&member, size, content).map(|()| true);
    archive::walk(bundle, hasher.as_mut(), receive)?;
    if let Some((expected, found)) =
        options.sha256.zip(hasher).map(|(given, hasher)| (given.hex(), hasher.digest().hex()))
        && expected != found
    {
        return refuse(format_args!("its SHA-256 is {found}, not {expected} (--sha256); copy it again"));
    }
    for Object { name, digest, size, media_type, platforms } in import.take_catalog()?.objects {
        let record = import.ingest.name(&name, digest, media_type.as_deref()).context(&name)?;
        record.platforms = platforms;
        if record.digest == digest && record.size != size {
            return refuse(format_args!("{name}: its size is wrong"));
        }
    }
    Ok(import.ingest.commit(import.conflict)?)
}

impl Import<'_> {
    fn receive(&mut self, member: &Member, size: u64, content: &mut dyn Read) -> Result<(), CommandError> {
        match (member, self.index) {
            (Member::Layout, _) => {
                #[derive(Deserialize)]
                struct Layout {
                    #[serde(rename = "imageLayoutVersion")]
                    version: String,
                }
                let layout = serde_json::from_slice(&archive::read_table(size, content)?);
                self.has_layout = layout.is_ok_and(|Layout { version }| version == "1.0.0");
            }
            (Member::Index, Some(_)) => return refuse("it has two index.json"),
            (Member::Index, None) => self.index = Some(Index::parse(&archive::read_table(size, content)?)?),
            (Member::Blob(digest), Some(index)) if *digest == index.catalog => {
                self.accept_catalog(index, &archive::read_table(size, content)?)?;
            }
            (Member::Blob(digest), _) => self.receive_blob(*digest, size, content)?,
        }
        Ok(())
    }

    /// Refuses what can be refused before the bytes come.
    fn accept_catalog(&mut self, index: Index, bytes: &[u8]) -> Result<(), CommandError> {
        let (catalog, store) = (index.parse_catalog(bytes)?, &self.stored.0.store);
        let absent = |object: &&Object| !self.stored.has(object.digest);
        let lacking = catalog.objects.iter().filter(|object| catalog.omitted.contains(&object.digest)).filter(absent);
        let cause = "it is a delta, and this store lacks its base; import the earlier bundle first, which has";
        CommandError::unless_empty(cause, lacking)?;
        self.conflict
            .refuse(catalog.objects.iter().map(|object| (&object.name, object.digest)), |key| store.get(key))?;
        let sizes: HashMap<Digest, u64> =
            catalog.objects.iter().filter(absent).map(|object| (object.digest, object.size)).collect();
        store.check_room(sizes.values().copied().fold(0, u64::saturating_add))?;
        self.lease = memory::take_blocking(catalog.objects.len() * NAME_COST)?;
        self.needed = Some(sizes.into_keys().collect());
        self.catalog = Some(catalog);
        Ok(())
    }

    fn receive_blob(&mut self, digest: Digest, size: u64, content: &mut dyn Read) -> Result<(), CommandError> {
        let needed = self.needed.as_ref().map_or_else(|| !self.stored.has(digest), |needed| needed.contains(&digest));
        let found = if needed && !self.ingest.has(digest) {
            self.ingest.read(content, Some(size))
        } else {
            self.ingest.skip(content, size)
        };
        archive::check_blob(digest, found.context(format_args!("its blob {digest}"))?)
    }

    fn take_catalog(&mut self) -> Result<Catalog, CommandError> {
        let Some(index) = self.index.filter(|_| self.has_layout) else {
            return refuse("it is not a bundle: it lacks oci-layout or index.json");
        };
        // A tool that repacked the bundle may have put the catalog before the index.
        if self.ingest.has(index.catalog) {
            let (blob, size) = self.ingest.open(index.catalog)?;
            self.accept_catalog(index, &archive::read_table(size, &mut &**blob.file())?)?;
        }
        let Some(catalog) = self.catalog.take() else { return refuse("it is incomplete: its catalog is missing") };
        let lacking =
            catalog.objects.iter().filter(|object| !self.ingest.has(object.digest) && !self.stored.has(object.digest));
        CommandError::unless_empty("it is incomplete: it lacks the blobs of", lacking)?;
        Ok(catalog)
    }
}
