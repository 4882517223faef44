//! Reading the files that people name. Each has a limit, so that a wrong path cannot fill the memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::model::text::{self, NotText};

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
const LARGEST_SECRETS: u64 = 16 * MIB;

/// The caller adds the file's name, and the next step.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is larger than the limit of {}", in_units(*limit))]
    TooLarge { limit: u64 },
    #[error(transparent)]
    NotText(#[from] NotText),
}

fn in_units(limit: u64) -> String {
    if limit < MIB { format!("{} KiB", limit / KIB) } else { format!("{} MiB", limit / MIB) }
}

fn read_bounded(source: impl Read, limit: u64) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(InputError::TooLarge { limit });
    }
    Ok(bytes)
}

pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>, InputError> {
    read_bounded(File::open(path)?, limit)
}

/// The same, where `-` is stdin.
pub(crate) fn read_or_stdin(path: &Path, limit: u64) -> Result<Vec<u8>, InputError> {
    if is_standard_stream(path) { read_bounded(io::stdin(), limit) } else { read(path, limit) }
}

/// Takes any encoding and line ends that [`text::decode`] does.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String, InputError> {
    Ok(text::decode(&read(path, limit)?)?)
}

/// Reads a file of passwords or tokens, whose bytes need not be UTF-8.
pub(crate) fn read_secrets(path: &Path) -> Result<Vec<u8>, InputError> {
    let bytes = read_exactly(path)?;
    if bytes.contains(&0) {
        return Err(NotText.into());
    }
    Ok(bytes)
}

/// The same, with no check that it is text.
pub(crate) fn read_exactly(path: &Path) -> Result<Vec<u8>, InputError> {
    read_bounded(without_bom(File::open(path)?), LARGEST_SECRETS)
}

/// Follows a byte order mark and changes nothing else, for files whose bytes must stay exact.
pub(crate) fn without_bom(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}
