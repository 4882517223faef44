//! The `probe` command's request for the first byte, taken a step at a time so that a failure names its step.
//!
//! reqwest is not used because it would do the steps in one call, follow proxies and put the whole URL in its errors.

mod fault;
mod probe_url;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use http::{HeaderName, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub(crate) use fault::Fault;
use fault::Step;
pub(crate) use probe_url::ProbeUrl;

/// How long to wait for an error response's body, which only adds detail.
const EXPLANATION_WAIT: Duration = Duration::from_secs(1);

/// The result of one attempt. Each duration covers one step, and is `None` if that step failed or was not reached.
#[derive(Default)]
pub(crate) struct Probe {
    pub(crate) dns: Option<Duration>,
    pub(crate) connect: Option<Duration>,
    pub(crate) tls: Option<Duration>,
    pub(crate) first_byte: Option<Duration>,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) status: Option<StatusCode>,
    /// The whole object's size, by `Content-Range`.
    pub(crate) size: Option<u64>,
    pub(crate) cache: Option<String>,
    pub(crate) fault: Option<Fault>,
    /// The last step that was begun.
    pub(crate) step: Step,
}

impl Probe {
    /// Asks `url` for its first byte, allowing `limit` for all steps together.
    pub(crate) async fn run(url: &ProbeUrl, tls: &Arc<ClientConfig>, limit: Duration) -> Self {
        let mut probe = Self::default();
        probe.fault = match tokio::time::timeout(limit, probe.take_steps(url, tls)).await {
            Ok(result) => result.err(),
            Err(_) => Some(Fault::timed_out(probe.step, limit)),
        };
        probe
    }

    async fn take_steps(&mut self, url: &ProbeUrl, tls: &Arc<ClientConfig>) -> Result<(), Fault> {
        let began = self.begin(Step::Dns);
        let addresses = resolve(url).await.map_err(Fault::Unresolved)?;
        self.dns = Some(began.elapsed());

        let began = self.begin(Step::Connect);
        // Every address is tried at once, so that one dead address family cannot use up the time.
        let attempts = addresses.into_iter().map(|address| Box::pin(TcpStream::connect(address)));
        let (stream, _) = select_ok(attempts).await.map_err(Fault::not_connected)?;
        self.connect = Some(began.elapsed());
        self.address = stream.peer_addr().ok();
        if !url.is_https() {
            return self.ask(url, stream).await;
        }

        let began = self.begin(Step::Tls);
        let name = url.host().try_into().map_err(|_| Fault::Certificate("no certificate can hold this name".into()))?;
        let handshake = TlsConnector::from(Arc::clone(tls)).connect(name, stream);
        let stream = handshake.await.map_err(|error| Fault::no_handshake(&error))?;
        self.tls = Some(began.elapsed());
        self.ask(url, stream).await
    }

    async fn ask<S>(&mut self, url: &ProbeUrl, stream: S) -> Result<(), Fault>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let began = self.begin(Step::Response);
        let handshake =
            hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(|error| Fault::no_response(&error))?;
        // The task ends when the sender and the response are dropped.
        tokio::spawn(connection);
        let response = sender.send_request(url.request.clone()).await.map_err(|error| Fault::no_response(&error))?;
        self.first_byte = Some(began.elapsed());
        self.status = Some(response.status());
        self.cache = header_text(&response, &HeaderName::from_static("x-cache"))
            .filter(|outcome| outcome.bytes().all(|byte| byte.is_ascii_alphabetic()))
            .and_then(|outcome| url.quotable(outcome));

        match response.status() {
            StatusCode::PARTIAL_CONTENT => self.check_range(url, response).await,
            StatusCode::OK => Err(Fault::RangeIgnored),
            status if status.is_redirection() => {
                Err(Fault::Redirect(header_text(&response, &header::LOCATION).and_then(|to| url.show_location(to))))
            }
            status => Err(Fault::Status(status, explanation(url, response).await)),
        }
    }

    async fn check_range(&mut self, url: &ProbeUrl, mut response: Response<Incoming>) -> Result<(), Fault> {
        let wrong = |how: &str| Fault::WrongRange(how.to_owned());
        let range = header_text(&response, &header::CONTENT_RANGE).ok_or_else(|| wrong("it has no Content-Range"))?;
        self.size = match range.to_ascii_lowercase().strip_prefix("bytes 0-0/").map(|size| (size, size.parse())) {
            Some(("*", _)) => None,
            Some((digits, Ok(size @ 1..))) if !digits.starts_with('+') => Some(size),
            _ => {
                let shown = url.quotable(range).unwrap_or_default();
                return Err(wrong(&format!("its Content-Range is \"{shown}\", not \"bytes 0-0/SIZE\"")));
            }
        };
        self.begin(Step::Body);
        let mut received = 0;
        while let Some(frame) = response.frame().await {
            let frame = frame.map_err(|_| wrong("the connection was cut before the body's end"))?;
            received += frame.data_ref().map_or(0, bytes::Bytes::len);
            if received > 1 {
                return Err(wrong("its body is longer than the one byte asked for"));
            }
        }
        if received == 0 { Err(wrong("its body is empty")) } else { Ok(()) }
    }

    fn begin(&mut self, step: Step) -> Instant {
        self.step = step;
        Instant::now()
    }
}

async fn resolve(url: &ProbeUrl) -> io::Result<Vec<SocketAddr>> {
    let addresses: Vec<_> = tokio::net::lookup_host((url.host(), url.port())).await?.collect();
    if addresses.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(addresses) }
}

fn header_text<'a>(response: &'a Response<Incoming>, name: &HeaderName) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Reads the line of plain text in which a cache or a factory gives an error's cause.
async fn explanation(url: &ProbeUrl, mut response: Response<Incoming>) -> Option<String> {
    header_text(&response, &header::CONTENT_TYPE).filter(|kind| kind.starts_with("text/plain"))?;
    let frame = tokio::time::timeout(EXPLANATION_WAIT, response.frame()).await.ok()??.ok()?;
    url.quotable(String::from_utf8_lossy(frame.data_ref()?).lines().next()?)
}
