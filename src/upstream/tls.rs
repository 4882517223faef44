//! Whom outbound TLS trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// The ciphers for both directions.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a much smaller build than aws-lc")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts the system's roots and those in the PEM file `extra_roots`.
///
/// A system without roots is no error: a minimal container may only ever speak plain HTTP, or nothing at all.
pub(crate) fn client_config(extra_roots: Option<&Path>) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = extra_roots {
        add_roots(&mut roots, path).map_err(|cause| {
            format!("cannot use the CA file {}: {cause}; give a readable file of PEM certificates", path.display())
        })?;
    }
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("cannot set up TLS: {error}"))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn add_roots(roots: &mut RootCertStore, path: &Path) -> Result<(), String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    // Editors on Windows put a BOM in front of the first `BEGIN` line, which would hide that certificate.
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    let before = roots.len();
    for (number, certificate) in (1..).zip(CertificateDer::pem_slice_iter(pem)) {
        let certificate = certificate.map_err(|_| format!("certificate {number} is not valid PEM"))?;
        roots.add(certificate).map_err(|error| format!("certificate {number} is malformed ({error})"))?;
    }
    if roots.len() == before {
        return Err("it holds no certificate".to_owned());
    }
    Ok(())
}
