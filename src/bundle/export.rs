//! Writing a bundle. The same names and bytes always give the same file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use super::catalog::{self, Object};
use crate::cache::Verifier;
use crate::cache::ingest::Sender;
use crate::command::{CommandError, Context, Reporter};
use crate::model::{Digest, Hasher, Kind, Platform};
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

    let object = |entry: &Arc<Entry>| Object {
        name: entry.name.clone(),
        digest: entry.digest,
        size: entry.size,
        platforms: if is_index(entry) && !platforms.is_empty() {
            platforms.iter().cloned().collect()
        } else {
            entry.platforms.clone()
        },
        media_type: entry.media_type.as_deref().map(str::to_owned),
    };
    let parts = entries.iter().flat_map(|entry| &entry.children).collect();
    let blobs: BTreeMap<Digest, &Arc<Entry>> = entries.iter().map(|entry| (entry.digest, entry)).collect();
    let omitted = blobs.keys().filter(|digest| known.contains(digest)).copied().collect();
    let contents = catalog::contents(entries.iter().map(object).collect(), &parts, omitted);

    let mut tar = Tar { out: BufWriter::with_capacity(64 << 10, out), hasher: Hasher::default(), written: 0 };
    tar.file("oci-layout", catalog::LAYOUT_FILE).context(UNWRITABLE)?;
    tar.file("index.json", &contents.index).context(UNWRITABLE)?;
    let mut written = BTreeSet::new();
    for bytes in &contents.blobs {
        let digest = Digest::of(bytes);
        written.insert(digest);
        tar.file(&blob_path(digest), bytes).context(UNWRITABLE)?;
    }
    for (digest, entry) in blobs.into_iter().filter(|(digest, _)| !known.contains(digest) && !written.contains(digest))
    {
        let unreadable = |cause: &dyn std::fmt::Display| {
            CommandError::Refused(format!("cannot export {}: {cause}; seed it again", entry.name))
        };
        let blob = store.open_blob(entry).map_err(|error| unreadable(&error))?;
        let mut outcome = tar.header(&blob_path(digest), entry.size);
        let checked = verifier.check_digest(entry, &blob, |bytes| {
            if outcome.is_ok() {
                outcome = if reporter.has_left() { Err(io::ErrorKind::Interrupted.into()) } else { tar.write(bytes) };
            }
        });
        outcome.and_then(|()| tar.pad()).context(UNWRITABLE)?;
        checked.map_err(|error| unreadable(&error))?;
    }
    tar.write(&[0; 1024]).and_then(|()| tar.out.flush()).context(UNWRITABLE)?;
    Ok((tar.hasher.digest(), tar.written))
}

fn is_index(entry: &Entry) -> bool {
    entry.name.kind() == Kind::Manifest && entry.children.iter().any(|child| child.kind() == Kind::Manifest)
}

fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

/// `tar::Builder` writes the end marker even when it is dropped in a failure, which would make a cut bundle look whole.
struct Tar<W: Write> {
    out: BufWriter<W>,
    hasher: Hasher,
    written: u64,
}

impl<W: Write> Tar<W> {
    fn file(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.header(path, bytes.len() as u64)?;
        self.write(bytes)?;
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
        self.write(header.as_bytes())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.written += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    fn pad(&mut self) -> io::Result<()> {
        let padding = usize::try_from(self.written.next_multiple_of(BLOCK) - self.written).unwrap_or_default();
        self.write(&[0; 512][..padding])
    }
}
