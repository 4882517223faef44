//! Why the upstreams cannot be set up.

use super::login_file::LoginFileError;
use super::shared::SharedSetupError;
use super::tls::TlsError;
use crate::model::BaseUrlError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Logins(#[from] LoginFileError),
    #[error(transparent)]
    Url(#[from] BaseUrlError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Shared(#[from] SharedSetupError),
    #[error(transparent)]
    Proxy(#[from] super::proxy::UnusableProxy),
    #[error("cannot set up HTTP: {0}")]
    Http(#[from] reqwest::Error),
}
