//! The server's certificate, picked up again when its files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub(super) struct Identity {
    paths: [PathBuf; 2],
    /// What the files held when last read. Contents are compared, since Kubernetes swaps links and keeps no times.
    seen: Mutex<[Vec<u8>; 2]>,
    acceptor: Mutex<TlsAcceptor>,
}

impl Identity {
    pub(super) fn load(certificate: &Path, key: &Path) -> Result<Self, String> {
        let paths = [certificate.to_owned(), key.to_owned()];
        let loaded = read(&paths).and_then(|files| Ok((acceptor(&files)?, files)));
        let (acceptor, seen) = loaded.map_err(|cause| explain(&paths, &cause))?;
        Ok(Self { paths, seen: Mutex::new(seen), acceptor: Mutex::new(acceptor) })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.lock().clone()
    }

    /// Between the writing of one file and the other they do not match, and the old pair stays.
    pub(super) fn reload(&self) {
        let mut seen = self.seen.lock();
        let Some(files) = read(&self.paths).ok().filter(|files| *files != *seen) else { return };
        match acceptor(&files) {
            Ok(acceptor) => {
                *self.acceptor.lock() = acceptor;
                tracing::info!("reloaded {}", self.paths[0].display());
            }
            Err(cause) => tracing::warn!("keeping the old certificate: {}", explain(&self.paths, &cause)),
        }
        *seen = files;
    }
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2], String> {
    let read = |path| fs_err::read(path).map_err(|error| error.to_string());
    Ok([read(certificate)?, read(key)?])
}

fn acceptor([certificate, key]: &[Vec<u8>; 2]) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or("the first holds no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the second holds no private key")?;
    let mut config = ServerConfig::builder_with_provider(crate::upstream::tls::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| error.to_string())?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config).into())
}

fn explain([certificate, key]: &[PathBuf; 2], cause: &str) -> String {
    let (certificate, key) = (certificate.display(), key.display());
    format!("cannot use {certificate} with {key}: {cause}; give --tls-cert and --tls-key a matching pair in PEM")
}
