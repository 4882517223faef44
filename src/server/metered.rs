//! A stream that pays for the buffers which a long request, or a long TLS handshake, makes its readers grow.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::delivery::Follower;
use crate::memory::{self, Lease};

/// This much may come between two answers before any buffer grows.
const FREE: usize = 4 << 10;
/// Buffers do not shrink, so this is paid until the connection ends.
const GROWN_BUFFERS: usize = 96 << 10;

pub(super) struct Metered {
    stream: TcpStream,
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
        Self { stream, unanswered: 0, lease: None, follower: Arc::clone(follower), draining, is_shut: false }
    }

    pub(super) fn for_writing(&mut self) -> &mut TcpStream {
        self.unanswered = 0;
        &mut self.stream
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let _ = self.follower.poll(&self.stream, self.is_shut, context);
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
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self.for_writing()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.for_writing()).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let _ = self.follower.poll(&self.stream, self.is_shut, context);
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
