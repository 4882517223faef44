//! Reading a bundle's tar as a stream. No path in it is ever used as one.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::path::Path;

use tar::EntryType;

use super::catalog::Index;
use crate::command::{CommandError, refuse};
use crate::model::{Digest, Hasher, clamp, text};

const BUFFER: usize = 256 << 10;
/// The limit for `index.json` and the catalog: enough for some hundred thousand names.
const LARGEST_TABLE: u64 = 64 << 20;
const TRUNCATED: &str = "it is truncated; copy it again";

pub(super) enum Member {
    Layout,
    Index,
    Blob(Digest),
}

/// Notes when the input ends, since tar takes a missing end for a proper one.
struct Watched<'a, R> {
    input: R,
    hasher: Option<&'a mut Hasher>,
    consumed: u64,
    ended: bool,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        self.consumed += count as u64;
        self.ended |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

/// Visits each file with its size until `visit` returns `false`, or else reads on to the very end of `input`.
/// `hasher` gets every byte that is read.
pub(super) fn walk(
    input: impl Read,
    hasher: Option<&mut Hasher>,
    mut visit: impl FnMut(Member, u64, &mut dyn Read) -> Result<bool, CommandError>,
) -> Result<(), CommandError> {
    let input = BufReader::with_capacity(BUFFER, input);
    let mut archive = tar::Archive::new(Watched { input, hasher, consumed: 0, ended: false });
    let mut members = 0;
    let mut run = || {
        for entry in archive.entries()?.raw(true) {
            let mut entry = entry
                .or_else(|error| refuse(format_args!("it is damaged ({})", text::one_line(&error.to_string(), 80))))?;
            members += 1;
            if let Some(member) = identify(&entry.path_bytes(), entry.header().entry_type())?
                && !visit(member, entry.size(), &mut entry)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let outcome: Result<bool, CommandError> = run();
    let mut rest = archive.into_inner();
    match outcome {
        Ok(false) => Ok(()),
        _ if rest.consumed == 0 && rest.ended => refuse("it is empty"),
        _ if members == 0 && rest.consumed > 0 => {
            refuse("it is not a bundle, which is the uncompressed tar that `talos-image-cache export` writes")
        }
        _ if rest.ended => refuse(TRUNCATED),
        outcome => outcome.and_then(|_| check_end(&mut rest)),
    }
}

/// One block of zeros has been read. The second must follow, and then nothing but padding.
fn check_end(rest: &mut impl Read) -> Result<(), CommandError> {
    let (mut block, mut zeros) = ([0; 4096], 0);
    loop {
        match rest.read(&mut block)? {
            0 if zeros < 512 => return refuse(TRUNCATED),
            0 => return Ok(()),
            count if block[..count].iter().all(|byte| *byte == 0) => zeros += count,
            _ => return refuse("it has data after its end; import one bundle at a time"),
        }
    }
}

/// `None` for what other tools add when they repack a bundle.
fn identify(path: &[u8], kind: EntryType) -> Result<Option<Member>, CommandError> {
    let path = String::from_utf8_lossy(path);
    let name = path.strip_prefix("./").unwrap_or(&path);
    let blob = name.strip_prefix("blobs/sha256/").and_then(Digest::from_hex);
    let shown = text::quoted(&path);
    match (kind, name, blob) {
        (EntryType::XHeader | EntryType::XGlobalHeader, ..) => Ok(None),
        (EntryType::Link | EntryType::Symlink, ..) => {
            refuse(format_args!("its entry {shown} is a link, which no bundle has"))
        }
        _ if name.starts_with('/') || name.split('/').any(|part| part == "..") => {
            refuse(format_args!("its entry {shown} escapes the layout"))
        }
        (EntryType::Directory, ..) if ["", ".", "blobs", "blobs/sha256"].contains(&name.trim_end_matches('/')) => {
            Ok(None)
        }
        (EntryType::Regular, "oci-layout", _) => Ok(Some(Member::Layout)),
        (EntryType::Regular, "index.json", _) => Ok(Some(Member::Index)),
        (EntryType::Regular, _, Some(digest)) => Ok(Some(Member::Blob(digest))),
        _ => refuse(format_args!("it is not a bundle: its entry {shown} is no part of an OCI image layout")),
    }
}

pub(super) fn read_table(size: u64, content: &mut dyn Read) -> Result<bytes::Bytes, CommandError> {
    if size > LARGEST_TABLE {
        return refuse("its table of contents is larger than the limit of 64 MiB");
    }
    let (lease, mut bytes) = (crate::memory::take_blocking(clamp(size))?, Vec::with_capacity(clamp(size)));
    content.read_to_end(&mut bytes)?;
    Ok(lease.attach(bytes))
}

pub(super) fn check_blob(digest: Digest, found: Digest) -> Result<(), CommandError> {
    if found != digest {
        return refuse(format_args!("it was altered: the blob {digest} does not match its digest; copy it again"));
    }
    Ok(())
}

/// The blobs that a site has once it has imported this bundle, whether they came in it or before it.
pub(crate) fn named_blobs(bundle: &Path) -> Result<BTreeSet<Digest>, CommandError> {
    let find = |wanted: &dyn Fn(&Member) -> bool| {
        let mut found = None;
        walk(std::fs::File::open(bundle)?, None, |member, size, content| {
            found = wanted(&member).then(|| read_table(size, content)).transpose()?;
            Ok(found.is_none())
        })?;
        found.map_or_else(|| refuse("it is not a bundle: it has no table of contents"), Ok)
    };
    let index = Index::parse(&find(&|member| matches!(member, Member::Index))?)?;
    let catalog = find(&|member| matches!(member, Member::Blob(digest) if *digest == index.catalog))?;

    Ok(index.parse_catalog(&catalog)?.objects.iter().map(|object| object.digest).collect())
}
