//! Passes bytes on to one address of the test's own, and to no other.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;

use super::origin::Acceptor;
use super::wire::read_head;

pub(crate) struct Tunnel {
    pub(crate) url: String,
    acceptor: Acceptor,
    target: Arc<OnceLock<SocketAddr>>,
}

impl Tunnel {
    /// An HTTP proxy that takes `CONNECT`.
    pub(crate) fn proxy_to(target: SocketAddr) -> Self {
        let this = Self::start(true);
        this.point_at(target);
        this
    }

    /// An address for a server that has not started yet.
    pub(crate) fn relay() -> Self {
        Self::start(false)
    }

    pub(crate) fn point_at(&self, target: SocketAddr) {
        self.target.set(target).unwrap();
    }

    pub(crate) fn connections(&self) -> usize {
        self.acceptor.accepted()
    }

    fn start(is_proxy: bool) -> Self {
        let target = Arc::<OnceLock<SocketAddr>>::default();
        let shared = target.clone();
        let acceptor = Acceptor::start(move |mut client| {
            let target = *shared.get().ok_or(io::ErrorKind::NotConnected)?;
            let mut from_client = BufReader::new(client.try_clone()?);
            if is_proxy {
                if read_head(&mut from_client)?.0[..2] != ["CONNECT".to_owned(), target.to_string()] {
                    return client.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");
                }
                client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
            }
            let server = TcpStream::connect(target)?;
            let from_server = server.try_clone()?;
            thread::spawn(move || pour(from_server, client));
            pour(from_client, server)
        });
        Self { url: format!("http://{}", acceptor.address), acceptor, target }
    }
}

fn pour(mut from: impl Read, mut to: TcpStream) -> io::Result<()> {
    let copied = io::copy(&mut from, &mut to);
    to.shutdown(Shutdown::Write)?;
    copied.map(drop)
}
