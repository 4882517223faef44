//! Reading the user's files, which are full of secrets.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use super::PlanError;
use crate::model::text;
use crate::model::yaml::{self, Field};

const LARGEST: u64 = 16 << 20;
const CIPHERTEXT_HEADERS: [&[u8]; 5] =
    [b"age-encryption.org/", b"-----BEGIN AGE ", b"-----BEGIN PGP MESSAGE", b"$ANSIBLE_VAULT", b"\0GITCRYPT"];

/// A file's name as messages show it.
pub(super) fn name(path: &Path) -> String {
    text::one_line(&path.to_string_lossy(), 300)
}

pub(super) fn refusal(path: &Path, cause: impl Display) -> PlanError {
    PlanError::Input { file: name(path), cause: cause.to_string() }
}

/// `-` is stdin, so that a decrypted file need not touch the disk.
pub(super) fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        std::io::stdin().take(LARGEST + 1).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
    };
    if read.map_err(|error| format!("{error}; check the path"))? as u64 > LARGEST {
        return Err("it is larger than the limit of 16 MiB; check the path".to_owned());
    }
    if CIPHERTEXT_HEADERS.iter().any(|header| bytes.starts_with(header)) {
        return Err("line 1: it is encrypted; decrypt it into a pipe, and give - as the file".to_owned());
    }
    Ok(text::decode(&bytes)?)
}

pub(super) fn documents(text: &str) -> Result<Vec<Field>, String> {
    let is_encrypted = |line: &str| line.contains("ENC[AES256_GCM,") && !line.trim_start().starts_with('#');
    let documents: Vec<Field> = yaml::documents(text).collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    // An inline manifest may carry a Secret that is encrypted for the cluster. The file's own marker is at the top.
    if documents.iter().any(|document| document.at("sops").is_ok_and(|sops| sops.exists())) {
        let place = text.lines().position(is_encrypted).map_or("sops".to_owned(), |at| format!("line {}", at + 1));
        return Err(format!("{place}: it is encrypted with sops; pipe `sops -d FILE` in, and give - as the file"));
    }
    Ok(documents)
}
