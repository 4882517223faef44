//! Checking a bundle and saying what it holds, without a store.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, BufReader, Read};

use serde::Serialize;

use super::archive;
use super::catalog::{self, Catalog, FORMAT, Object};
use super::tables::Tables;
use super::trust::Trust;
use crate::command::CommandError;
use crate::model::manifest::Manifest;
use crate::model::{Digest, Hasher, Key, Kind, LARGEST_DOCUMENT, Platform};

#[derive(Serialize)]
pub(crate) struct Inspection {
    format: u32,
    /// Whether a signature was checked. One that fails is an error.
    pub(crate) signature_verified: bool,
    pub(crate) objects: Vec<Object>,
    /// The blobs that a delta expects the site to have.
    pub(crate) omitted: BTreeSet<Digest>,
    /// The manifests that list a part which the bundle does not name.
    pub(crate) incomplete: BTreeSet<Key>,
    /// The sizes of the blobs that belong to no name. `export` writes none, and `import` stores none.
    pub(crate) unnamed: BTreeMap<Digest, u64>,
}

/// What is needed of the catalog to judge each manifest as it passes.
struct Names {
    all: HashSet<Key>,
    manifests: HashMap<Digest, Vec<(Key, Vec<Platform>)>>,
}

pub(crate) fn inspect(bundle: impl Read, trust: &Trust) -> Result<Inspection, CommandError> {
    let (mut tables, mut sizes, mut hasher) = (Tables::default(), HashMap::new(), trust.hasher()?);
    let (mut names, mut incomplete) = (None::<Names>, BTreeSet::new());
    archive::walk(bundle, hasher.as_mut(), archive::bundle_member, |member, size, content| {
        tables.receive(member, size, content, |digest, content| {
            sizes.insert(digest, size);
            if let Some(names) =
                names.as_ref().filter(|names| size <= LARGEST_DOCUMENT && names.manifests.contains_key(&digest))
            {
                let body = archive::read_table(size, content)?;
                incomplete.extend(names.lacking_parts(digest, &body).cloned());
                return archive::check_blob(digest, Digest::of(&body));
            }
            let mut hasher = Hasher::default();
            io::copy(&mut BufReader::with_capacity(archive::BUFFER, content), &mut hasher)?;
            archive::check_blob(digest, hasher.digest())
        })?;
        names = names.take().or_else(|| tables.catalog.as_ref().map(Names::of));
        Ok(true)
    })?;
    hasher.map_or(Ok(()), |hasher| trust.check(hasher.digest()))?;
    let own = tables.catalog_digest().into_iter().chain([Digest::of(catalog::EMPTY_CONFIG)]);
    let Catalog { objects, omitted, .. } = tables.finish()?;
    let carried = objects.iter().filter(|object| !omitted.contains(&object.digest));
    let lacking = carried.filter(|object| sizes.get(&object.digest) != Some(&object.size));
    CommandError::unless_empty("it is incomplete: it lacks the blobs of", lacking)?;

    let artifacts = objects.iter().filter_map(|object| catalog::artifact(&object.name, object.digest, object.size));
    for digest in own.chain(artifacts.map(|bytes| Digest::of(&bytes))).chain(objects.iter().map(|object| object.digest))
    {
        sizes.remove(&digest);
    }
    let unnamed = sizes.into_iter().collect();
    Ok(Inspection { format: FORMAT, signature_verified: trust.has_keys(), objects, omitted, incomplete, unnamed })
}

impl Names {
    fn of(catalog: &Catalog) -> Self {
        let mut manifests = HashMap::<_, Vec<_>>::new();
        for object in catalog.objects.iter().filter(|object| object.name.kind() == Kind::Manifest) {
            manifests
                .entry(object.digest)
                .or_default()
                .push((object.name.clone(), object.platforms.iter().cloned().collect()));
        }
        Self { all: catalog.objects.iter().map(|object| object.name.clone()).collect(), manifests }
    }

    /// The names of this manifest under which a part is missing.
    fn lacking_parts(&self, digest: Digest, body: &[u8]) -> impl Iterator<Item = &Key> {
        self.manifests.get(&digest).into_iter().flatten().filter_map(move |(name, platforms)| {
            let mut manifest = Manifest::parse(body).ok()?;
            manifest.keep_platforms(platforms);
            let parts = manifest.parts(name.repository()?);
            parts.iter().any(|part| part.required && !self.all.contains(&part.key)).then_some(name)
        })
    }
}
