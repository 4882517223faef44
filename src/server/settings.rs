//! What the operator has chosen for the server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) const DEFAULT_CONNECTIONS: usize = 4096;

pub(crate) struct ServerSettings {
    pub(crate) listen: SocketAddr,
    pub(crate) ops_listen: Option<SocketAddr>,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) auth_file: Option<PathBuf>,
    /// Without a final slash.
    pub(crate) public_url: Option<String>,
    /// Without a final slash.
    pub(crate) status_base_url: Option<String>,
    pub(crate) drain_timeout: Duration,
    pub(crate) max_connections: usize,
    pub(crate) pace_ranges: bool,
}

#[derive(Clone)]
pub(crate) struct TlsSettings {
    pub(crate) listen: SocketAddr,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}
