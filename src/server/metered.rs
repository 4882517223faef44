//! A stream that pays for the buffers which a long request, or a long TLS handshake, makes its readers grow.
//! Every write goes through its [`SendQueue`].

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::delivery::Follower;
use super::send_queue::SendQueue;
use crate::memory::{self, Lease};
use crate::sys;

/// This much may come between two answers before any buffer grows.
const FREE: usize = 4 << 10;
/// Buffers do not shrink, so this is paid until the connection ends.
const GROWN_BUFFERS: usize = 96 << 10;

pub(super) struct Metered {
    stream: TcpStream,
    queue: SendQueue,
    unanswered: usize,
    lease: Option<Lease>,
    follower: Arc<Follower>,
    draining: watch::Receiver<bool>,
    is_shut: bool,
}

impl Drop for Metered {
    fn drop(&mut self) {
        let is_cut = !self.is_shut || self.follower.is_following();
        self.follower.on_close(&self.stream, self.is_shut);
        if is_cut && *self.draining.borrow() {
            // A FIN would wait behind the unread bytes, and be lost with the pod's network. A reset leaves at once.
            let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl Metered {
    pub(super) fn new(stream: TcpStream, follower: &Arc<Follower>, draining: watch::Receiver<bool>) -> Self {
        let queue = SendQueue::new(&stream);
        Self { stream, queue, unanswered: 0, lease: None, follower: Arc::clone(follower), draining, is_shut: false }
    }

    fn follow_delivery(&mut self, context: &mut Context<'_>) {
        let is_delivered = self.follower.poll(&self.stream, self.is_shut, context).is_ready();
        if is_delivered && self.queue.has_share() {
            self.queue.return_share(&self.stream);
        }
    }

    /// Calls `write` once there is room, with the most that it may write of `wanted` bytes.
    pub(super) fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        wanted: usize,
        mut write: impl FnMut(&TcpStream, usize) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.unanswered = 0;
        let Self { stream, queue, follower, .. } = self;
        loop {
            ready!(stream.poll_write_ready(context))?;
            let attempt = || queue.write(stream, wanted, || follower.is_following(), |most| write(stream, most));
            match stream.try_io(Interest::WRITABLE, attempt) {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                result => return Poll::Ready(result),
            }
        }
    }

    /// As [`Self::poll_send`], for bytes in memory.
    pub(super) fn poll_send_parts(
        &mut self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        write: impl Fn(&TcpStream, &[IoSlice<'_>]) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let wanted = parts.iter().map(|part| part.len()).sum();
        self.poll_send(context, wanted, |stream, most| {
            if most == wanted { write(stream, parts) } else { write(stream, &first_bytes(parts, most)) }
        })
    }
}

fn first_bytes<'a>(parts: &'a [IoSlice<'_>], mut count: usize) -> Vec<IoSlice<'a>> {
    let mut first = Vec::with_capacity(parts.len());
    for part in parts {
        let taken = part.len().min(count);
        first.push(IoSlice::new(&part[..taken]));
        count -= taken;
    }
    first
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        self.follow_delivery(context);
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.follower.on_read(&self.stream, self.is_shut);
        self.unanswered = self.unanswered.saturating_add(buffer.filled().len() - before);
        if self.unanswered > FREE && self.lease.is_none() {
            match memory::take_for_client(GROWN_BUFFERS) {
                Ok(lease) => self.lease = Some(lease),
                Err(cause) => {
                    tracing::debug!("closing on a long request: {cause}");
                    return Poll::Ready(Err(io::Error::other(cause)));
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send_parts(context, parts, |stream, parts| sys::send(stream, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.follow_delivery(context);
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_shut {
            self.is_shut = true;
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
        }
        self.follower.poll(&self.stream, true, context).map(Ok)
    }
}
