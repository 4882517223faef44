//! Whether a bundle is the one that was meant: by its SHA-256, and by a signature over that.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;
use serde::{Deserialize, Serialize};

use crate::command::{CommandError, refuse};
use crate::model::{Digest, Hasher, text};

/// Far more than a Sigstore bundle with its log entry.
const LARGEST_FILE: u64 = 256 << 10;

/// Holds the files' contents, since a server may not be able to read the command's files.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trust {
    pub(crate) sha256: Option<Digest>,
    /// A signature was named, so having no key for it is a mistake.
    pub(crate) must_be_signed: bool,
    /// DER. A signature by any one is enough.
    keys: Vec<Vec<u8>>,
    /// DER, or why there is none. That matters only if there are keys.
    signature: Result<Vec<u8>, String>,
}

impl Trust {
    pub(crate) fn new(sha256: Option<Digest>, signature: Option<&Path>) -> Self {
        let signature = signature.ok_or_else(|| "a bundle from stdin needs --signature FILE".to_owned());
        Self { sha256, must_be_signed: false, keys: Vec::new(), signature: signature.and_then(read_signature) }
    }

    pub(crate) fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// So that a server names a bad key when it starts, and not on the day of a delivery.
    pub(crate) fn check_keys(keys: &[PathBuf]) -> Result<(), String> {
        keys.iter().try_for_each(|path| read_keys(path).map(drop))
    }

    /// Fails at once if there is no signature for them to check.
    pub(crate) fn require(&mut self, keys: &[PathBuf]) -> Result<(), CommandError> {
        for path in keys {
            self.keys.extend(read_keys(path).map_err(CommandError::Refused)?);
        }
        self.signature.as_ref().err().filter(|_| self.has_keys()).map_or(Ok(()), refuse)
    }

    /// `None` if nothing is to be checked, which saves a pass over every byte.
    pub(super) fn hasher(&self) -> Result<Option<Hasher>, CommandError> {
        if self.must_be_signed && !self.has_keys() {
            return refuse("--signature checks nothing without --bundle-key; give the signer's public key");
        }
        Ok((self.sha256.is_some() || self.has_keys()).then(Hasher::default))
    }

    pub(super) fn check(&self, found: Digest) -> Result<(), CommandError> {
        if let Some(expected) = self.sha256.filter(|expected| *expected != found) {
            return refuse(format_args!(
                "its SHA-256 is {}, not {} (--sha256); copy it again",
                found.hex(),
                expected.hex()
            ));
        }
        let signature = self.signature.as_deref().ok().and_then(|der| Signature::from_der(der).ok());
        let hash = hex::decode(found.hex()).unwrap_or_default();
        let has_signed = |der: &Vec<u8>| {
            let key = VerifyingKey::from_public_key_der(der).ok();
            key.zip(signature).is_some_and(|(key, signature)| key.verify_prehash(&hash, &signature).is_ok())
        };
        if self.has_keys() && !self.keys.iter().any(has_signed) {
            return refuse(
                "its signature does not match: it was altered, or signed with another key than --bundle-key; \
                 check that the signature is this bundle's, and ask its sender",
            );
        }
        Ok(())
    }
}

fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE { Err(io::Error::other("it is past the limit of 256 KiB")) } else { Ok(bytes) }
}

/// A file may hold several, as it does while a key is being replaced.
fn read_keys(path: &Path) -> Result<Vec<Vec<u8>>, String> {
    const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
    const END: &str = "-----END PUBLIC KEY-----";
    let unusable = |cause: &dyn std::fmt::Display| {
        let next = "give --bundle-key an ECDSA P-256 public key in PEM, such as cosign.pub";
        format!("cannot use the key {}: {cause}; {next}", path.display())
    };
    let text = text::decode(&read_small(path).map_err(|error| unusable(&error))?).map_err(|error| unusable(&error))?;
    if text.contains("PRIVATE KEY") {
        return Err(unusable(&"it is a private key"));
    }
    // Mail and chat wrap and indent the lines in their own ways.
    let decode =
        |rest: &str| STANDARD.decode(rest.split(END).next().unwrap_or(rest).split_whitespace().collect::<String>());
    let keys: Vec<Vec<u8>> = text.split(BEGIN).skip(1).map(|rest| decode(rest).unwrap_or_default()).collect();
    match keys.iter().find(|der| VerifyingKey::from_public_key_der(der).is_err()) {
        Some(_) => Err(unusable(&"it is damaged, or of another algorithm")),
        None if keys.is_empty() => Err(unusable(&"it holds no public key")),
        None => Ok(keys),
    }
}

fn read_signature(path: &Path) -> Result<Vec<u8>, String> {
    let shown = path.display();
    let bytes = read_small(path).map_err(|error| {
        format!("cannot read its signature {shown}: {error}; put it there, or name it with --signature")
    })?;
    let from_text = || {
        let text = text::decode(&bytes).ok()?;
        let bundle: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let field = bundle.pointer("/messageSignature/signature").or(bundle.get("base64Signature"));
        STANDARD
            .decode(field.and_then(|field| field.as_str()).unwrap_or(&text).split_whitespace().collect::<String>())
            .ok()
    };
    from_text().into_iter().chain([bytes.clone()]).find(|der| Signature::from_der(der).is_ok()).ok_or_else(|| {
        format!(
            "{shown} is not an ECDSA P-256 signature; make one with `cosign sign-blob` or `openssl dgst -sha256 -sign`"
        )
    })
}
