//! Checking a bundle and saying what it holds, without a store.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufReader, Read};

use serde::Serialize;

use super::archive;
use super::catalog::{FORMAT, Object};
use super::tables::Tables;
use super::trust::Trust;
use crate::command::CommandError;
use crate::model::{Digest, Hasher};

#[derive(Serialize)]
pub(crate) struct Inspection {
    format: u32,
    /// Whether a signature was checked. One that fails is an error.
    pub(crate) signature_verified: bool,
    pub(crate) objects: Vec<Object>,
    /// The blobs that a delta expects the site to have.
    pub(crate) omitted: BTreeSet<Digest>,
}

pub(crate) fn inspect(bundle: impl Read, trust: &Trust) -> Result<Inspection, CommandError> {
    let (mut tables, mut sizes, mut hasher) = (Tables::default(), HashMap::new(), trust.hasher());
    archive::walk(bundle, hasher.as_mut(), archive::bundle_member, |member, size, content| {
        let check = |digest, content: &mut dyn Read| {
            let mut hasher = Hasher::default();
            io::copy(&mut BufReader::with_capacity(archive::BUFFER, content), &mut hasher)?;
            sizes.insert(digest, size);
            archive::check_blob(digest, hasher.digest())
        };
        tables.receive(member, size, content, check).map(|()| true)
    })?;
    hasher.map_or(Ok(()), |hasher| trust.check(hasher.digest()))?;
    let catalog = tables.finish()?;
    let carried = catalog.objects.iter().filter(|object| !catalog.omitted.contains(&object.digest));
    let lacking = carried.filter(|object| sizes.get(&object.digest) != Some(&object.size));
    CommandError::unless_empty("it is incomplete: it lacks the blobs of", lacking)?;
    Ok(Inspection {
        format: FORMAT,
        signature_verified: trust.has_keys(),
        objects: catalog.objects,
        omitted: catalog.omitted,
    })
}
