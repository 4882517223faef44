//! Addresses for caches that must know each other before they start.

use std::net::{Ipv4Addr, SocketAddr};

use super::{Download, KERNEL, MIB, Origin, Server, Site};

/// Each is a random one of loopback's millions, so that it stays free for its cache, also across a restart.
pub(crate) struct Peers(Vec<SocketAddr>);

impl Peers {
    /// Below the ports that the kernel hands out.
    const PORT: u16 = 28_417;

    pub(crate) fn new(count: usize) -> Self {
        let host = || Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        Self((0..count).map(|_| (host(), Self::PORT).into()).collect())
    }

    pub(crate) fn address(&self, number: usize) -> String {
        self.0[number].to_string()
    }

    pub(crate) fn url(&self, number: usize) -> String {
        format!("http://{}", self.0[number])
    }

    /// Makes a server the peer with this number. It lists all of them, itself included.
    pub(crate) fn flags(&self, number: usize) -> Vec<String> {
        let listed = (0..self.0.len()).flat_map(|peer| ["--peers".to_owned(), self.url(peer)]);
        listed.chain(["--listen".to_owned(), self.address(number)]).collect()
    }

    #[track_caller]
    pub(crate) fn serve(&self, number: usize, site: &Site, flags: &[&str]) -> Server {
        let own = self.flags(number);
        site.serve(&own.iter().map(String::as_str).chain(flags.iter().copied()).collect::<Vec<_>>())
    }
}

/// Three peers with one factory.
pub(crate) struct Trio {
    pub(crate) caches: Vec<Server>,
    _sites: [Site; 3],
}

impl Trio {
    pub(crate) fn behind(factory: &Origin, flags: &[&str]) -> Self {
        let (peers, sites) = (Peers::new(3), [Site::new(), Site::new(), Site::new()]);
        let serve =
            |number: usize| peers.serve(number, &sites[number], &[&["--upstream", &factory.url], flags].concat());
        Self { caches: (0..3).map(serve).collect(), _sites: sites }
    }

    /// Asks all of them at once, and waits until each has sent the start of `body`.
    pub(crate) fn stream(&self, body: &[u8]) -> Vec<Download> {
        let mut downloads: Vec<_> = self.caches.iter().map(|cache| cache.start(KERNEL)).collect();
        for download in &mut downloads {
            download.receive(body, MIB / 4);
        }
        downloads
    }
}
