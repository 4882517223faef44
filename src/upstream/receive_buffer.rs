//! Bounds what the kernel queues on connections to upstream. cgroup v2 charges it to the container.
//!
//! The kernel grows a connection's buffer to several MiB, and fills it whenever the reader falls behind. So when many
//! large bodies arrive at once, they share a part of the memory limit. The HTTP client does not give out its sockets,
//! so they are found by their addresses.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, LazyLock, Weak};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use hyper_util::client::legacy::connect::HttpInfo;
use parking_lot::Mutex;
use socket2::Socket;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::model::to_usize;
use crate::{memory, sys};

/// The buffer of a connection whose reader may stall. A body that is no larger needs no bound.
const NARROW: usize = 192 << 10;
/// What a new connection starts with.
const LEAST_SHARE: usize = 128 << 10;
/// Large bodies share this fraction of the memory limit.
const POOL_DIVISOR: u64 = 8;
/// Up to this many are left to the kernel, so that a lone fill and its ranges can fill any path.
const FEW_BODIES: usize = 4;
const BYTES_BETWEEN_CHECKS: usize = 256 << 10;
const MEMORY_FOR_EACH_WIDE_STALL: u64 = 64 << 20;

/// A few readers that may stall keep an ordinary buffer, so that a lone download from far away is not slow.
static WIDE_STALLS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(to_usize(memory::limit() / MEMORY_FOR_EACH_WIDE_STALL)));

/// The connections that carry a large body.
static CONNECTIONS: LazyLock<Mutex<HashMap<Ends, Weak<Mutex<Connection>>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Ends {
    local: SocketAddr,
    remote: SocketAddr,
}

/// A handle on the kernel's buffer for one body. It does nothing once that body has ended or been dropped.
#[derive(Clone, Default)]
pub(crate) struct ReceiveBuffer(Weak<Mutex<Reading>>);

/// One body's use of a connection.
struct Reading {
    /// The HTTP client may reuse a connection before the last chunk is taken, so two bodies can hold one.
    connection: Arc<Mutex<Connection>>,
    reader: Reader,
    bytes_until_check: usize,
}

enum Reader {
    KeepsUp,
    Slow,
    /// It goes at a client's pace, and its buffer is narrow unless it has one of the [`WIDE_STALLS`].
    MayStall(Option<SemaphorePermit<'static>>),
}

struct Connection {
    ends: Ends,
    socket: Lookup,
    bound: Option<Bound>,
}

enum Lookup {
    NotTried,
    Failed,
    /// A descriptor of our own, which cannot come to mean another socket.
    Found(Socket),
}

#[derive(Clone, Copy)]
struct Bound {
    bytes: usize,
    /// The size that the kernel had chosen.
    original: usize,
}

/// Keeps a body's buffer within its share for as long as the body is read.
pub(super) struct Watch(Option<Arc<Mutex<Reading>>>);

impl Watch {
    /// `extensions` and `length` are those of the body's response.
    pub(super) fn new(extensions: &http::Extensions, length: Option<u64>) -> Self {
        let is_large = length.is_none_or(|length| length > NARROW as u64);
        let Some(info) = extensions.get::<HttpInfo>().filter(|_| is_large) else { return Self(None) };
        let connection = Connection::between(Ends { local: info.local_addr(), remote: info.remote_addr() });
        // Most bodies of unknown length are small, and not worth a search for their socket.
        let bytes_until_check = if length.is_some() { 0 } else { NARROW };
        Self(Some(Arc::new(Mutex::new(Reading { connection, reader: Reader::KeepsUp, bytes_until_check }))))
    }

    pub(super) fn handle(&self) -> ReceiveBuffer {
        ReceiveBuffer(self.0.as_ref().map_or_else(Weak::new, Arc::downgrade))
    }

    pub(super) fn over<E: Send + 'static>(
        self,
        body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> BoxStream<'static, Result<Bytes, E>> {
        let Some(reading) = self.0 else { return body.boxed() };
        let chunks = stream::unfold((body.boxed(), reading), |(mut body, reading)| async move {
            let chunk = body.next().await?;
            reading.lock().count(chunk.as_ref().map_or(0, Bytes::len));
            Some((chunk, (body, reading)))
        });
        chunks.fuse().boxed()
    }
}

impl ReceiveBuffer {
    /// Bounds the buffer for the rest of the body. What it holds already stays, so call this early.
    pub(crate) fn narrow(&self) {
        let Some(reading) = self.0.upgrade() else { return };
        let mut reading = reading.lock();
        reading.reader = Reader::Slow;
        reading.connection.lock().bound_to(NARROW);
    }

    /// Prepares for a reader that may stop for minutes, while the kernel fills whatever buffer it has.
    pub(crate) fn expect_stalls(&self) {
        let Some(reading) = self.0.upgrade() else { return };
        let mut reading = reading.lock();
        if matches!(reading.reader, Reader::KeepsUp) {
            reading.reader = Reader::MayStall(None);
        }
        if reading.must_be_narrow() {
            reading.connection.lock().bound_to(NARROW);
        }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Reading {
    fn must_be_narrow(&mut self) -> bool {
        match &mut self.reader {
            Reader::KeepsUp | Reader::MayStall(Some(_)) => false,
            Reader::Slow => true,
            Reader::MayStall(permit) => {
                *permit = WIDE_STALLS.try_acquire().ok();
                permit.is_none()
            }
        }
    }

    fn count(&mut self, bytes: usize) {
        self.bytes_until_check = self.bytes_until_check.saturating_sub(bytes);
        if self.bytes_until_check > 0 {
            return;
        }
        self.bytes_until_check = BYTES_BETWEEN_CHECKS;
        let bodies = CONNECTIONS.lock().len();
        let must_be_narrow = self.must_be_narrow();
        let mut connection = self.connection.lock();
        if must_be_narrow {
            connection.bound_to(NARROW);
        } else if bodies <= FEW_BODIES {
            connection.release();
        } else {
            connection.approach((to_usize(memory::limit() / POOL_DIVISOR) / bodies).max(LEAST_SHARE));
        }
    }
}

impl Connection {
    fn between(ends: Ends) -> Arc<Mutex<Self>> {
        let mut connections = CONNECTIONS.lock();
        if let Some(known) = connections.get(&ends).and_then(Weak::upgrade) {
            return known;
        }
        let connection = Arc::new(Mutex::new(Self { ends, socket: Lookup::NotTried, bound: None }));
        connections.insert(ends, Arc::downgrade(&connection));
        connection
    }

    fn socket(&mut self) -> Option<&Socket> {
        if matches!(self.socket, Lookup::NotTried) {
            self.socket = sys::find_socket(self.ends.local, self.ends.remote).map_or(Lookup::Failed, Lookup::Found);
        }
        match &self.socket {
            Lookup::Found(socket) => Some(socket),
            Lookup::NotTried | Lookup::Failed => None,
        }
    }

    fn size(&mut self) -> Option<usize> {
        self.socket()?.recv_buffer_size().ok()
    }

    /// Shrinks by at most half at a time, since the kernel drops bytes that were invited and no longer fit.
    fn approach(&mut self, share: usize) {
        let Some(size) = self.size() else { return };
        if self.bound.is_some() || self.socket().is_some_and(sys::can_release_receive_buffer) {
            self.bound_to(share.max(size / 2));
        }
    }

    fn bound_to(&mut self, bytes: usize) {
        let original = match self.bound {
            Some(bound) if bound.bytes == bytes => return,
            Some(bound) => Some(bound.original),
            None => self.size(),
        };
        let Some((original, socket)) = original.zip(self.socket()) else { return };
        if sys::fix_receive_buffer(socket, bytes).is_ok() {
            self.bound = Some(Bound { bytes, original });
        }
    }

    /// Lets the kernel size the buffer again. Returns whether it does.
    fn release(&mut self) -> bool {
        let Some(bound) = self.bound else { return true };
        let is_released =
            self.socket().is_some_and(|socket| sys::release_receive_buffer(socket, bound.original).is_ok());
        if is_released {
            self.bound = None;
        }
        is_released
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The connection goes back to the pool, where a narrow one would slow the next fill.
        if !self.release()
            && let Some(socket) = self.socket()
        {
            let _ = socket.shutdown(Shutdown::Both);
        }
        let mut connections = CONNECTIONS.lock();
        if connections.get(&self.ends).is_some_and(|known| known.strong_count() == 0) {
            connections.remove(&self.ends);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::upstream::Answer;

    const LENGTH: usize = 16 << 20;

    /// Answers every request on one connection, and accepts no other.
    fn serve_one_connection() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let url = format!("http://{}/", listener.local_addr().expect("an address"));
        std::thread::spawn(move || {
            let (stream, _) = listener.accept().expect("a connection");
            drop(listener);
            for _ in BufReader::new(&stream).lines().map_while(Result::ok).filter(String::is_empty) {
                let _ = write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n");
                let _ = (&stream).write_all(&vec![7; LENGTH]);
            }
        });
        url
    }

    async fn ask(client: &reqwest::Client, url: &str) -> (Answer, Socket) {
        let response = client.get(url).send().await.expect("an answer");
        let info = response.extensions().get::<HttpInfo>().expect("addresses");
        let socket = sys::find_socket(info.local_addr(), info.remote_addr()).expect("the socket");
        (Answer::from_response(response, false).expect("a body"), socket)
    }

    #[tokio::test]
    async fn a_connection_is_narrow_only_until_its_body_ends() {
        let provider = crate::upstream::tls::provider();
        let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.expect("versions").with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        let client = crate::upstream::client::builder(tls).no_proxy().build().expect("a client");
        let url = serve_one_connection();

        let (mut answer, socket) = ask(&client, &url).await;
        if !sys::can_release_receive_buffer(&socket) {
            return;
        }
        let size = || socket.recv_buffer_size().expect("a size");
        sys::release_receive_buffer(&socket, 2 << 20).expect("a buffer as after a fast fill");
        let wide = size();
        assert!(wide > 4 * NARROW);

        let handle = answer.receive_buffer.clone();
        handle.narrow();
        let mut received = 0;
        while let Some(chunk) = answer.body.next().await {
            received += chunk.expect("a chunk").len();
            assert_eq!(size(), NARROW);
        }
        assert_eq!(received, LENGTH);
        assert!(size() >= wide / 2);

        let (next, _) = ask(&client, &url).await;
        handle.narrow();
        assert!(size() >= wide / 2, "the first body's handle reached the second");
        assert_eq!(next.collect(LENGTH).await.expect("the body").len(), LENGTH);
    }
}
