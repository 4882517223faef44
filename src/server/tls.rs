//! The server's certificate, picked up again when its files change.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::settings::TlsSettings;
use crate::input;
use crate::reloaded::{Change, LoadError, Reloaded};

#[derive(Debug, thiserror::Error)]
#[error("cannot use {certificate} with {key}: {source}; give --tls-cert and --tls-key a matching pair in PEM")]
pub(crate) struct CertificateError {
    certificate: PathBuf,
    key: PathBuf,
    source: LoadError,
}

impl CertificateError {
    fn new([certificate, key]: [PathBuf; 2], source: LoadError) -> Self {
        Self { certificate, key, source }
    }
}

#[derive(Debug, thiserror::Error)]
enum PairError {
    #[error("the first holds no certificate")]
    NoCertificate,
    #[error("the second holds no private key")]
    NoKey,
    #[error(transparent)]
    Refused(#[from] rustls::Error),
}

pub(super) struct Certificate(Reloaded<ServerConfig, 2>);

impl Certificate {
    pub(super) fn load(settings: &TlsSettings) -> Result<Self, CertificateError> {
        let paths = [settings.certificate.clone(), settings.key.clone()];
        let loaded = Reloaded::load(paths.clone(), |path| input::read(path, input::MIB), parse_pair);
        loaded.map(Self).map_err(|cause| CertificateError::new(paths, cause))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let config: Arc<ServerConfig> = self.0.current();
        config.into()
    }

    /// While only one of the two files has been replaced they do not match, and the old pair stays in use.
    pub(super) fn reload(&self) {
        match self.0.look_for_change() {
            // Some tools remove a file before they write the new one.
            Change::None | Change::Failed(LoadError::Unreadable(_)) => {}
            Change::Parsed(config) => {
                self.0.replace(config);
                let [certificate, _] = self.0.paths();
                tracing::info!("reloaded {}", certificate.display());
            }
            Change::Failed(cause) => {
                tracing::warn!("keeping the old certificate: {}", CertificateError::new(self.0.paths().clone(), cause));
            }
        }
    }
}

fn parse_pair([certificate, key]: &[Vec<u8>; 2]) -> Result<ServerConfig, PairError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificate).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(PairError::NoCertificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| PairError::NoKey)?;
    let builder = ServerConfig::builder_with_provider(crate::upstream::tls::provider());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(config)
}
