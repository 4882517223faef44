//! The connection under hyper. It knows a body's bytes by their addresses, so it can count those that the kernel took,
//! and can send those that stand for a file with `sendfile`.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tokio_rustls::server::TlsStream;

use crate::store::Blob;
use crate::sys;
use crate::telemetry::{Side, Transfer};

/// CDI leaves a response unread while it looks at the image through another connection.
const LONGEST_IDLE: Duration = Duration::from_secs(600);
const LINGER_SILENCE: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(5);

pub(super) enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Where a body tells its socket about the one chunk that it has handed to hyper.
pub(super) struct Outlet {
    pub(super) sends_files: bool,
    state: Mutex<OutletState>,
}

#[derive(Default)]
struct OutletState {
    chunk: Option<Chunk>,
    body: Option<Waker>,
}

struct Chunk {
    /// Of the part that is still unsent.
    addresses: Range<usize>,
    /// The file that it stands for, and the offset of its first unsent byte.
    file: Option<(Arc<Blob>, u64)>,
    transfer: Option<Arc<Transfer>>,
}

impl Outlet {
    /// Ready when the last chunk has gone. One at a time keeps memory low, and keeps the two kinds of waiting apart.
    pub(super) fn poll_empty(&self, context: &Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.chunk.is_none() {
            return Poll::Ready(());
        }
        state.body = Some(context.waker().clone());
        Poll::Pending
    }

    pub(super) fn expect(&self, bytes: &[u8], file: Option<(Arc<Blob>, u64)>, transfer: Option<Arc<Transfer>>) {
        let start = bytes.as_ptr().addr();
        self.state.lock().chunk = Some(Chunk { addresses: start..start + bytes.len(), file, transfer });
    }
}

impl OutletState {
    fn count_sent(&mut self, count: usize) {
        let Some(chunk) = self.chunk.as_mut().filter(|_| count > 0) else { return };
        chunk.addresses.start += count;
        chunk.file.iter_mut().for_each(|(_, offset)| *offset += count as u64);
        chunk.transfer.iter().for_each(|transfer| transfer.add_sent(count as u64));
        if chunk.addresses.is_empty() {
            self.chunk = None;
            self.body.take().into_iter().for_each(Waker::wake);
        }
    }

    fn transfer(&self) -> Option<&Arc<Transfer>> {
        self.chunk.as_ref()?.transfer.as_ref()
    }
}

pub(super) struct Socket {
    transport: Transport,
    outlet: Arc<Outlet>,
    stall: Stall,
    /// While closing: when to stop at the latest, and when to stop if nothing more comes.
    linger: Option<(Instant, Pin<Box<Sleep>>)>,
}

/// How long the client has taken nothing.
#[derive(Default)]
struct Stall {
    since: Option<Instant>,
    alarm: Option<Pin<Box<Sleep>>>,
}

impl Stall {
    /// Passes a write's result through, timing the client while it is pending.
    fn watch<T>(
        &mut self,
        write: Poll<io::Result<T>>,
        transfer: Option<&Arc<Transfer>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.since.take().and(transfer).inspect(|transfer| transfer.stop_waiting());
            return write;
        }
        transfer.inspect(|transfer| transfer.wait_for(Side::Client));
        let deadline = *self.since.get_or_insert_with(Instant::now) + LONGEST_IDLE;
        // The alarm is moved only when it rings, since a download stalls thousands of times a second.
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        while alarm.as_mut().poll(context).is_ready() {
            if alarm.deadline() >= deadline {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            alarm.as_mut().reset(deadline);
        }
        Poll::Pending
    }
}

impl Socket {
    pub(super) fn new(transport: Transport) -> Self {
        let sends_files = sys::HAS_SENDFILE && matches!(transport, Transport::Plain(_));
        Self {
            transport,
            outlet: Arc::new(Outlet { sends_files, state: Mutex::default() }),
            stall: Stall::default(),
            linger: None,
        }
    }

    pub(super) fn outlet(&self) -> Arc<Outlet> {
        Arc::clone(&self.outlet)
    }
}

impl Transport {
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(stream) => Pin::new(stream),
            Self::Tls(stream) => Pin::new(stream),
        }
    }
}

fn poll_raw(
    stream: &TcpStream,
    context: &mut Context<'_>,
    mut write: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(stream.poll_write_ready(context))?;
        match stream.try_io(Interest::WRITABLE, &mut write) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            result => return Poll::Ready(result),
        }
    }
}

fn send_file(stream: &TcpStream, blob: &Blob, offset: u64, count: usize) -> io::Result<usize> {
    match sys::send_file(stream, blob.file(), offset, count) {
        Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the stored file was cut short")),
        // Not every file system can do it.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            stream.try_write(&blob.read(offset, count.min(64 << 10))?)
        }
        result => result,
    }
}

impl AsyncWrite for Socket {
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { transport, outlet, stall, .. } = self.get_mut();
        let mut state = outlet.state.lock();
        let start = state.chunk.as_ref().map(|chunk| chunk.addresses.start);
        let at = parts.iter().position(|part| !part.is_empty() && Some(part.as_ptr().addr()) == start);
        let (before, body) = at.map_or((parts, 0), |at| (&parts[..at], parts[at].len()));
        let framing: usize = before.iter().map(|part| part.len()).sum();

        let file = state.chunk.as_ref().and_then(|chunk| chunk.file.as_ref()).filter(|_| body > 0);
        let write = match (&mut *transport, file) {
            (Transport::Plain(stream), Some(_)) if framing > 0 => {
                poll_raw(stream, context, || sys::send_more(&*stream, before))
            }
            (Transport::Plain(stream), Some((blob, offset))) => {
                poll_raw(stream, context, || send_file(stream, blob, *offset, body))
            }
            _ => transport.writer().poll_write_vectored(context, parts),
        };
        let written = ready!(stall.watch(write, state.transfer(), context))?;
        state.count_sent(written.saturating_sub(framing).min(body));
        Poll::Ready(Ok(written))
    }

    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { transport, outlet, stall, .. } = self.get_mut();
        // hyper flushes once its own buffer is empty. A chunk that is still expected was copied, and has gone unseen.
        let mut state = outlet.state.lock();
        let unseen = state.chunk.as_ref().map_or(0, |chunk| chunk.addresses.len());
        state.count_sent(unseen);
        stall.watch(transport.writer().poll_flush(context), None, context)
    }

    /// Closing with a refused request's body unread would reset the connection, and a client that is still sending
    /// would never see the refusal. So what follows is read and dropped, for a short while.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { transport, stall, linger, .. } = &mut *self;
        if linger.is_none() {
            ready!(stall.watch(transport.writer().poll_shutdown(context), None, context))?;
        }
        let (latest, mut silence) = linger
            .take()
            .unwrap_or_else(|| (Instant::now() + LONGEST_LINGER, Box::pin(tokio::time::sleep(LINGER_SILENCE))));
        let mut unwanted = [0; 16 << 10];
        while silence.as_mut().poll(context).is_pending() {
            let mut unwanted = ReadBuf::new(&mut unwanted);
            match self.as_mut().poll_read(context, &mut unwanted) {
                Poll::Ready(Ok(())) if !unwanted.filled().is_empty() => {
                    silence.as_mut().reset(latest.min(Instant::now() + LINGER_SILENCE));
                }
                Poll::Ready(_) => break,
                Poll::Pending => {
                    self.linger = Some((latest, silence));
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match &mut self.get_mut().transport {
            Transport::Plain(stream) => Pin::new(stream).poll_read(context, buffer),
            Transport::Tls(stream) => Pin::new(stream).poll_read(context, buffer),
        }
    }
}
