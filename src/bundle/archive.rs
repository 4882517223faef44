//! Reading a bundle's tar as a stream. No path in it is ever used as one.

use std::io::{self, BufReader, Read};

use tar::EntryType;

use crate::command::{CommandError, refuse};
use crate::model::{Digest, Hasher, text, to_usize};

pub(super) const FOR_IMAGES: &str = "for an image from skopeo or docker save, use `add FILE --as IMAGE`";
pub(super) const BUFFER: usize = 256 << 10;
/// The limit for `index.json` and the catalog: enough for some hundred thousand names.
const LARGEST_TABLE: u64 = 64 << 20;
const TRUNCATED: &str = "it is truncated; copy it again";

#[derive(Clone, Copy)]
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
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..count]);
        }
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
    identify: fn(&[u8], EntryType) -> Result<Option<Member>, CommandError>,
    mut visit: impl FnMut(Member, u64, &mut dyn Read) -> Result<bool, CommandError>,
) -> Result<(), CommandError> {
    let input = BufReader::with_capacity(BUFFER, input);
    let mut archive = tar::Archive::new(Watched { input, hasher, consumed: 0, ended: false });
    let mut members = 0;
    let mut run = || {
        for entry in archive.entries()?.raw(true) {
            let mut entry = entry.or_else(|error| {
                damaged(format_args!("it is damaged ({}); copy it again", text::one_line(&error.to_string(), 80)))
            })?;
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
        _ if members == 0 && rest.consumed > 0 => damaged(
            "it is not a bundle or an image archive, which are uncompressed tar files; decompress it if need be",
        ),
        _ if rest.ended => damaged(TRUNCATED),
        outcome => outcome.and_then(|_| check_end(&mut rest)),
    }
}

/// One block of zeros has been read. The second must follow, and then nothing but padding.
fn check_end(rest: &mut impl Read) -> Result<(), CommandError> {
    let mut block = [0; 4096];
    let mut zeros = 0;
    loop {
        match rest.read(&mut block)? {
            0 if zeros < 512 => return damaged(TRUNCATED),
            0 => return Ok(()),
            count if block[..count].iter().all(|byte| *byte == 0) => zeros += count,
            _ => return damaged("it has data after its end; import one bundle at a time"),
        }
    }
}

fn damaged<T>(cause: impl std::fmt::Display) -> Result<T, CommandError> {
    Err(CommandError::DamagedInput(cause.to_string()))
}

/// Passes over all that is not part of the OCI layout, such as Docker's older files.
#[expect(clippy::unnecessary_wraps, reason = "the form that `walk` takes")]
pub(super) fn image_member(path: &[u8], kind: EntryType) -> Result<Option<Member>, CommandError> {
    Ok(bundle_member(path, kind).unwrap_or_default())
}

/// `None` for what other tools add when they repack a bundle.
pub(super) fn bundle_member(path: &[u8], kind: EntryType) -> Result<Option<Member>, CommandError> {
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
        _ => refuse(format_args!(
            "it is not a bundle: its entry {shown} is no part of an OCI image layout; {FOR_IMAGES}"
        )),
    }
}

pub(super) fn read_table(size: u64, content: &mut dyn Read) -> Result<bytes::Bytes, CommandError> {
    if size > LARGEST_TABLE {
        return refuse("its table of contents is larger than the limit of 64 MiB");
    }
    let lease = crate::memory::take_blocking(to_usize(size))?;
    let mut bytes = Vec::with_capacity(to_usize(size));
    content.read_to_end(&mut bytes)?;
    Ok(lease.attach(bytes))
}

pub(super) fn check_blob(digest: Digest, found: Digest) -> Result<(), CommandError> {
    if found != digest {
        return damaged(format_args!("it was altered: the blob {digest} does not match its digest; copy it again"));
    }
    Ok(())
}
