//! Checking one signature against the signer that a rule names. Sigstore's crate does every cryptographic check.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::json;
use sigstore_verify::crypto::VerificationKey;
use sigstore_verify::types::{
    Artifact, Bundle, DerCertificate, MediaType, Sha256Hash, SignatureBytes, SignatureContent, Statement,
};
use sigstore_verify::{VerificationPolicy, Verifier};

use super::evidence::Signature;
use super::verdict::{Flaw, Obstacle, Rejection};
use crate::model::{Digest, text};

const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const CERTIFICATE_ANNOTATION: &str = "dev.sigstore.cosign/certificate";
const LOG_ANNOTATION: &str = "dev.sigstore.cosign/bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

pub(super) enum Signer {
    Key(VerificationKey),
    Keyless { identity: Identity, root: Arc<Verifier> },
}

/// At least one of `subject` and `subject_regex` is there.
pub(super) struct Identity {
    pub(super) issuer: String,
    pub(super) subject: Option<String>,
    pub(super) subject_regex: Option<Regex>,
}

impl Signer {
    /// Returns who signed, for people.
    pub(super) fn check(&self, signature: &Signature, image: Digest) -> Result<String, Rejection> {
        match self {
            Self::Key(key) => {
                check_with_key(key, signature, image)?;
                Ok("the rule's key".to_owned())
            }
            Self::Keyless { identity, root } => check_keyless(identity, root, signature, image),
        }
    }
}

/// As in Talos, a key's signature needs no log entry. The crate's own check of a bundle would demand one.
fn check_with_key(key: &VerificationKey, signature: &Signature, image: Digest) -> Result<(), Rejection> {
    match signature {
        Signature::Legacy { payload, annotations } => {
            key.verify(payload, &SignatureBytes::new(legacy_signature(annotations)?))?;
            check_legacy_claim(payload, image)
        }
        Signature::Bundle(json) => match parse_bundle(json)?.content {
            SignatureContent::DsseEnvelope(envelope) if envelope.payload_type == STATEMENT_TYPE => {
                key.verify(envelope.pae(), &envelope.signature.sig)?;
                let statement: Statement =
                    serde_json::from_slice(envelope.payload.as_bytes()).map_err(Rejection::malformed)?;
                if statement.matches_sha256(&hash(image)) { Ok(()) } else { Err(Rejection::Invalid(Flaw::OtherDigest)) }
            }
            SignatureContent::MessageSignature(message) => {
                Ok(key.verify_prehashed(image.as_bytes(), &message.signature)?)
            }
            _ => Err(Rejection::unsupported("an envelope that holds no in-toto statement")),
        },
    }
}

fn check_keyless(
    identity: &Identity,
    root: &Verifier,
    signature: &Signature,
    image: Digest,
) -> Result<String, Rejection> {
    let (bundle, artifact) = match signature {
        Signature::Bundle(json) => (parse_bundle(json)?, Artifact::from(hash(image))),
        Signature::Legacy { payload, annotations } => {
            check_legacy_claim(payload, image)?;
            (bundle_of_legacy(payload, annotations)?, Artifact::from_blob(payload))
        }
    };
    if bundle.signing_certificate().is_none() {
        return Err(Rejection::Invalid(Flaw::NotKeyless));
    }
    // The crate has no patterns, so the identity that it has vouched for is compared here.
    let verified = root.verify(artifact, &bundle, &VerificationPolicy::any_identity())?;
    let subject = verified.identity().map_or("", |name| name.as_str());
    let issuer = verified.issuer().unwrap_or_default();
    if !identity.matches(subject, issuer) {
        return Err(Rejection::Invalid(Flaw::OtherIdentity { subject: subject.to_owned(), issuer: issuer.to_owned() }));
    }
    Ok(text::one_line(subject, 200))
}

impl Identity {
    fn matches(&self, subject: &str, issuer: &str) -> bool {
        issuer == self.issuer
            && !subject.is_empty()
            && self.subject.as_ref().is_none_or(|expected| subject == expected)
            && self.subject_regex.as_ref().is_none_or(|pattern| pattern.is_match(subject))
    }
}

fn hash(image: Digest) -> Sha256Hash {
    Sha256Hash::new(*image.as_bytes())
}

fn parse_bundle(json: &[u8]) -> Result<Bundle, Rejection> {
    let bundle: Bundle = serde_json::from_slice(json).map_err(Rejection::malformed)?;
    if bundle.media_type() != MediaType::Bundle0_3 {
        return Err(Rejection::unsupported("a bundle older than version 0.3, which Talos refuses"));
    }
    Ok(bundle)
}

fn legacy_signature(annotations: &HashMap<String, String>) -> Result<Vec<u8>, Rejection> {
    let encoded = annotations.get(SIGNATURE_ANNOTATION);
    let encoded = encoded.ok_or_else(|| Rejection::malformed("its layer has no signature annotation"))?;
    STANDARD.decode(encoded.trim()).map_err(Rejection::malformed)
}

fn check_legacy_claim(payload: &[u8], image: Digest) -> Result<(), Rejection> {
    let payload: serde_json::Value = serde_json::from_slice(payload).map_err(Rejection::malformed)?;
    let claimed = payload.pointer("/critical/image/docker-manifest-digest").and_then(|digest| digest.as_str());
    Rejection::unless_for(image, claimed.ok_or_else(|| Rejection::malformed("its payload names no digest"))?)
}

/// Rekor's promise to log a signature, as cosign keeps it in an annotation.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LogPromise {
    signed_entry_timestamp: String,
    payload: LogEntry,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogEntry {
    body: String,
    integrated_time: i64,
    log_index: i64,
    #[serde(rename = "logID")]
    log_id: String,
}

/// A keyless `.sig` layer has just what a bundle of version 0.1 has, under other names.
fn bundle_of_legacy(payload: &[u8], annotations: &HashMap<String, String>) -> Result<Bundle, Rejection> {
    let certificate = annotations.get(CERTIFICATE_ANNOTATION).filter(|pem| !pem.is_empty());
    let certificate = certificate.ok_or(Rejection::Invalid(Flaw::NotKeyless))?;
    let certificate = DerCertificate::from_pem(certificate).map_err(Rejection::malformed)?;
    let promise = annotations.get(LOG_ANNOTATION).ok_or(Rejection::Uncheckable(Obstacle::NoLogEntry))?;
    let LogPromise { signed_entry_timestamp, payload: entry } =
        serde_json::from_str(promise).map_err(Rejection::malformed)?;
    let log_id = hex::decode(&entry.log_id).map_err(Rejection::malformed)?;
    let bundle = json!({
        "mediaType": MediaType::Bundle0_1.as_str(),
        "verificationMaterial": {
            "x509CertificateChain": {"certificates": [{"rawBytes": STANDARD.encode(certificate.as_bytes())}]},
            "tlogEntries": [{
                "logIndex": entry.log_index.to_string(),
                "logId": {"keyId": STANDARD.encode(log_id)},
                "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
                "integratedTime": entry.integrated_time.to_string(),
                "inclusionPromise": {"signedEntryTimestamp": signed_entry_timestamp},
                "canonicalizedBody": entry.body,
            }],
        },
        "messageSignature": {
            "messageDigest": {"algorithm": "SHA2_256", "digest": STANDARD.encode(Digest::of(payload).as_bytes())},
            "signature": STANDARD.encode(legacy_signature(annotations)?),
        },
    });
    serde_json::from_str(&bundle.to_string()).map_err(Rejection::malformed)
}
