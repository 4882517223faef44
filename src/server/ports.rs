//! The server's ports, and binding them.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

use super::settings::ServerSettings;

const BACKLOG: i32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Port {
    Plain,
    Tls,
    Operations,
}

impl Port {
    fn flag(self) -> &'static str {
        match self {
            Self::Plain => "--listen",
            Self::Tls => "--tls-listen",
            Self::Operations => "--ops-listen",
        }
    }

    pub(super) fn announce(self, address: SocketAddr) {
        match self {
            Self::Plain => tracing::info!("listening on http://{address}"),
            Self::Tls => tracing::info!("listening on https://{address}"),
            Self::Operations => tracing::info!("operations on http://{address}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; free the port, or give {flag} another address")]
pub(crate) struct BindError {
    address: SocketAddr,
    flag: &'static str,
    source: io::Error,
}

/// Ports that are bound, but not yet accepting.
pub(crate) struct Listeners {
    pub(super) bound: Vec<(Port, TcpListener)>,
}

impl Listeners {
    pub(crate) fn bind(settings: &ServerSettings) -> Result<Self, BindError> {
        let tls = settings.tls.as_ref().map(|tls| tls.listen);
        let wanted = [(Port::Plain, Some(settings.listen)), (Port::Tls, tls), (Port::Operations, settings.ops_listen)];
        let mut bound = Vec::new();
        for (port, address) in wanted {
            let Some(address) = address else { continue };
            let listener = listen(address).map_err(|source| BindError { address, flag: port.flag(), source })?;
            bound.push((port, listener));
        }
        Ok(Self { bound })
    }

    pub(super) fn address_of(&self, wanted: Port) -> Option<SocketAddr> {
        let (_, listener) = self.bound.iter().find(|(port, _)| *port == wanted)?;
        listener.local_addr().ok()
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
