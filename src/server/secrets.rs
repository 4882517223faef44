//! The password file and the certificate. They are read first, so that a mistake in them stops the start.

use super::auth::{PasswordFileError, Passwords};
use super::settings::ServerSettings;
use super::tls::{Certificate, CertificateError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretsError {
    #[error(transparent)]
    Passwords(#[from] PasswordFileError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
}

pub(crate) struct Secrets {
    pub(super) passwords: Option<Passwords>,
    pub(super) tls: Option<Certificate>,
}

impl Secrets {
    pub(crate) fn load(settings: &ServerSettings) -> Result<Self, SecretsError> {
        Ok(Self {
            passwords: settings.auth_file.as_deref().map(Passwords::load).transpose()?,
            tls: settings.tls.as_ref().map(Certificate::load).transpose()?,
        })
    }

    pub(super) fn has_files(&self) -> bool {
        self.passwords.is_some() || self.tls.is_some()
    }

    /// Blocks while it reads the files.
    pub(super) fn reload(&self) {
        if let Some(passwords) = &self.passwords {
            passwords.reload();
        }
        if let Some(certificate) = &self.tls {
            certificate.reload();
        }
    }
}
