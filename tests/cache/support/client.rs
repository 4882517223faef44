//! An HTTP client that can pause and leave at any byte, and that tells a cut body from a whole one.

use std::fmt;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::content::assert_same;
use super::origin::bound_to;
use super::wire::{Headers, Stream, read_head, read_line};
use super::{PATIENCE, SOON};

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(super) tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub(crate) fn request(&self, method: &str, target: &str) -> Request {
        let (method, target) = (method.to_owned(), target.to_owned());
        let (headers, body) = (Headers::default(), Vec::new());
        Request { to: self.clone(), source: None, method, target, version: "HTTP/1.1", headers, body }
            .header("Host", &self.address.to_string())
    }

    #[track_caller]
    pub(crate) fn get(&self, target: &str) -> Reply {
        self.start(target).finish()
    }

    #[track_caller]
    pub(crate) fn get_soon(&self, target: &str) -> Reply {
        self.start(target).finish_soon()
    }

    #[track_caller]
    pub(crate) fn get_with(&self, target: &str, headers: &[(&str, &str)]) -> Reply {
        headers.iter().fold(self.request("GET", target), |request, (name, value)| request.header(name, value)).send()
    }

    #[track_caller]
    pub(crate) fn head(&self, target: &str) -> Reply {
        self.request("HEAD", target).send()
    }

    #[track_caller]
    pub(crate) fn post(&self, target: &str, body: impl AsRef<[u8]>) -> Reply {
        self.request("POST", target).body(body.as_ref()).send()
    }

    #[track_caller]
    pub(crate) fn range(&self, target: &str, span: Range<usize>) -> Reply {
        self.request("GET", target).range(span).send()
    }

    /// Sends a `GET` and reads nothing yet.
    #[track_caller]
    pub(crate) fn start(&self, target: &str) -> Download {
        self.request("GET", target).start()
    }
}

pub(crate) struct Request {
    to: Endpoint,
    source: Option<Ipv4Addr>,
    method: String,
    target: String,
    version: &'static str,
    headers: Headers,
    body: Vec<u8>,
}

impl Request {
    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.set(name, value);
        self
    }

    pub(crate) fn range(self, span: Range<usize>) -> Self {
        self.header("Range", &format!("bytes={}-{}", span.start, span.end - 1))
    }

    pub(crate) fn body(self, body: &[u8]) -> Self {
        Self { body: body.to_vec(), ..self }.header("Content-Length", &body.len().to_string())
    }

    pub(crate) fn http_1_0(self) -> Self {
        Self { version: "HTTP/1.0", ..self }
    }

    /// Connects from `127.0.0.HOST`, which the cache takes for another client.
    pub(crate) fn sent_from(self, host: u8) -> Self {
        Self { source: Some(Ipv4Addr::new(127, 0, 0, host)), ..self }
    }

    #[track_caller]
    pub(crate) fn send(self) -> Reply {
        self.start().finish()
    }

    #[track_caller]
    pub(crate) fn start(self) -> Download {
        self.try_start().unwrap()
    }

    pub(crate) fn try_start(self) -> io::Result<Download> {
        let socket = match self.source {
            None => TcpStream::connect(self.to.address)?,
            Some(source) => {
                let socket = bound_to(source)?;
                rustix::net::connect(&socket, &self.to.address)?;
                socket.into()
            }
        };
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let stream: Box<dyn Stream> = match self.to.tls.clone() {
            None => Box::new(socket),
            Some(config) => {
                let session = ClientConnection::new(config, self.to.address.ip().into()).unwrap();
                Box::new(StreamOwned::new(session, socket))
            }
        };
        Ok(self.write_to(BufReader::new(stream)))
    }

    /// Sends this on the connection of a download that was read to its end, or not at all.
    pub(crate) fn reusing(self, earlier: Download) -> Download {
        self.write_to(earlier.stream)
    }

    fn write_to(self, mut stream: BufReader<Box<dyn Stream>>) -> Download {
        let head = self.headers.under(&format!("{} {} {}", self.method, self.target, self.version));
        // A server may refuse before it has read everything; its answer or its silence is what counts.
        drop(stream.get_mut().write_all(&[head, self.body].concat()).and_then(|()| stream.get_mut().flush()));
        let reply = Reply { asked: format!("{} {:.200}", self.method, self.target), ..Reply::default() };
        Download { stream, reply, next: Next::Head }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Head,
    Bytes(usize),
    ChunkSize,
    Chunk(usize),
    UntilClose,
    Nothing,
}

/// A response on its way. Dropping it is a client that leaves.
pub(crate) struct Download {
    stream: BufReader<Box<dyn Stream>>,
    reply: Reply,
    next: Next,
}

impl Download {
    #[track_caller]
    pub(crate) fn headers(&mut self) -> &Reply {
        self.read_up_to(0)
    }

    /// Reads until the body has `count` bytes or has ended.
    #[track_caller]
    pub(crate) fn read_up_to(&mut self, count: usize) -> &Reply {
        while self.next == Next::Head || (self.next != Next::Nothing && self.reply.body.len() < count) {
            self.next = match self.step(count - self.reply.body.len()) {
                Ok(next) => next,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    panic!("the cache hangs: {:?}", self.reply)
                }
                Err(_) => Next::Nothing,
            };
        }
        &self.reply
    }

    /// Proves that the first `count` bytes of `body` have come.
    #[track_caller]
    pub(crate) fn receive(&mut self, body: &[u8], count: usize) {
        let reply = self.read_up_to(count);
        assert_eq!((reply.status, reply.body.len()), (200, count), "{reply:?}");
        assert_same(&reply.body, &body[..count]);
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Reply {
        self.read_up_to(usize::MAX);
        self.reply
    }

    /// Fails unless the response ends within [`SOON`], also if bytes keep coming.
    #[track_caller]
    pub(crate) fn finish_soon(self) -> Reply {
        let asked = self.reply.asked.clone();
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(self.finish()));
        let Ok(reply) = receiver.recv_timeout(SOON) else { panic!("{asked} has not ended after {SOON:?}") };
        reply
    }

    fn step(&mut self, wanted: usize) -> io::Result<Next> {
        let next = match self.next {
            Next::Head => {
                let (words, headers) = read_head(&mut self.stream)?;
                (self.reply.status, self.reply.headers) = (words[1].parse().unwrap(), headers);
                if self.reply.asked.starts_with("HEAD") || matches!(self.reply.status, 204 | 304) {
                    Next::Bytes(0)
                } else if self.reply.headers.get("Transfer-Encoding").is_some() {
                    Next::ChunkSize
                } else {
                    self.reply.headers.length().map_or(Next::UntilClose, Next::Bytes)
                }
            }
            Next::Bytes(left) => Next::Bytes(left - self.take(left.min(wanted))?),
            Next::ChunkSize => match usize::from_str_radix(&read_line(&mut self.stream)?, 16).unwrap() {
                0 => read_line(&mut self.stream).map(|_| Next::Bytes(0))?,
                size => Next::Chunk(size),
            },
            Next::Chunk(0) => read_line(&mut self.stream).map(|_| Next::ChunkSize)?,
            Next::Chunk(left) => Next::Chunk(left - self.take(left.min(wanted))?),
            Next::UntilClose => self.stream.read_to_end(&mut self.reply.body).map(|_| Next::Bytes(0))?,
            Next::Nothing => Next::Nothing,
        };
        self.reply.complete = next == Next::Bytes(0);
        Ok(if self.reply.complete { Next::Nothing } else { next })
    }

    fn take(&mut self, count: usize) -> io::Result<usize> {
        match (&mut self.stream).take(count as u64).read_to_end(&mut self.reply.body)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            taken => Ok(taken),
        }
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    asked: String,
    /// Zero if the connection ended before any answer.
    pub(crate) status: u16,
    pub(crate) headers: Headers,
    pub(crate) body: Vec<u8>,
    /// Whether the body ended as its framing promised.
    pub(crate) complete: bool,
}

impl Reply {
    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> &str {
        let Some(value) = self.headers.get(name) else { panic!("no {name} in {self:?}") };
        value
    }

    #[track_caller]
    pub(crate) fn outcome(&self) -> &str {
        self.header("X-Cache")
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        let Ok(value) = serde_json::from_slice(&self.body) else { panic!("no JSON in {self:?}") };
        value
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.complete && matches!(self.status, 200 | 206)
    }

    #[track_caller]
    pub(crate) fn assert_status(&self, status: u16) -> &Self {
        assert!(self.status == status && self.complete, "wanted {status}: {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn assert_whole(&self, body: impl AsRef<[u8]>) -> &Self {
        assert_same(&self.assert_status(200).body, body.as_ref());
        self
    }

    #[track_caller]
    pub(crate) fn assert_part(&self, body: &[u8], span: Range<usize>) -> &Self {
        let wanted = format!("bytes {}-{}/{}", span.start, span.end - 1, body.len());
        assert_eq!(self.assert_status(206).header("Content-Range"), wanted);
        assert_same(&self.body, &body[span]);
        self
    }

    /// A failure that no client can take for success: a server error, or a body that falls short.
    #[track_caller]
    pub(crate) fn assert_failed(&self) {
        assert!(self.status >= 500 || !self.complete, "wanted a visible failure: {self:?}");
    }

    #[track_caller]
    pub(crate) fn assert_whole_or_failed(&self, body: &[u8]) {
        if self.succeeded() {
            self.assert_whole(body);
        } else {
            self.assert_failed();
        }
    }

    /// One line of plain text that holds `cause`, in any letter case.
    #[track_caller]
    pub(crate) fn assert_error(&self, status: u16, cause: &str) -> &Self {
        assert!(self.assert_status(status).header("Content-Type").starts_with("text/plain"), "{self:?}");
        assert_eq!(self.text().lines().count(), 1, "{self:?}");
        assert!(self.text().to_lowercase().contains(&cause.to_lowercase()), "wanted {cause:?} in {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn assert_oci_error(&self, status: u16) {
        let error = &self.assert_status(status).json()["errors"][0];
        assert!(error["code"].is_string() && error["message"].is_string(), "{self:?}");
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = if self.status >= 300 { 400 } else { 32 };
        let start = self.body[..self.body.len().min(shown)].escape_ascii();
        let Self { asked, status, headers, body, complete } = self;
        write!(f, "{asked} -> {status}, {} bytes, complete={complete}, \"{start}\", {headers:?}", body.len())
    }
}
