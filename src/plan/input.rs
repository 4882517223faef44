//! Reading the user's files, which are full of secrets.

use std::path::Path;

use super::error::{FileError, PlanError};
use crate::input;
use crate::model::text;
use crate::model::yaml::{self, Field};

const LARGEST: u64 = 16 * input::MIB;
const CIPHERTEXT_HEADERS: [&[u8]; 5] =
    [b"age-encryption.org/", b"-----BEGIN AGE ", b"-----BEGIN PGP MESSAGE", b"$ANSIBLE_VAULT", b"\0GITCRYPT"];

/// A file's name as messages show it.
pub(super) fn name(path: &Path) -> String {
    text::one_line(&path.to_string_lossy(), 300)
}

pub(super) fn refusal(path: &Path, cause: FileError) -> PlanError {
    PlanError::Input { file: name(path), cause }
}

/// `-` is stdin, so that a decrypted file need not touch the disk.
pub(super) fn read(path: &Path) -> Result<String, FileError> {
    let bytes = input::read_or_stdin(path, LARGEST)?;
    if CIPHERTEXT_HEADERS.iter().any(|header| bytes.starts_with(header)) {
        return Err(FileError::Encrypted);
    }
    Ok(text::decode(&bytes)?)
}

pub(super) fn documents(text: &str) -> Result<Vec<Field>, FileError> {
    let is_encrypted = |line: &str| line.contains("ENC[AES256_GCM,") && !line.trim_start().starts_with('#');
    let documents: Vec<Field> = yaml::documents(text).collect::<Result<_, _>>()?;
    // An inline manifest may carry a Secret that is encrypted for the cluster. The file's own marker is at the top.
    if documents.iter().any(|document| document.has("sops")) {
        let place = text.lines().position(is_encrypted).map_or("sops".to_owned(), |at| format!("line {}", at + 1));
        return Err(FileError::Sops { place });
    }
    Ok(documents)
}
