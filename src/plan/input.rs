//! Reading the user's files, which are full of secrets.

use std::path::Path;

use super::error::{FileError, PlanError};
use crate::input;
use crate::model::yaml::{self, Field, template};
use crate::model::{FileKind, text};

const LARGEST: u64 = 16 * input::MIB;
const CIPHERTEXT_HEADERS: [&[u8]; 5] =
    [b"age-encryption.org/", b"-----BEGIN AGE ", b"-----BEGIN PGP MESSAGE", b"$ANSIBLE_VAULT", b"\0GITCRYPT"];
/// How each value begins that sops has encrypted.
pub(super) const SOPS_VALUE: &str = "ENC[AES256_GCM,";

/// A file's name as messages show it.
pub(super) fn name(path: &Path) -> String {
    text::one_line(&path.to_string_lossy(), 300)
}

pub(super) fn refusal(path: &Path, cause: impl Into<FileError>) -> PlanError {
    PlanError::Input { file: name(path), cause: cause.into() }
}

/// `-` is stdin, so that a decrypted file need not touch the disk.
pub(super) fn read(path: &Path) -> Result<String, FileError> {
    let bytes = input::read_or_stdin(path, LARGEST)?;
    if CIPHERTEXT_HEADERS.iter().any(|header| bytes.starts_with(header)) {
        return Err(FileError::Encrypted);
    }
    Ok(text::decode(&bytes)?)
}

/// The documents of a file that must be of the `wanted` kind.
pub(super) fn read_documents(path: &Path, wanted: FileKind) -> Result<Vec<Field>, PlanError> {
    let read_and_check = || {
        let text = read(path)?;
        // Charts render a label twice often enough, and the API server takes that.
        let documents = if wanted == FileKind::Manifests { parse(&text)? } else { documents(&text)? };
        match FileKind::of_file(&documents) {
            Some(kind) if kind == wanted => Ok(documents),
            Some(kind) => Err(FileError::OtherKind(kind)),
            None if documents.is_empty() => Err(FileError::Empty(wanted)),
            None => Err(FileError::UnknownKind(wanted)),
        }
    };
    let documents = read_and_check().map_err(|cause| refusal(path, cause))?;
    let file = name(path);
    Ok(documents.into_iter().map(|document| document.in_file(&file)).collect())
}

/// The documents of a file of Talos's or talhelper's.
pub(super) fn documents(text: &str) -> Result<Vec<Field>, FileError> {
    let documents = parse(text)?;
    documents.iter().try_for_each(Field::check_keys)?;
    Ok(documents)
}

fn parse(text: &str) -> Result<Vec<Field>, FileError> {
    let text = template::reveal_values(text);
    let documents: Vec<Field> = yaml::unchecked_documents(&text).collect::<Result<_, _>>()?;
    yaml::check_for_template_control(&text, &documents)?;
    // A Secret may stay encrypted for the cluster, since no image is looked for in one.
    if documents.iter().any(|document| document.has("sops") && !document.says("kind", "Secret")) {
        let is_encrypted = |line: &str| line.contains(SOPS_VALUE) && !line.trim_start().starts_with('#');
        let place = text.lines().position(is_encrypted).map_or("sops".to_owned(), |at| format!("line {}", at + 1));
        return Err(FileError::Sops { place });
    }
    Ok(documents)
}
