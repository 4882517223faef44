//! Writing a bundle. The same names and bytes always give the same file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use super::catalog::{self, Object};
use super::wholeness::reach;
use crate::cache::Verifier;
use crate::command::{CommandError, Context, Reporter};
use crate::model::{Digest, Hasher, Key, Kind, Platform};
use crate::store::Entry;

const BLOCK: u64 = 512;
const UNWRITABLE: &str = "cannot write the bundle";

/// Writes `entries`, but no blob in `known`. Returns the bundle's digest and size.
pub(crate) fn export(
    verifier: &Verifier,
    mut entries: Vec<Arc<Entry>>,
    platforms: &[Platform],
    known: &BTreeSet<Digest>,
    out: impl Write,
    reporter: &Reporter,
) -> Result<(Digest, u64), CommandError> {
    let store = &verifier.store;
    entries.retain(|entry| !entry.name.kind().is_derived());
    entries.sort_by_cached_key(|entry| entry.name.to_string());

    let parts: HashSet<&Key> = entries.iter().flat_map(|entry| &entry.children).collect();
    let object = |entry: &Arc<Entry>| Object {
        is_root: entry.name.kind() == Kind::Manifest && !parts.contains(&entry.name),
        name: entry.name.clone(),
        digest: entry.digest,
        size: entry.size,
        platforms: if is_index(entry) && !platforms.is_empty() {
            platforms.iter().cloned().collect()
        } else {
            entry.platforms.clone()
        },
        media_type: entry.media_type.as_deref().map(str::to_owned),
        server: entry.server.clone(),
    };
    let omitted = entries.iter().map(|entry| entry.digest).filter(|digest| known.contains(digest)).collect();
    let by_name: HashMap<&Key, &Entry> = entries.iter().map(|entry| (&entry.name, &**entry)).collect();
    let mut listed: Vec<&Entry> = entries.iter().map(|entry| &**entry).collect();
    // OCI tools would fail on an image that a delta has only some of.
    listed.retain(|entry| {
        catalog::is_listed(entry, parts.contains(&entry.name))
            && (known.is_empty() || with_parts(entry, &by_name, false).iter().all(|part| !known.contains(&part.digest)))
    });
    let write_catalog =
        |out: &mut dyn Write| catalog::write_catalog(out, entries.iter().map(object), &omitted, &listed);
    let catalog = measure(write_catalog)?;
    let write_index = |out: &mut dyn Write| catalog::write_index(out, catalog.0, &listed);

    let mut tar = Tar::new(BufWriter::with_capacity(64 << 10, out));
    let mut written = HashSet::from([catalog.0]);
    let mut write_tables = || {
        tar.file("oci-layout", catalog::LAYOUT_FILE)?;
        tar.header("index.json", measure(write_index)?.1)
            .and_then(|()| write_index(&mut tar))
            .and_then(|()| tar.pad())?;
        // The catalog comes first, so that an import can refuse early.
        tar.header(&blob_path(catalog.0), catalog.1).and_then(|()| write_catalog(&mut tar)).and_then(|()| tar.pad())?;
        let artifacts = listed.iter().filter_map(|entry| catalog::artifact(&entry.name, entry.digest, entry.size));
        let mut blobs =
            artifacts.chain([catalog::EMPTY_CONFIG.to_vec()]).filter(|bytes| written.insert(Digest::of(bytes)));
        blobs.try_for_each(|bytes| tar.file(&blob_path(Digest::of(&bytes)), &bytes))
    };
    write_tables().context(UNWRITABLE)?;
    // One release's files repeat each other, which a compressor finds only if they lie together.
    let mut roots: Vec<_> = entries.iter().filter(|entry| !parts.contains(&entry.name)).collect();
    roots.sort_by_key(|entry| entry.name.talos_version());
    let blobs =
        roots.iter().flat_map(|root| with_parts(root, &by_name, true)).chain(entries.iter().map(|entry| &**entry));
    let blobs: Vec<&Entry> =
        blobs.filter(|entry| !known.contains(&entry.digest) && written.insert(entry.digest)).collect();
    let mut meter = reporter.meter("writing", blobs.iter().map(|entry| entry.size).sum());
    for entry in blobs {
        let unreadable = |cause: &dyn std::fmt::Display| {
            CommandError::Refused(format!("cannot export {}: {cause}; seed it again", entry.name))
        };
        let blob = store.open_blob(entry).map_err(|error| unreadable(&error))?;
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
        checked.map_err(|error| unreadable(&error))?;
    }
    tar.write_all(&[0; 1024]).and_then(|()| tar.flush()).context(UNWRITABLE)?;
    Ok((tar.hasher.digest(), tar.written))
}

/// `entry` and what the bundle has under it, in a fixed order.
fn with_parts<'a>(entry: &'a Entry, by_name: &HashMap<&Key, &'a Entry>, signatures: bool) -> Vec<&'a Entry> {
    let children = |key| {
        let children = by_name.get(key).into_iter().flat_map(|entry| &entry.children);
        children.filter(|child| signatures || !child.is_signature()).collect()
    };
    let mut found: Vec<&Entry> =
        reach(vec![&entry.name], children).iter().filter_map(|key| by_name.get(key).copied()).collect();
    found.sort_by_key(|entry| &entry.name);
    found
}

/// Returns the digest and size of a table, which its header needs before it is written.
fn measure(write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<(Digest, u64)> {
    let mut nowhere = Tar::new(io::sink());
    write(&mut nowhere).map(|()| (nowhere.hasher.digest(), nowhere.written))
}

fn is_index(entry: &Entry) -> bool {
    entry.name.kind() == Kind::Manifest && entry.children.iter().any(|child| child.kind() == Kind::Manifest)
}

fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

/// `tar::Builder` writes the end marker even when it is dropped in a failure, which would make a cut bundle look whole.
struct Tar<W: Write> {
    out: W,
    hasher: Hasher,
    written: u64,
}

impl<W: Write> Write for Tar<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.written += bytes.len() as u64;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> Tar<W> {
    fn new(out: W) -> Self {
        Self { out, hasher: Hasher::default(), written: 0 }
    }
    fn file(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.header(path, bytes.len() as u64)?;
        self.write_all(bytes)?;
        self.pad()
    }

    fn header(&mut self, path: &str, size: u64) -> io::Result<()> {
        // GNU's form, since it holds sizes past 8 GiB.
        let mut header = tar::Header::new_gnu();
        header.set_path(path)?;
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        self.write_all(header.as_bytes())
    }

    fn pad(&mut self) -> io::Result<()> {
        let padding = usize::try_from(self.written.next_multiple_of(BLOCK) - self.written).unwrap_or_default();
        self.write_all(&[0; 512][..padding])
    }
}
