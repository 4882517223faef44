//! Whether a bundle is the one that was meant: by its SHA-256, and by a signature over that.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;
use serde::{Deserialize, Serialize};

use crate::command::{CommandError, refuse};
use crate::input::{self, InputError};
use crate::model::{Digest, Hasher, text};

/// Far more than a Sigstore bundle with its log entry.
const LARGEST_FILE: u64 = 256 * input::KIB;

/// Holds the files' contents, since a server may not be able to read the command's files.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trust {
    pub(crate) sha256: Option<Digest>,
    /// A signature was named, so having no key for it is a mistake.
    pub(crate) must_be_signed: bool,
    /// DER. A signature by any one is enough.
    keys: Vec<Vec<u8>>,
    /// DER, or why there is none. That matters only if there are keys.
    signature: Result<Vec<u8>, SignatureError>,
}

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
enum SignatureError {
    #[error("a bundle from stdin needs --signature FILE")]
    NotNamed,
    #[error("cannot read its signature {path}: {cause}; put it there, or name it with --signature")]
    Unreadable { path: String, cause: String },
    #[error("{path} is not an ECDSA P-256 signature; make one with `cosign sign-blob` or `openssl dgst -sha256 -sign`")]
    Malformed { path: String },
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the key {}: {cause}; give --bundle-key an ECDSA P-256 public key in PEM, such as cosign.pub", path.display())]
pub(crate) struct KeyError {
    path: PathBuf,
    cause: KeyFault,
}

#[derive(Debug, thiserror::Error)]
enum KeyFault {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("it is a private key")]
    Private,
    #[error("it is damaged, or of another algorithm")]
    Malformed,
    #[error("it holds no public key")]
    Empty,
}

impl Trust {
    pub(crate) fn new(sha256: Option<Digest>, signature: Option<&Path>) -> Self {
        let signature = match signature {
            Some(path) => read_signature(path),
            None => Err(SignatureError::NotNamed),
        };
        Self { sha256, must_be_signed: false, keys: Vec::new(), signature }
    }

    pub(crate) fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// So that a server names a bad key when it starts, and not on the day of a delivery.
    pub(crate) fn check_keys(keys: &[PathBuf]) -> Result<(), KeyError> {
        keys.iter().try_for_each(|path| read_keys(path).map(drop))
    }

    /// Fails at once if there is no signature for them to check.
    pub(crate) fn require(&mut self, keys: &[PathBuf]) -> Result<(), CommandError> {
        for path in keys {
            self.keys.extend(read_keys(path).or_else(refuse)?);
        }
        match &self.signature {
            Err(cause) if self.has_keys() => refuse(cause),
            _ => Ok(()),
        }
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
        let has_signed = |der: &Vec<u8>| {
            let key = VerifyingKey::from_public_key_der(der).ok();
            key.zip(signature).is_some_and(|(key, signature)| key.verify_prehash(found.as_bytes(), &signature).is_ok())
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

fn read_keys(path: &Path) -> Result<Vec<Vec<u8>>, KeyError> {
    let unusable = |cause| KeyError { path: path.to_owned(), cause };
    let text = input::read_text(path, LARGEST_FILE).map_err(|error| unusable(error.into()))?;
    parse_keys(&text).map_err(unusable)
}

/// A file may hold several, as it does while a key is being replaced.
fn parse_keys(text: &str) -> Result<Vec<Vec<u8>>, KeyFault> {
    const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
    const END: &str = "-----END PUBLIC KEY-----";
    if text.contains("PRIVATE KEY") {
        return Err(KeyFault::Private);
    }
    let mut keys = Vec::new();
    for rest in text.split(BEGIN).skip(1) {
        let encoded = rest.split(END).next().unwrap_or(rest);
        match decode_base64(encoded) {
            Some(der) if VerifyingKey::from_public_key_der(&der).is_ok() => keys.push(der),
            _ => return Err(KeyFault::Malformed),
        }
    }
    if keys.is_empty() {
        return Err(KeyFault::Empty);
    }
    Ok(keys)
}

/// Takes DER, the same in base64, or one of cosign's bundles.
fn read_signature(path: &Path) -> Result<Vec<u8>, SignatureError> {
    let shown = path.display().to_string();
    let bytes = match input::read(path, LARGEST_FILE) {
        Ok(bytes) => bytes,
        Err(cause) => return Err(SignatureError::Unreadable { path: shown, cause: cause.to_string() }),
    };
    if Signature::from_der(&bytes).is_ok() {
        return Ok(bytes);
    }
    match signature_in_text(&bytes) {
        Some(der) if Signature::from_der(&der).is_ok() => Ok(der),
        _ => Err(SignatureError::Malformed { path: shown }),
    }
}

fn signature_in_text(bytes: &[u8]) -> Option<Vec<u8>> {
    let text = text::decode(bytes).ok()?;
    if !text.trim_start().starts_with('{') {
        return decode_base64(&text);
    }
    let bundle: serde_json::Value = serde_json::from_str(&text).ok()?;
    let field = bundle.pointer("/messageSignature/signature").or(bundle.get("base64Signature"))?;
    decode_base64(field.as_str()?)
}

/// Mail and chat wrap and indent the lines in their own ways.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}
