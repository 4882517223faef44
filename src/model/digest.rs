//! SHA-256 digests, which name blobs and schematics.

use std::io;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::Digest as _;

use super::{NameError, text};

#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    derive_more::Display,
    derive_more::Debug,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[debug("{self}")]
#[display("sha256:{}", self.hex())]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    /// Takes 64 hex digits in either case.
    pub(crate) fn from_hex(digits: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).ok().map(|()| Self(bytes))
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The value of a `Repr-Digest` header (RFC 9530).
    pub(crate) fn to_repr_digest(self) -> String {
        format!("sha-256=:{}:", STANDARD.encode(self.0))
    }

    pub(crate) fn from_repr_digest(header: &str) -> Option<Self> {
        let encoded = header.split(',').find_map(|member| member.trim().strip_prefix("sha-256=:"))?;
        let bytes = STANDARD.decode(encoded.split(':').next()?).ok()?;
        bytes.try_into().ok().map(Self)
    }
}

impl FromStr for Digest {
    type Err = NameError;

    /// Takes OCI's one spelling: `sha256:` and lower-case digits.
    fn from_str(given: &str) -> Result<Self, NameError> {
        let digits = given.strip_prefix("sha256:").filter(|digits| !digits.bytes().any(|b| b.is_ascii_uppercase()));
        digits.and_then(Self::from_hex).ok_or_else(|| {
            let expected = "sha256: and 64 lower-case hex digits";
            NameError::MalformedDigest(format!("malformed digest {}: expected {expected}", text::quoted(given)))
        })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Hasher(sha2::Sha256);

impl Hasher {
    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The digest of the bytes so far. More may follow.
    pub(crate) fn digest(&self) -> Digest {
        Digest(self.0.clone().finalize().into())
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
