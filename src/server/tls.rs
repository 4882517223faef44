//! The server's certificate, picked up again when its files change.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::TlsSettings;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {files}: {source}; give --tls-cert and --tls-key a matching pair in PEM")]
pub(crate) struct CertificateError {
    files: String,
    source: Cause,
}

pub(super) struct Certificate {
    settings: TlsSettings,
    /// What the files held when last read. Contents are compared, since Kubernetes swaps links and keeps no times.
    contents: Mutex<[Vec<u8>; 2]>,
    acceptor: Mutex<TlsAcceptor>,
}

impl Certificate {
    pub(super) fn load(settings: TlsSettings) -> Result<Self, CertificateError> {
        let contents = read(&settings).map_err(|cause| error(&settings, cause))?;
        let acceptor = acceptor(&contents).map_err(|cause| error(&settings, cause))?;
        Ok(Self { settings, contents: Mutex::new(contents), acceptor: Mutex::new(acceptor) })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.lock().clone()
    }

    /// While only one of the two files has been replaced they do not match, and the old pair stays in use.
    pub(super) fn reload(&self) {
        let mut last = self.contents.lock();
        let Some(contents) = read(&self.settings).ok().filter(|contents| *contents != *last) else { return };
        match acceptor(&contents) {
            Ok(acceptor) => {
                *self.acceptor.lock() = acceptor;
                tracing::info!("reloaded {}", self.settings.certificate.display());
            }
            Err(cause) => tracing::warn!("keeping the old certificate: {}", error(&self.settings, cause)),
        }
        *last = contents;
    }
}

fn read(settings: &TlsSettings) -> Result<[Vec<u8>; 2], Cause> {
    Ok([fs_err::read(&settings.certificate)?, fs_err::read(&settings.key)?])
}

fn acceptor([certificate, key]: &[Vec<u8>; 2]) -> Result<TlsAcceptor, Cause> {
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or("the first holds no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the second holds no private key")?;
    let builder = ServerConfig::builder_with_provider(crate::upstream::tls::provider());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config).into())
}

fn error(TlsSettings { certificate, key, .. }: &TlsSettings, source: Cause) -> CertificateError {
    CertificateError { files: format!("{} with {}", certificate.display(), key.display()), source }
}
