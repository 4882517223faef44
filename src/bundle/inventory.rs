//! What a site holds, which a delta leaves out: known from its inventory, or from a bundle that it imported.

use std::collections::BTreeSet;
use std::io::Read;

use serde::{Deserialize, Serialize};

use super::archive;
use super::tables::Tables;
use crate::cache::Verifier;
use crate::command::{CommandError, Reporter, refuse};
use crate::model::{Digest, text};

const FORMAT: u32 = 1;
/// Enough for some hundred thousand blobs, even in UTF-16.
const LARGEST: u64 = 64 << 20;
const TAR_MAGIC: std::ops::Range<usize> = 257..262;

#[derive(Serialize, Deserialize)]
pub(crate) struct Inventory {
    #[serde(rename = "talos_image_cache_inventory")]
    format: u32,
    blobs: BTreeSet<Digest>,
}

impl Inventory {
    /// Hashes every blob, so that a damaged one is left out and is sent again.
    pub(crate) fn take(verifier: &Verifier, reporter: &Reporter) -> Result<Self, CommandError> {
        let mut entries = verifier.store.entries(|entry| !entry.name.kind().is_derived());
        entries.sort_unstable_by_key(|entry| entry.digest);
        entries.dedup_by_key(|entry| entry.digest);
        let mut meter = reporter.meter("checking", entries.iter().map(|entry| entry.size).sum());
        let mut blobs = BTreeSet::new();
        for entry in entries {
            meter.check_reader()?;
            match verifier.verify(&entry, false, |bytes| meter.add(bytes.len())) {
                Ok(()) => blobs.extend([entry.digest]),
                Err(cause) => reporter.warn(format_args!("leaving out {}: {cause}", entry.name)),
            }
        }
        Ok(Self { format: FORMAT, blobs })
    }

    fn parse(bytes: &[u8]) -> Result<Self, CommandError> {
        #[derive(Deserialize)]
        struct Version {
            talos_image_cache_inventory: u64,
        }
        const NEXT: &str = "give --since a bundle, or what `list --inventory` prints";
        let text =
            text::decode(bytes).or_else(|_| refuse(format_args!("it is not a bundle or an inventory; {NEXT}")))?;
        match serde_json::from_str(&text) {
            Ok(Version { talos_image_cache_inventory: format }) if format != u64::from(FORMAT) => refuse(format_args!(
                "it has inventory format {format}, and this release knows format {FORMAT} at most; upgrade it"
            )),
            _ => serde_json::from_str(&text).or_else(|error| {
                let cause = text::one_line(&error.to_string(), 200);
                refuse(format_args!("it is not a bundle or a whole inventory ({cause}); {NEXT}"))
            }),
        }
    }
}

/// For a bundle, the blobs that a site has once it has imported it, whether they came in it or before it.
pub(crate) fn blobs_at_site(mut input: impl Read) -> Result<BTreeSet<Digest>, CommandError> {
    let mut start = Vec::new();
    input.by_ref().take(TAR_MAGIC.end as u64).read_to_end(&mut start)?;
    if start.get(TAR_MAGIC) != Some(b"ustar") {
        input.take(LARGEST).read_to_end(&mut start)?;
        return Ok(Inventory::parse(&start)?.blobs);
    }
    let mut tables = Tables::default();
    archive::walk(start.chain(input), None, archive::bundle_member, |member, size, content| {
        tables.receive(member, size, content, |_, _| Ok(()))?;
        Ok(tables.catalog.is_none())
    })?;
    let catalog = tables.catalog.take().map_or_else(|| tables.finish(), Ok)?;
    Ok(catalog.objects.iter().map(|object| object.digest).collect())
}
