//! Checking a bundle and saying what it holds, without a store.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, BufReader, Read};

use bytes::Bytes;
use serde::Serialize;

use super::archive;
use super::catalog::{self, Catalog, FORMAT, Object};
use super::tables::Tables;
use super::things::things;
use super::trust::Trust;
use crate::cache::ingest::{Records, describe, describe_file};
use crate::command::CommandError;
use crate::model::survey::Role;
use crate::model::{Digest, Hasher, Key, Kind, LARGEST_DOCUMENT, Platform};
use crate::store::Record;

#[derive(Serialize)]
pub(crate) struct Inspection {
    format: u32,
    /// Whether a signature was checked. One that fails is an error.
    pub(crate) signature_verified: bool,
    pub(crate) objects: Vec<Object>,
    /// The blobs that a delta expects the site to have.
    pub(crate) omitted: BTreeSet<Digest>,
    /// Of the things that are not complete, the documents that list a part which the bundle does not name.
    pub(crate) incomplete: BTreeSet<Key>,
    /// The sizes of the blobs that belong to no name. `export` writes none, and `import` stores none.
    pub(crate) unnamed: BTreeMap<Digest, u64>,
    pub(crate) summary: Vec<Summary>,
}

/// One thing, under the names that `list --json` uses.
#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) name: Key,
    pub(crate) platforms: BTreeSet<Platform>,
    pub(crate) complete: bool,
}

/// Describes each small blob as it passes, under every name that the catalog gives it.
#[derive(Default)]
struct Reader {
    /// `None` until the catalog has come.
    names: Option<HashMap<Digest, Vec<Key>>>,
    /// The small blobs that came before it, as they may if a tool has repacked the bundle.
    early: Vec<(Digest, Bytes)>,
    sizes: HashMap<Digest, u64>,
    records: Records,
}

impl Reader {
    fn receive(&mut self, digest: Digest, size: u64, content: &mut dyn Read) -> Result<(), CommandError> {
        self.sizes.insert(digest, size);
        if size > LARGEST_DOCUMENT {
            let mut hasher = Hasher::default();
            io::copy(&mut BufReader::with_capacity(archive::BUFFER, content), &mut hasher)?;
            return archive::check_blob(digest, hasher.digest());
        }
        let body = archive::read_table(size, content)?;
        archive::check_blob(digest, Digest::of(&body))?;
        if self.names.is_some() {
            self.describe(digest, &body);
        } else if matches!(body.trim_ascii_start().first(), Some(b'{' | b'#')) {
            self.early.push((digest, body));
        }
        Ok(())
    }

    fn accept_catalog(&mut self, catalog: &Catalog) {
        let names = self.names.insert(HashMap::new());
        for object in &catalog.objects {
            names.entry(object.digest).or_default().push(object.name.clone());
        }
        for (digest, body) in std::mem::take(&mut self.early) {
            self.describe(digest, &body);
        }
    }

    fn describe(&mut self, digest: Digest, body: &[u8]) {
        for name in self.names.iter().filter_map(|names| names.get(&digest)).flatten() {
            if !name.kind().is_document() {
                self.records.insert(describe_file(name, digest, body.len() as u64, body));
            } else if let Ok(record) = describe(name, body, None) {
                self.records.insert(record);
            }
        }
    }

    /// Adds the names that were not described, and returns them. What a delta leaves out is taken to be whole.
    fn take_the_rest_as_listed<'a>(&mut self, objects: &'a [Object]) -> HashSet<&'a Key> {
        let mut unread = HashSet::new();
        for Object { name, digest, size, platforms, .. } in objects {
            let mut record = self.records.get(name).cloned().unwrap_or_else(|| {
                unread.insert(name);
                Record::new(name.clone(), *digest, *size)
            });
            if let (Kind::Tag, Some(repository)) = (name.kind(), name.repository()) {
                record.children = vec![Key::manifest(repository, *digest)];
            }
            record.platforms.clone_from(platforms);
            self.records.insert(record);
        }
        self.records.settle_platforms();
        unread
    }
}

pub(crate) fn inspect(bundle: impl Read, trust: &Trust) -> Result<Inspection, CommandError> {
    let mut tables = Tables::default();
    let mut reader = Reader::default();
    let mut hasher = trust.hasher()?;
    archive::walk(bundle, hasher.as_mut(), archive::bundle_member, |member, size, content| {
        tables.receive(member, size, content, |digest, content| reader.receive(digest, size, content))?;
        if let Some(catalog) = tables.catalog.as_ref().filter(|_| reader.names.is_none()) {
            reader.accept_catalog(catalog);
        }
        Ok(true)
    })?;
    if let Some(hasher) = hasher {
        trust.check(hasher.digest())?;
    }
    let catalog_digest = tables.catalog_digest();
    let Catalog { objects, omitted, .. } = tables.finish()?;
    let carried = objects.iter().filter(|object| !omitted.contains(&object.digest));
    let lacking = carried.filter(|object| reader.sizes.get(&object.digest) != Some(&object.size));
    CommandError::unless_empty("it is incomplete: it lacks the blobs of", lacking)?;

    let unread = reader.take_the_rest_as_listed(&objects);
    let mut summary = Vec::new();
    let mut incomplete = BTreeSet::new();
    for name in things(&objects, &reader.records, &unread) {
        let survey = reader.records.survey(name);
        if !survey.is_complete() {
            let platforms = survey.as_brought();
            let needed = survey.missing_for(&platforms).filter(|part| part.role == Role::Needed);
            incomplete.extend(needed.filter_map(|part| part.listed_by.clone()));
        }
        summary.push(Summary {
            name: name.clone(),
            platforms: survey.whole_platforms(),
            complete: survey.is_complete(),
        });
    }

    let mut unnamed: BTreeMap<Digest, u64> = reader.sizes.into_iter().collect();
    let artifacts = objects.iter().filter_map(|object| catalog::artifact(&object.name, object.digest, object.size));
    let own = artifacts.chain([catalog::EMPTY_CONFIG.to_vec()]).map(|bytes| Digest::of(&bytes)).chain(catalog_digest);
    for digest in own.chain(objects.iter().map(|object| object.digest)) {
        unnamed.remove(&digest);
    }
    let signature_verified = trust.has_keys();
    Ok(Inspection { format: FORMAT, signature_verified, objects, omitted, incomplete, unnamed, summary })
}
