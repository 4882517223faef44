//! Whom outbound TLS trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;

use crate::input::{self, InputError};

const LARGEST_CA_FILE: u64 = 16 * input::MIB;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("cannot use the CA file {}: {cause}; give a readable file of PEM certificates", path.display())]
    CaFile { path: PathBuf, cause: CaFileError },
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] Error),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CaFileError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("certificate {number} is not valid PEM")]
    NotPem { number: usize },
    #[error("certificate {number} is malformed ({cause})")]
    Malformed { number: usize, cause: Error },
    #[error("it holds no certificate")]
    Empty,
}

/// The ciphers for both directions.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a much smaller build than aws-lc")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts the system's roots and those in the PEM files `extra_roots`.
///
/// A system without roots is no error: a minimal container may only ever speak plain HTTP, or nothing at all.
pub(crate) fn client_config<'a>(extra_roots: impl IntoIterator<Item = &'a Path>) -> Result<ClientConfig, TlsError> {
    let mut verifier = Verifier::new(rustls_native_certs::load_native_certs().certs);
    for path in extra_roots {
        add_roots(&mut verifier, path).map_err(|cause| TlsError::CaFile { path: path.to_owned(), cause })?;
    }
    config_with(verifier)
}

/// Takes any certificate, for an operator who has asked for that.
pub(super) fn unverified_config() -> Result<ClientConfig, TlsError> {
    config_with(Verifier { takes_any: true, ..Verifier::new(Vec::new()) })
}

fn config_with(verifier: Verifier) -> Result<ClientConfig, TlsError> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

fn add_roots(Verifier { roots, given, .. }: &mut Verifier, path: &Path) -> Result<(), CaFileError> {
    let pem = input::read_text(path, LARGEST_CA_FILE)?;
    let before = roots.len();
    for (number, certificate) in (1..).zip(CertificateDer::pem_slice_iter(pem.as_bytes())) {
        let certificate = certificate.map_err(|_| CaFileError::NotPem { number })?;
        given.push(certificate.clone());
        roots.add(certificate).map_err(|cause| CaFileError::Malformed { number, cause })?;
    }
    if roots.len() == before {
        return Err(CaFileError::Empty);
    }
    Ok(())
}

/// The usual check of a chain. Like curl, it also takes a server that presents one of the trusted certificates itself.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    takes_any: bool,
}

impl Verifier {
    fn new(given: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(given.iter().cloned());
        Self { roots, given, algorithms: provider().signature_verification_algorithms, takes_any: false }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.takes_any {
            return Ok(ServerCertVerified::assertion());
        }
        if !self.given.contains(presented) {
            let parsed = ParsedCertificate::try_from(presented)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            verify_server_name(&parsed, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = x509_cert::Certificate::from_der(presented).map_err(|_| CertificateError::BadEncoding)?;
        let fields = certificate.tbs_certificate();
        if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        } else if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        // Plain `openssl req -x509` writes only a common name.
        let is_common_name = matches!(fields.get_extension::<SubjectAltName>(), Ok(None))
            && fields
                .subject()
                .common_name()
                .ok()
                .flatten()
                .is_some_and(|common| common.value().eq_ignore_ascii_case(&name.to_str()));
        if !is_common_name {
            verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // By the key alone, since webpki cannot parse the X.509 v1 that `openssl x509 -req -signkey` writes.
        let fields =
            if self.given.contains(certificate) { x509_cert::Certificate::from_der(certificate).ok() } else { None };
        match fields.and_then(|fields| fields.tbs_certificate().subject_public_key_info().to_der().ok()) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms),
            None => crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
