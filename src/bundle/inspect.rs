//! Checking a bundle and saying what it holds, without a store.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, BufReader, Read};

use bytes::Bytes;
use serde::Serialize;

use super::archive;
use super::catalog::{self, Catalog, FORMAT, Object};
use super::summary::Summary;
use super::tables::Tables;
use super::things::things;
use super::trust::Trust;
use crate::approval::{Evidence, LARGEST_EVIDENCE, Piece, Policy, Verdict};
use crate::cache::ingest::{Records, describe, describe_file};
use crate::command::CommandError;
use crate::model::survey::Role;
use crate::model::{Digest, Hasher, Key, Kind, LARGEST_DOCUMENT, schematic};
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
    /// The bytes of the blobs that it carries under some name.
    #[serde(skip)]
    pub(crate) carried_size: u64,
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
    /// By schematic ID.
    extensions: HashMap<String, Vec<String>>,
    /// The blobs that may be a signature or lead to one. `None` if no image is to be verified.
    evidence: Option<HashMap<Digest, Bytes>>,
}

impl Evidence for Reader {
    fn read(&self, name: &Key) -> Piece {
        let Some(record) = self.records.get(name) else { return Piece::Absent };
        let bytes = self.evidence.as_ref().and_then(|evidence| evidence.get(&record.digest));
        bytes.cloned().map_or(Piece::Unavailable, Piece::Read)
    }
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
        let first = body.trim_ascii_start().first().copied();
        if let Some(evidence) = self.evidence.as_mut().filter(|_| first == Some(b'{') && size <= LARGEST_EVIDENCE) {
            evidence.insert(digest, body.clone());
        }
        if self.names.is_some() {
            self.describe(digest, &body);
        } else if matches!(first, Some(b'{' | b'#')) || size <= schematic::LARGEST_DESCRIBED {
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
            if name.kind() == Kind::Schematic {
                self.extensions.extend(schematic::extensions(body).map(|listed| (name.last_segment().into(), listed)));
            }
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
        for Object { name, digest, size, platforms, description, .. } in objects {
            let mut record = self.records.get(name).cloned().unwrap_or_else(|| {
                unread.insert(name);
                Record::new(name.clone(), *digest, *size)
            });
            if let Some(listed) = description.as_ref().and_then(|description| description.extensions.clone())
                && name.kind() == Kind::Schematic
                && unread.contains(name)
            {
                self.extensions.insert(name.last_segment().into(), listed);
            }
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

/// Anything else of a repository is judged too if that is denied, since an import would serve it.
fn judge(policy: &Policy, Object { name, digest, .. }: &Object, reader: &Reader) -> Option<Verdict> {
    let repository = name.repository()?;
    match name.kind() {
        Kind::Tag | Kind::Manifest => Some(policy.judge(repository, *digest, reader)),
        _ => policy.check_not_denied(repository).err().map(Verdict::Rejected),
    }
}

pub(crate) fn inspect(bundle: impl Read, trust: &Trust, policy: Option<&Policy>) -> Result<Inspection, CommandError> {
    let mut tables = Tables::default();
    let mut reader = Reader { evidence: policy.map(|_| HashMap::new()), ..Reader::default() };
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
    for thing in things(&objects, &reader.records, &unread) {
        let survey = reader.records.survey(&thing.name);
        if !survey.is_complete() {
            let platforms = survey.as_brought();
            let needed = survey.missing_for(&platforms).filter(|part| part.role == Role::Needed);
            incomplete.extend(needed.filter_map(|part| part.listed_by.clone()));
        }
        let verdict = policy.and_then(|policy| judge(policy, thing, &reader));
        summary.push(Summary::new(thing, &survey, &omitted, &reader.extensions, verdict));
    }

    let mut unnamed: BTreeMap<Digest, u64> = reader.sizes.into_iter().collect();
    let artifacts = objects.iter().filter_map(|object| catalog::artifact(&object.name, object.digest, object.size));
    let own = artifacts.chain([catalog::EMPTY_CONFIG.to_vec()]).map(|bytes| Digest::of(&bytes)).chain(catalog_digest);
    let carried_size = objects.iter().filter_map(|object| unnamed.remove(&object.digest)).sum();
    for digest in own {
        unnamed.remove(&digest);
    }
    let signature_verified = trust.has_keys();
    Ok(Inspection { format: FORMAT, signature_verified, objects, omitted, incomplete, unnamed, summary, carried_size })
}
