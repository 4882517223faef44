//! A certificate authority for `127.0.0.1`, made afresh for each test.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::{Endpoint, Origin};

/// Its root, and a server's certificate and key, in PEM.
pub(crate) struct Authority {
    pub(crate) root: String,
    pub(crate) cert: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "test root");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &root).unwrap();
        Self { root: root.pem(), cert: cert.pem(), key: key.serialize_pem() }
    }

    /// A server's certificate that is its own root and calls itself a CA, as from `openssl req -x509`.
    pub(crate) fn self_signed(mut fields: CertificateParams) -> Self {
        fields.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let cert = fields.self_signed(&key).unwrap().pem();
        Self { root: cert.clone(), cert, key: key.serialize_pem() }
    }

    /// A stand-in that speaks HTTPS with this authority's certificate.
    pub(crate) fn origin(&self) -> Origin {
        let cert = CertificateDer::from_pem_slice(self.cert.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth().with_single_cert(vec![cert], key).unwrap();
        Origin::start(Some(Arc::new(config)))
    }

    /// A client that trusts this authority alone.
    pub(super) fn client_of(&self, address: SocketAddr) -> Endpoint {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.root.as_bytes()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        Endpoint { address, tls: Some(Arc::new(config)) }
    }
}

#[expect(deprecated, reason = "ring is the one provider that the crate is built with")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
