//! Whom outbound TLS trusts.

use std::path::Path;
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

/// The ciphers for both directions.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a much smaller build than aws-lc")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts the system's roots and those in the PEM files `extra_roots`.
///
/// A system without roots is no error: a minimal container may only ever speak plain HTTP, or nothing at all.
pub(crate) fn client_config<'a>(extra_roots: impl IntoIterator<Item = &'a Path>) -> Result<ClientConfig, String> {
    let mut verifier = Verifier::new(rustls_native_certs::load_native_certs().certs);
    for path in extra_roots {
        add_roots(&mut verifier, path).map_err(|cause| {
            format!("cannot use the CA file {}: {cause}; give a readable file of PEM certificates", path.display())
        })?;
    }
    config_with(verifier)
}

/// Takes any certificate, for an operator who has asked for that.
pub(super) fn unverified_config() -> Result<ClientConfig, String> {
    config_with(Verifier { takes_any: true, ..Verifier::new(Vec::new()) })
}

fn config_with(verifier: Verifier) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("cannot set up TLS: {error}"))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

fn add_roots(Verifier { roots, given, .. }: &mut Verifier, path: &Path) -> Result<(), String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    let (pem, before) = (crate::model::text::decode(&pem)?, roots.len());
    for (number, certificate) in (1..).zip(CertificateDer::pem_slice_iter(pem.as_bytes())) {
        let certificate = certificate.map_err(|_| format!("certificate {number} is not valid PEM"))?;
        given.push(certificate.clone());
        roots.add(certificate).map_err(|error| format!("certificate {number} is malformed ({error})"))?;
    }
    if roots.len() == before {
        return Err("it holds no certificate".to_owned());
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
            return verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion());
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
        if is_common_name { Ok(()) } else { verify_server_name(&ParsedCertificate::try_from(presented)?, name) }
            .map(|()| ServerCertVerified::assertion())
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
        let fields = x509_cert::Certificate::from_der(certificate).ok().filter(|_| self.given.contains(certificate));
        match fields.and_then(|fields| fields.tbs_certificate().subject_public_key_info().to_der().ok()) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms),
            None => crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
