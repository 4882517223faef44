//! Writing a bundle. The same names and bytes always give the same file.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufWriter, Write};

use super::catalog::{self, Object};
use super::choice::Choice;
use super::delta::Delta;
use super::tar_writer::Tar;
use crate::cache::Verifier;
use crate::command::{CommandError, Context, Meter, Reporter};
use crate::model::survey::Role;
use crate::model::{Digest, Key, Kind, Platforms, Survey};
use crate::store::Entry;

const UNWRITABLE: &str = "cannot write the bundle";

struct Export<'a> {
    choice: &'a Choice<'a>,
    delta: Delta,
    /// By name.
    entries: Vec<&'a Entry>,
    /// The names that another lists.
    parts: HashSet<&'a Key>,
}

/// Writes `choice`, for a site that has the `known` blobs. Returns the bundle's digest and size.
pub(crate) fn export(
    verifier: &Verifier,
    choice: &Choice<'_>,
    known: &BTreeSet<Digest>,
    out: impl Write,
    reporter: &Reporter,
) -> Result<(Digest, u64), CommandError> {
    let mut entries: Vec<&Entry> = choice.entries.values().map(|entry| &**entry).collect();
    entries.sort_by_cached_key(|entry| entry.name.to_string());
    let parts: HashSet<&Key> = entries.iter().flat_map(|entry| &entry.children).collect();
    let things: Vec<&Entry> = entries.iter().copied().filter(|entry| !parts.contains(&entry.name)).collect();
    let delta = Delta::of(&verifier.store, choice, &things, known);
    let export = Export { choice, delta, entries, parts };

    let mut tar = Tar::new(BufWriter::with_capacity(64 << 10, out));
    let mut written = export.write_tables(&mut tar).context(UNWRITABLE)?;
    let carried = export.by_release(things).filter(|entry| !export.delta.omitted.contains(&entry.digest));
    let blobs: Vec<&Entry> = carried.filter(|entry| written.insert(entry.digest)).collect();
    let mut meter = reporter.meter("writing", blobs.iter().map(|entry| entry.size).sum());
    for entry in blobs {
        write_blob(verifier, entry, &mut tar, &mut meter)?;
    }
    tar.write_all(&[0; 1024]).and_then(|()| tar.flush()).context(UNWRITABLE)?;
    Ok(tar.so_far())
}

impl<'a> Export<'a> {
    /// Returns the digests of the blobs that it has written.
    fn write_tables(&self, tar: &mut Tar<impl Write>) -> io::Result<HashSet<Digest>> {
        let omitted = &self.delta.omitted;
        let listed: Vec<&Entry> = self.entries.iter().copied().filter(|entry| self.is_for_oci_tools(entry)).collect();
        let write_catalog = |out: &mut dyn Write| {
            catalog::write_catalog(out, self.entries.iter().map(|entry| self.object(entry)), omitted, &listed)
        };
        let (catalog_digest, catalog_size) = measure(write_catalog)?;
        let write_index = |out: &mut dyn Write| catalog::write_index(out, catalog_digest, &listed);

        tar.file("oci-layout", catalog::LAYOUT_FILE)?;
        tar.header("index.json", measure(write_index)?.1)?;
        write_index(tar)?;
        tar.pad()?;
        // The catalog comes first, so that an import can refuse early.
        tar.header(&blob_path(catalog_digest), catalog_size)?;
        write_catalog(tar)?;
        tar.pad()?;

        let mut written = HashSet::from([catalog_digest]);
        let artifacts = listed.iter().filter_map(|entry| catalog::artifact(&entry.name, entry.digest, entry.size));
        for bytes in artifacts.chain([catalog::EMPTY_CONFIG.to_vec()]) {
            let digest = Digest::of(&bytes);
            if written.insert(digest) {
                tar.file(&blob_path(digest), &bytes)?;
            }
        }
        Ok(written)
    }

    fn object(&self, entry: &Entry) -> Object {
        Object {
            is_root: entry.name.kind() == Kind::Manifest && !self.parts.contains(&entry.name),
            name: entry.name.clone(),
            digest: entry.digest,
            size: entry.size,
            platforms: self.choice.brought_for.get(&entry.name).cloned().unwrap_or_default(),
            media_type: entry.media_type.as_deref().map(str::to_owned),
            server: entry.server.clone(),
            description: self.delta.descriptions.get(&entry.name).cloned().map(Box::new),
        }
    }

    /// OCI tools would fail on an image that a delta has only some of.
    fn is_for_oci_tools(&self, entry: &Entry) -> bool {
        let is_all_here = || {
            let survey = Survey::of(&entry.name, self.choice);
            let own = survey.parts_for(&Platforms::All).filter(|part| part.role != Role::Attached);
            own.filter_map(|part| part.content).all(|content| !self.delta.omitted.contains(&content.digest))
        };
        catalog::is_listed(entry, self.parts.contains(&entry.name)) && (self.delta.omitted.is_empty() || is_all_here())
    }

    /// Every entry, some more than once. One release's files repeat each other, which a compressor finds only if they
    /// lie together.
    fn by_release(&self, mut things: Vec<&'a Entry>) -> impl Iterator<Item = &'a Entry> {
        things.sort_by_key(|entry| entry.name.talos_version());
        things.into_iter().flat_map(|root| self.with_parts(root)).chain(self.entries.iter().copied())
    }

    fn with_parts(&self, root: &Entry) -> Vec<&'a Entry> {
        let survey = Survey::of(&root.name, self.choice);
        let parts = survey.parts_for(&Platforms::All).filter_map(|part| self.choice.entries.get(&part.name));
        let mut parts: Vec<&Entry> = parts.map(|entry| &**entry).collect();
        parts.sort_by_key(|entry| &entry.name);
        parts
    }
}

fn write_blob(
    verifier: &Verifier,
    entry: &Entry,
    tar: &mut Tar<impl Write>,
    meter: &mut Meter,
) -> Result<(), CommandError> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        CommandError::Refused(format!("cannot export {}: {cause}; seed it again", entry.name))
    };
    let blob = verifier.store.open_blob(entry).map_err(|error| unreadable(&error))?;
    let mut outcome = tar.header(&blob_path(entry.digest), entry.size);
    let checked = verifier.check_digest(entry, &blob, |bytes| {
        if outcome.is_ok() {
            meter.add(bytes.len());
            outcome = meter.check_reader().and_then(|()| tar.write_all(bytes));
        }
    });
    let is_too_large = outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge);
    let subject =
        if is_too_large { "the file system takes no file this large; give --split 4000MiB" } else { UNWRITABLE };
    outcome.and_then(|()| tar.pad()).context(subject)?;
    checked.map_err(|error| unreadable(&error))
}

/// Returns the digest and size of a table, which its header needs before it is written.
fn measure(write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<(Digest, u64)> {
    let mut nowhere = Tar::new(io::sink());
    write(&mut nowhere)?;
    Ok(nowhere.so_far())
}

fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}
