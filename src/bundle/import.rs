//! Taking in a bundle, all or nothing: everything is staged and checked, and then named in one change.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::sync::Arc;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::archive::{self, Member};
use super::catalog::{Catalog, Index, Object};
use crate::cache::{Cache, LARGEST_DOCUMENT, describe};
use crate::events::Reporter;
use crate::model::{Digest, Hasher, Key};
use crate::store::{Blob, Entry, Eviction, Record, Sealed, StoreError};

const MOST_NAMES_SHOWN: usize = 50;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ImportOptions {
    pub(crate) sha256: Option<Digest>,
    pub(crate) replace: bool,
}

struct Import<'a> {
    cache: &'a Cache,
    options: ImportOptions,
    has_layout: bool,
    index: Option<Index>,
    catalog: Option<Catalog>,
    /// The blobs that the catalog needs, once it is known.
    needed: Option<HashSet<Digest>>,
    staged: HashMap<Digest, Sealed>,
    /// An entry for each stored blob, and whether that is sound.
    stored: HashMap<Digest, (Arc<Entry>, OnceCell<bool>)>,
}

struct Input<'a, R> {
    bundle: R,
    hasher: Option<Hasher>,
    reporter: &'a Reporter,
}

impl<R: Read> Read for Input<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.reporter.is_abandoned() {
            return Err(io::Error::other("the command was interrupted"));
        }
        let count = self.bundle.read(buffer)?;
        self.hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        Ok(count)
    }
}

/// Returns the names that it pinned.
pub(crate) fn import(
    cache: &Cache,
    bundle: impl Read,
    options: ImportOptions,
    reporter: &Reporter,
) -> Result<Vec<Key>, String> {
    let stored =
        cache.store().entries(|_| true).into_iter().map(|entry| (entry.digest, (entry, OnceCell::new()))).collect();
    let mut import = Import {
        cache,
        options,
        has_layout: false,
        index: None,
        catalog: None,
        needed: None,
        staged: HashMap::new(),
        stored,
    };
    let mut input = Input { bundle, hasher: options.sha256.map(|_| Hasher::default()), reporter };
    archive::walk(&mut input, |member, size, content| import.receive(&member, size, content).map(|()| true))?;
    if let Some((expected, found)) = options.sha256.zip(input.hasher.map(|hasher| hasher.digest()))
        && expected != found
    {
        return Err(format!("its SHA-256 is {}, not {} (--sha256); copy it again", found.hex(), expected.hex()));
    }
    let catalog = import.take_catalog()?;
    let records =
        catalog.objects.iter().map(|object| import.check(object).map_err(|cause| format!("{}: {cause}", object.name)));
    let records = records.collect::<Result<_, _>>()?;
    reporter.confirm_end_of_input()?;
    import.commit(records)
}

/// Sets aside the blobs that were found damaged and that the bundle did not replace.
impl Drop for Import<'_> {
    fn drop(&mut self) {
        for (entry, _) in self.stored.values().filter(|(_, sound)| sound.get() == Some(&false)) {
            let _ = self.cache.verify(entry, false, |_| {});
        }
    }
}

impl Import<'_> {
    fn receive(&mut self, member: &Member, size: u64, content: &mut dyn Read) -> Result<(), String> {
        match (member, self.index) {
            (Member::Layout, _) => {
                let layout: serde_json::Value =
                    serde_json::from_slice(&archive::read_table(size, content)?).unwrap_or_default();
                self.has_layout = layout.get("imageLayoutVersion").is_some_and(|version| version == "1.0.0");
            }
            (Member::Index, Some(_)) => return Err("it has two index.json".to_owned()),
            (Member::Index, None) => self.index = Some(Index::parse(&archive::read_table(size, content)?)?),
            (Member::Blob(digest), Some(index)) if *digest == index.catalog => {
                self.accept_catalog(index, &archive::read_table(size, content)?)?;
            }
            (Member::Blob(digest), _) => self.receive_blob(*digest, size, content)?,
        }
        Ok(())
    }

    /// Refuses what can be refused before the bytes come.
    fn accept_catalog(&mut self, index: Index, bytes: &[u8]) -> Result<(), String> {
        if Digest::of(bytes) != index.catalog {
            return Err(archive::altered(index.catalog));
        }
        let catalog = index.parse_catalog(bytes)?;
        let store = self.cache.store();
        let absent = |object: &&Object| !self.has_stored(object.digest);
        let lacking = catalog.objects.iter().filter(|object| catalog.omitted.contains(&object.digest)).filter(absent);
        refuse("it is a delta, and this store lacks its base; import the earlier bundle first, which has", lacking)?;
        self.refuse_conflicts(catalog.objects.iter().map(|object| (&object.name, object.digest)), |key| {
            store.get(key)
        })?;

        let sizes: HashMap<Digest, u64> =
            catalog.objects.iter().filter(absent).map(|object| (object.digest, object.size)).collect();
        store.check_room(sizes.values().copied().fold(0, u64::saturating_add)).map_err(|error| error.to_string())?;
        self.needed = Some(sizes.into_keys().collect());
        self.catalog = Some(catalog);
        Ok(())
    }

    /// Hashes the stored copy, once: importing a bundle again is how a site mends a damaged one.
    fn has_stored(&self, digest: Digest) -> bool {
        self.stored.get(&digest).is_some_and(|(entry, sound)| *sound.get_or_init(|| self.cache.store().is_sound(entry)))
    }

    fn refuse_conflicts<'k>(
        &self,
        incoming: impl Iterator<Item = (&'k Key, Digest)>,
        stored: impl Fn(&Key) -> Option<Arc<Entry>>,
    ) -> Result<(), String> {
        let fixed = incoming.filter(|(name, _)| !self.options.replace && !name.kind().is_document());
        let conflicts = fixed.filter(|(name, digest)| stored(name).is_some_and(|entry| entry.digest != *digest));
        refuse("give --replace to change the bytes that are stored as", conflicts.map(|(name, _)| name))
    }

    fn receive_blob(&mut self, digest: Digest, size: u64, content: &mut dyn Read) -> Result<(), String> {
        let limit = self.cache.settings().max_object_size;
        if size > limit {
            return Err(format!("its blob {digest} is larger than --max-object-size ({})", ByteSize(limit)));
        }
        let wanted = !self.staged.contains_key(&digest)
            && self.needed.as_ref().map_or_else(|| !self.has_stored(digest), |needed| needed.contains(&digest));
        let unstorable = |error: StoreError| error.to_string();
        let mut staged =
            wanted.then(|| self.cache.store().stage(size, size, Eviction::Deferred)).transpose().map_err(unstorable)?;
        let (mut hasher, mut buffer) = (Hasher::default(), vec![0; archive::BUFFER]);
        loop {
            let count = content.read(&mut buffer).map_err(|error| error.to_string())?;
            if count == 0 {
                break;
            }
            hasher.update(&buffer[..count]);
            staged.iter_mut().try_for_each(|staged| staged.append(&buffer[..count])).map_err(unstorable)?;
        }
        if hasher.digest() != digest {
            return Err(archive::altered(digest));
        }
        if let Some(staged) = staged {
            self.staged.insert(digest, staged.seal(digest).map_err(unstorable)?);
        }
        Ok(())
    }

    fn take_catalog(&mut self) -> Result<Catalog, String> {
        let index =
            self.index.filter(|_| self.has_layout).ok_or("it is not a bundle: it lacks oci-layout or index.json")?;
        // A tool that repacked the bundle may have put it before the index.
        if let Some(sealed) = self.staged.remove(&index.catalog) {
            let blob = sealed.open().map_err(|error| error.to_string())?;
            let bytes = archive::read_table(sealed.size(), &mut &**blob.file())?;
            self.accept_catalog(index, &bytes)?;
        }
        let catalog = self.catalog.take().ok_or("it is incomplete: its catalog is missing")?;
        let lacking = catalog
            .objects
            .iter()
            .filter(|object| !self.staged.contains_key(&object.digest) && !self.has_stored(object.digest));
        refuse("it is incomplete: it lacks the blobs of", lacking)?;
        Ok(catalog)
    }

    fn open(&self, digest: Digest) -> Result<(Arc<Blob>, u64), StoreError> {
        match (self.staged.get(&digest), self.stored.get(&digest)) {
            (Some(sealed), _) => Ok((sealed.open()?, sealed.size())),
            (None, Some((entry, _))) => Ok((self.cache.store().open_blob(entry)?, entry.size)),
            (None, None) => Err(StoreError::Lost("missing")),
        }
    }

    /// Holds the bytes to all that a fill would have, and a disk to a full decode.
    fn check(&self, object: &Object) -> Result<Record, String> {
        let Object { name, digest, size, media_type } = object;
        let (blob, true_size) = self.open(*digest).map_err(|error| error.to_string())?;
        if *size != true_size || (name.kind().is_document() && *size > LARGEST_DOCUMENT) {
            return Err("its size is wrong".to_owned());
        }
        if name.kind().is_document() {
            let body = blob.read(0, usize::try_from(*size).unwrap_or_default()).map_err(|error| error.to_string())?;
            return describe(name, &body, media_type.as_deref());
        }
        let checked = self.cache.store().get(name).is_some_and(|entry| entry.digest == *digest && entry.decoded);
        if !checked {
            self.cache.check_provided(name, &blob, *size).map_err(|error| error.to_string())?;
        }
        Ok(Record::provided(name.clone(), *digest, *size))
    }

    fn commit(mut self, records: Vec<Record>) -> Result<Vec<Key>, String> {
        let store = self.cache.store();
        let mut edit = store.edit();
        self.refuse_conflicts(records.iter().map(|record| (&record.name, record.digest)), |key| edit.get(key))?;
        let gone = records
            .iter()
            .filter(|record| !self.staged.contains_key(&record.digest) && edit.blob_size(record.digest).is_none());
        refuse("import it again, since the store has just lost", gone.map(|record| &record.name))?;

        let pinned_before = edit.pinned_bytes();
        let mut names: Vec<Key> = records.iter().map(|record| record.name.clone()).collect();
        // Signatures go last: where one points back at what it signs, the edge that is dropped must be its own.
        let (signatures, others): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| record.name.is_signature());
        others.into_iter().chain(signatures).for_each(|record| edit.provide(record));
        let children: BTreeSet<Key> =
            names.iter().filter_map(|name| edit.get(name)).flat_map(|entry| entry.children.clone()).collect();
        names.retain(|name| !children.contains(name));
        for name in &names {
            edit.update(name, |record| record.pinned = true);
        }
        let pinned = edit.pinned_bytes();
        if pinned > store.limit().max(pinned_before) {
            return Err(StoreError::OverQuota {
                needed: pinned - pinned_before,
                kept: pinned_before,
                limit: store.limit(),
            }
            .to_string());
        }
        self.staged.drain().for_each(|(_, sealed)| edit.supply(sealed));
        edit.commit().map_err(|error| error.to_string())?;
        Ok(names)
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.digest)
    }
}

/// Fails with the list, unless it is empty.
fn refuse(cause: &str, items: impl Iterator<Item = impl ToString>) -> Result<(), String> {
    let mut items: Vec<String> = items.map(|item| item.to_string()).collect();
    if items.len() > MOST_NAMES_SHOWN {
        let more = items.split_off(MOST_NAMES_SHOWN).len();
        items.push(format!("and {more} more"));
    }
    if items.is_empty() { Ok(()) } else { Err(format!("{cause}:\n  {}", items.join("\n  "))) }
}
