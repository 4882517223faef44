//! The connection under hyper. It recognises a body's bytes by their addresses, so it can count those that the kernel
//! took. hyper has no `sendfile`, so for part of a file it is given placeholder bytes, which the socket swaps back.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tokio_rustls::server::TlsStream;

use super::admission::{Activity, Busy};
use super::metered::Metered;
use crate::store::Blob;
use crate::sys;
use crate::telemetry::{Side, Telemetry, Transfer};

/// CDI leaves a response unread while it looks at the image through another connection.
const LONGEST_IDLE: Duration = Duration::from_secs(600);
const LINGER_SILENCE: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(5);
/// The most that one connection sends before the others on its worker get a turn.
pub(super) const SENDFILE_CHUNK: usize = 8 << 20;

/// Stands for a file's bytes inside hyper. Only its addresses are used, so its pages never become resident.
static PLACEHOLDER: LazyLock<&[u8]> = LazyLock::new(|| vec![0; SENDFILE_CHUNK].leak());

/// A non-empty part of a body.
pub(super) enum Chunk {
    Memory(Bytes),
    /// At most [`SENDFILE_CHUNK`] bytes.
    File {
        blob: Arc<Blob>,
        offset: u64,
        length: usize,
    },
}

pub(super) enum Transport {
    Plain(Metered),
    /// With the most that it queues.
    Tls(Box<TlsStream<Metered>>, usize),
}

/// Where a body tells its socket about the one chunk that it has handed to hyper.
#[derive(Default)]
pub(super) struct ChunkSlot {
    state: Mutex<SlotState>,
}

#[derive(Default)]
struct SlotState {
    chunk: Option<Unsent>,
    body: Option<Waker>,
}

/// The part of a chunk that the kernel has not taken yet.
struct Unsent {
    addresses: Range<usize>,
    /// For a placeholder, the file and the offset of the first unsent byte.
    file: Option<(Arc<Blob>, u64)>,
    transfer: Option<Arc<Transfer>>,
}

impl ChunkSlot {
    /// Ready when the last chunk has been sent. With one chunk at a time memory stays low, and a transfer waits for
    /// either the client or upstream, never both.
    pub(super) fn poll_empty(&self, context: &Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.chunk.is_none() {
            return Poll::Ready(());
        }
        state.body = Some(context.waker().clone());
        Poll::Pending
    }

    /// Tells the socket to expect `chunk`, and returns the bytes to give hyper for it.
    pub(super) fn put(&self, chunk: Chunk, transfer: Option<Arc<Transfer>>) -> Bytes {
        let (bytes, file) = match chunk {
            Chunk::Memory(bytes) => (bytes, None),
            Chunk::File { blob, offset, length } => (Bytes::from_static(&PLACEHOLDER[..length]), Some((blob, offset))),
        };
        let start = bytes.as_ptr().addr();
        self.state.lock().chunk = Some(Unsent { addresses: start..start + bytes.len(), file, transfer });
        bytes
    }
}

impl SlotState {
    fn count_sent(&mut self, count: usize) {
        let Some(chunk) = self.chunk.as_mut().filter(|_| count > 0) else { return };
        chunk.addresses.start += count;
        if let Some((_, offset)) = &mut chunk.file {
            *offset += count as u64;
        }
        if let Some(transfer) = &chunk.transfer {
            transfer.add_sent(count as u64);
        }
        if chunk.addresses.is_empty() {
            self.chunk = None;
            if let Some(body) = self.body.take() {
                body.wake();
            }
        }
    }

    fn transfer(&self) -> Option<&Arc<Transfer>> {
        self.chunk.as_ref()?.transfer.as_ref()
    }
}

pub(super) struct Socket {
    transport: Transport,
    pub(super) slot: Arc<ChunkSlot>,
    telemetry: Arc<Telemetry>,
    stall: Stall,
    linger: Option<Linger>,
}

/// While closing: how long to go on reading what the client still sends.
struct Linger {
    latest_end: Instant,
    /// Ends it sooner, if nothing more comes.
    silence: Pin<Box<Sleep>>,
}

impl Linger {
    fn start() -> Self {
        Self { latest_end: Instant::now() + LONGEST_LINGER, silence: Box::pin(tokio::time::sleep(LINGER_SILENCE)) }
    }

    fn extend(&mut self) {
        self.silence.as_mut().reset(self.latest_end.min(Instant::now() + LINGER_SILENCE));
    }
}

/// Measures how long the client has accepted no bytes.
struct Stall {
    activity: Arc<Activity>,
    blocked: Option<Blocked>,
    timer: Option<Pin<Box<Sleep>>>,
}

struct Blocked {
    since: Instant,
    /// An answer that is not all sent is still in progress.
    _busy: Busy,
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
            let was_blocked = self.blocked.take().is_some();
            if was_blocked && let Some(transfer) = transfer {
                transfer.stop_waiting();
            }
            return write;
        }
        if let Some(transfer) = transfer {
            transfer.wait_for(Side::Client);
        }
        let blocked =
            self.blocked.get_or_insert_with(|| Blocked { since: Instant::now(), _busy: self.activity.busy() });
        let deadline = blocked.since + LONGEST_IDLE;
        // The timer is moved only when it fires, since a download stalls thousands of times a second.
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        while timer.as_mut().poll(context).is_ready() {
            if timer.deadline() >= deadline {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            timer.as_mut().reset(deadline);
        }
        Poll::Pending
    }
}

impl Socket {
    pub(super) fn new(transport: Transport, telemetry: Arc<Telemetry>, activity: Arc<Activity>) -> Self {
        let slot = Arc::default();
        Self { transport, slot, telemetry, stall: Stall { activity, blocked: None, timer: None }, linger: None }
    }
}

impl Transport {
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(stream) => Pin::new(stream),
            Self::Tls(stream, _) => Pin::new(stream),
        }
    }
}

fn send_file(stream: &TcpStream, blob: &Blob, offset: u64, count: usize, telemetry: &Telemetry) -> io::Result<usize> {
    match sys::send_file(stream, blob.file(), offset, count) {
        Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the stored file was cut short")),
        // Not every file system supports `sendfile`.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            telemetry.count_sendfile_miss();
            stream.try_write(&blob.read(offset, count.min(64 << 10))?)
        }
        result => result,
    }
}

/// Reads only when the queue is empty, and only what it takes. So a client that stalls holds no plaintext.
fn poll_encrypt_file(
    stream: &mut TlsStream<Metered>,
    context: &mut Context<'_>,
    blob: &Blob,
    offset: u64,
    count: usize,
) -> Poll<io::Result<usize>> {
    thread_local!(static PLAINTEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    ready!(Pin::new(&mut *stream).poll_flush(context))?;
    PLAINTEXT.with_borrow_mut(|buffer| {
        buffer.resize(buffer.len().max(count), 0);
        blob.file().read_exact_at(&mut buffer[..count], offset)?;
        Pin::new(stream).poll_write(context, &buffer[..count])
    })
}

impl AsyncWrite for Socket {
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { transport, slot, stall, telemetry, .. } = self.get_mut();
        let mut state = slot.state.lock();
        let start = state.chunk.as_ref().map(|chunk| chunk.addresses.start);
        let at = parts.iter().position(|part| !part.is_empty() && Some(part.as_ptr().addr()) == start);
        let before = at.map_or(parts, |at| &parts[..at]);
        let body = at.map_or(0, |at| parts[at].len());
        let framing: usize = before.iter().map(|part| part.len()).sum();

        let file = state.chunk.as_ref().and_then(|chunk| chunk.file.as_ref());
        let write = match (&mut *transport, file) {
            // hyper has copied the placeholder. Writing `parts` could send zeros in place of the file.
            (_, Some(_)) if body == 0 => {
                telemetry.count_sendfile_miss();
                tracing::warn!("cutting a response whose bytes did not reach sendfile; please report this");
                return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
            }
            (Transport::Plain(stream), Some(_)) if framing > 0 => {
                stream.poll_send_parts(context, before, |stream, parts| sys::send_more(stream, parts))
            }
            (Transport::Plain(stream), Some((blob, offset))) => {
                stream.poll_send(context, body, |stream, most| send_file(stream, blob, *offset, most, telemetry))
            }
            (Transport::Tls(stream, _), Some(_)) if framing > 0 => {
                Pin::new(stream).poll_write_vectored(context, before)
            }
            (Transport::Tls(stream, queue), Some((blob, offset))) => {
                poll_encrypt_file(stream, context, blob, *offset, body.min(*queue))
            }
            (_, None) => transport.writer().poll_write_vectored(context, parts),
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
        let Self { transport, slot, stall, .. } = self.get_mut();
        // hyper flushes once its own buffer is empty. So a chunk still in the slot was copied, and sent uncounted.
        let mut state = slot.state.lock();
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
        let mut linger = linger.take().unwrap_or_else(Linger::start);
        let mut unwanted = [0; 16 << 10];
        while linger.silence.as_mut().poll(context).is_pending() {
            let mut unwanted = ReadBuf::new(&mut unwanted);
            match self.as_mut().poll_read(context, &mut unwanted) {
                Poll::Ready(Ok(())) if !unwanted.filled().is_empty() => linger.extend(),
                Poll::Ready(_) => break,
                Poll::Pending => {
                    self.linger = Some(linger);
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
            Transport::Tls(stream, _) => Pin::new(stream).poll_read(context, buffer),
        }
    }
}
