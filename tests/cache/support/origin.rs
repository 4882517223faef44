//! A scripted HTTP server on loopback: the factory, its CDN, a registry or a token service.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketType};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Answer;
use super::answer::Ending;
use super::wire::{Headers, Stream, read_head};

/// A request that reached a stand-in.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: Headers,
    pub(crate) body: Vec<u8>,
    pub(crate) at: Instant,
}

impl Seen {
    pub(crate) fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    pub(crate) fn resumes_from(&self) -> Option<usize> {
        self.header("Range")?.strip_prefix("bytes=")?.split('-').next()?.parse().ok()
    }

    /// Where a range with two bounds ends.
    pub(crate) fn last_wanted(&self) -> Option<usize> {
        self.header("Range")?.split_once('-')?.1.parse().ok()
    }
}

type Handler = Box<dyn FnMut(&Seen) -> Answer + Send>;
type Interceptor = Box<dyn FnMut(&Seen) -> Option<Answer> + Send>;

#[derive(Default)]
struct Script {
    routes: HashMap<String, Handler>,
    interceptor: Option<Interceptor>,
    seen: Vec<Seen>,
    closes_connections: bool,
}

impl Script {
    fn answer(&mut self, request: &Seen) -> Answer {
        self.seen.push(request.clone());
        let answer = self.choose(request);
        if self.closes_connections { answer.header("Connection", "close") } else { answer }
    }

    fn choose(&mut self, request: &Seen) -> Answer {
        if let Some(answer) = self.interceptor.as_mut().and_then(|intercept| intercept(request)) {
            return answer;
        }
        let paid = [".sha256", ".sha512", ".sigstore.json"].iter().any(|ending| request.path().ends_with(ending));
        match self.routes.get_mut(request.path()) {
            Some(handler) => handler(request),
            None if paid => Answer::status(402).body("enterprise not enabled\n"),
            None => Answer::status(404).body("not found\n"),
        }
    }
}

/// Accepts on a free loopback port until dropped, with a thread for each connection.
pub(super) struct Acceptor {
    pub(super) address: SocketAddr,
    accepted: Arc<AtomicUsize>,
    open: Arc<AtomicUsize>,
    closed: Arc<AtomicBool>,
}

impl Acceptor {
    pub(super) fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let this = Self {
            address: listener.local_addr().unwrap(),
            accepted: Arc::default(),
            open: Arc::default(),
            closed: Arc::default(),
        };
        let (accepted, open, closed) = (this.accepted.clone(), this.open.clone(), this.closed.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !closed.load(Ordering::SeqCst)) {
                accepted.fetch_add(1, Ordering::SeqCst);
                open.fetch_add(1, Ordering::SeqCst);
                let (serve, open) = (serve.clone(), open.clone());
                thread::spawn(move || {
                    // The cache hangs up on purpose, so an error here is no failure.
                    drop(socket.set_nodelay(true).and_then(|()| serve(socket)));
                    open.fetch_sub(1, Ordering::SeqCst);
                });
            }
        });
        this
    }

    pub(super) fn accepted(&self) -> usize {
        self.accepted.load(Ordering::SeqCst)
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

pub(crate) struct Origin {
    pub(crate) url: String,
    acceptor: Acceptor,
    script: Arc<Mutex<Script>>,
}

impl Origin {
    pub(crate) fn new() -> Self {
        Self::start(None)
    }

    /// One that leaves the cache no connection to pool, so that each open one is in use.
    pub(crate) fn without_keep_alive() -> Self {
        let this = Self::new();
        this.script.lock().closes_connections = true;
        this
    }

    pub(super) fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        let acceptor = Acceptor::start(move |socket| converse(&socket, tls.clone(), &shared));
        Self { url: format!("{scheme}://{}", acceptor.address), acceptor, script }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.acceptor.address
    }

    pub(crate) fn at(&self, target: &str) -> String {
        format!("{}{target}", self.url)
    }

    pub(crate) fn on(&self, path: &str, answer: Answer) {
        self.route(path, move |_| answer.clone());
    }

    /// Gives the answers in turn, and the last from then on. A `HEAD` does not use one up.
    pub(crate) fn script(&self, path: &str, answers: impl Into<Vec<Answer>>) {
        let mut answers = answers.into();
        self.route(path, move |request| {
            if answers.len() > 1 && request.method != "HEAD" { answers.remove(0) } else { answers[0].clone() }
        });
    }

    pub(crate) fn route(&self, path: &str, handler: impl FnMut(&Seen) -> Answer + Send + 'static) {
        self.script.lock().routes.insert(path.to_owned(), Box::new(handler));
    }

    /// Sees every request before the routes do, and may answer in their place.
    pub(crate) fn intercept(&self, interceptor: impl FnMut(&Seen) -> Option<Answer> + Send + 'static) {
        self.script.lock().interceptor = Some(Box::new(interceptor));
    }

    pub(crate) fn answer_everything(&self, answer: Answer) {
        self.intercept(move |_| Some(answer.clone()));
    }

    pub(crate) fn go_down(&self) {
        self.answer_everything(Answer::status(503));
    }

    pub(crate) fn come_back(&self) {
        self.intercept(|_| None);
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.script.lock().seen.clone()
    }

    pub(crate) fn gets(&self, path: &str) -> Vec<Seen> {
        self.seen().into_iter().filter(|seen| seen.method == "GET" && seen.path() == path).collect()
    }

    pub(crate) fn fetches(&self, path: &str) -> usize {
        self.gets(path).len()
    }

    /// How many requests were for a range with two bounds, as a fill's extra connections ask.
    pub(crate) fn bounded_ranges(&self) -> usize {
        self.seen().iter().filter_map(Seen::last_wanted).count()
    }

    /// An answer that waits at a gate does not notice that the cache has left. A stalled one does.
    pub(crate) fn open_connections(&self) -> usize {
        self.acceptor.open.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub(crate) fn assert_never_dialled(&self) {
        assert_eq!(self.acceptor.accepted(), 0, "connections, carrying {:?}", self.seen());
    }
}

fn converse(socket: &TcpStream, tls: Option<Arc<ServerConfig>>, script: &Mutex<Script>) -> io::Result<()> {
    let stream: Box<dyn Stream> = match tls {
        Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config).unwrap(), socket.try_clone()?)),
        None => Box::new(socket.try_clone()?),
    };
    let mut stream = BufReader::new(stream);
    loop {
        let (words, headers) = read_head(&mut stream)?;
        let mut body = vec![0; headers.length().unwrap_or(0)];
        stream.read_exact(&mut body)?;
        let request = Seen { method: words[0].clone(), target: words[1].clone(), headers, body, at: Instant::now() };
        let answer = script.lock().answer(&request);
        let ending = answer.send(&request, stream.get_mut())?;
        stream.get_mut().flush()?;
        match ending {
            Ending::KeepAlive => {}
            Ending::Close => return Ok(()),
            Ending::Reset => return Ok(rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO))?),
            Ending::Stall => return io::copy(&mut stream, &mut io::sink()).map(drop),
        }
    }
}

/// A port that refuses connections. It stays bound, so that nothing else can come to listen there.
pub(crate) struct ClosedPort {
    pub(crate) url: String,
    _bound: OwnedFd,
}

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let bound = bound_to(Ipv4Addr::LOCALHOST).unwrap();
        let address = SocketAddr::try_from(rustix::net::getsockname(&bound).unwrap()).unwrap();
        Self { url: format!("http://{address}"), _bound: bound }
    }
}

pub(super) fn bound_to(address: Ipv4Addr) -> io::Result<OwnedFd> {
    let flags = rustix::net::SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&socket, &SocketAddr::from((address, 0)))?;
    Ok(socket)
}
