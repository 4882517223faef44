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

#[derive(Clone, Copy, PartialEq)]
enum Greeting {
    None,
    Connect,
    Socks,
}

impl Tunnel {
    /// An HTTP proxy that takes `CONNECT`.
    pub(crate) fn proxy_to(target: SocketAddr) -> Self {
        let this = Self::start(Greeting::Connect);
        this.point_at(target);
        this
    }

    /// A SOCKS 5 proxy that asks for no password.
    pub(crate) fn socks_to(target: SocketAddr) -> Self {
        let this = Self::start(Greeting::Socks);
        this.point_at(target);
        Self { url: this.url.replace("http", "socks5"), ..this }
    }

    /// An address for a server that has not started yet.
    pub(crate) fn relay() -> Self {
        Self::start(Greeting::None)
    }

    pub(crate) fn point_at(&self, target: SocketAddr) {
        self.target.set(target).unwrap();
    }

    pub(crate) fn connections(&self) -> usize {
        self.acceptor.accepted()
    }

    fn start(greeting: Greeting) -> Self {
        let target = Arc::<OnceLock<SocketAddr>>::default();
        let shared = target.clone();
        let acceptor = Acceptor::start(move |mut client| {
            let target = *shared.get().ok_or(io::ErrorKind::NotConnected)?;
            let mut from_client = BufReader::new(client.try_clone()?);
            if greeting == Greeting::Socks {
                greet_as_socks(&mut from_client, &mut client)?;
            }
            if greeting == Greeting::Connect {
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

/// Takes one method and an IPv4 address, which it does not look at.
fn greet_as_socks(from_client: &mut impl Read, client: &mut TcpStream) -> io::Result<()> {
    from_client.read_exact(&mut [0; 3])?;
    client.write_all(&[5, 0])?;
    from_client.read_exact(&mut [0; 10])?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
}

fn pour(mut from: impl Read, mut to: TcpStream) -> io::Result<()> {
    let copied = io::copy(&mut from, &mut to);
    to.shutdown(Shutdown::Write)?;
    copied.map(drop)
}
