//! Bounds what the kernel queues for a client that stops reading. cgroup v2 charges it to the container.
//!
//! Bytes that fit the client's window leave whether it reads or not, so they are never held back, and a long path
//! stays full. Past the window, a connection may write only its allowance. `TCP_NOTSENT_LOWAT` alone does not do that:
//! the kernel checks it only between packets of up to 64 KiB.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use socket2::SockRef;
use tokio::net::TcpStream;

use crate::model::to_usize;
use crate::{memory, sys};

/// What every connection may queue. With its packet's overhead, it is charged as one page.
const LEAST_ALLOWANCE: usize = 2 << 10;
/// A longer queue saves no more wake-ups.
const LARGEST_SHARE: usize = 2 << 20;
/// Large transfers share this fraction of the memory limit.
const POOL_DIVISOR: u64 = 32;

static SHARED_BYTES: AtomicUsize = AtomicUsize::new(0);
static SHARERS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct SendQueue {
    /// What may be written before the client's window is looked at again.
    credit: usize,
    share: Option<Share>,
}

/// A large transfer's part of the pool. A stalled one keeps it, since queued bytes cannot be taken back.
struct Share(usize);

impl Share {
    fn new() -> Self {
        SHARERS.fetch_add(1, Relaxed);
        Self(0)
    }

    /// Moves toward an even part, and leaves some of the pool for the next transfer.
    fn rebalance(&mut self, queued_past_window: usize) {
        let pool = to_usize(memory::limit() / POOL_DIVISOR);
        let held_by_others = SHARED_BYTES.load(Relaxed).saturating_sub(self.0);
        let even = pool / SHARERS.load(Relaxed).max(1);
        let available = pool.saturating_sub(held_by_others) / 2;
        let still_in_use = queued_past_window.min(self.0);
        let bytes = even.min(available).min(LARGEST_SHARE).max(still_in_use);
        SHARED_BYTES.fetch_add(bytes, Relaxed);
        SHARED_BYTES.fetch_sub(self.0, Relaxed);
        self.0 = bytes;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        SHARED_BYTES.fetch_sub(self.0, Relaxed);
        SHARERS.fetch_sub(1, Relaxed);
    }
}

impl SendQueue {
    pub(super) fn new(stream: &TcpStream) -> Self {
        let queue = Self { credit: LEAST_ALLOWANCE, share: None };
        queue.tell_kernel(stream);
        queue
    }

    fn allowance(&self) -> usize {
        LEAST_ALLOWANCE + self.share.as_ref().map_or(0, |share| share.0)
    }

    fn tell_kernel(&self, stream: &TcpStream) {
        let _ = SockRef::from(stream).set_tcp_notsent_lowat(self.allowance().try_into().unwrap_or(u32::MAX));
    }

    /// Calls `write` with the most that it may write of `wanted` bytes. `WouldBlock` means that the queue is full, and
    /// that the socket will become writable when it no longer is.
    pub(super) fn write(
        &mut self,
        stream: &TcpStream,
        wanted: usize,
        is_large_transfer: impl FnOnce() -> bool,
        write: impl FnOnce(usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.credit < wanted {
            self.renew_credit(stream, is_large_transfer())?;
        }
        let written = write(wanted.min(self.credit))?;
        self.credit = self.credit.saturating_sub(written);
        Ok(written)
    }

    fn renew_credit(&mut self, stream: &TcpStream, is_large_transfer: bool) -> io::Result<()> {
        if !sys::is_writable(stream) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let queued = sys::unacknowledged(stream).map_or(0, to_usize);
        // A kernel that does not tell the window leaves only its own check.
        let window = sys::tcp_info(stream).and_then(|info| info.peer_window).map_or(usize::MAX, to_usize);
        if is_large_transfer {
            let before = self.allowance();
            self.share.get_or_insert_with(Share::new).rebalance(queued.saturating_sub(window));
            if self.allowance() != before {
                self.tell_kernel(stream);
            }
        }
        let room = window.saturating_add(self.allowance()).saturating_sub(queued);
        // The socket is writable, so no wake-up would follow if nothing were written.
        self.credit = room.max(LEAST_ALLOWANCE / 2);
        Ok(())
    }

    pub(super) fn has_share(&self) -> bool {
        self.share.is_some()
    }

    /// For when a large transfer has been delivered, so that an idle connection holds none of the pool.
    pub(super) fn return_share(&mut self, stream: &TcpStream) {
        if sys::unacknowledged(stream).is_none_or(|queued| queued == 0) {
            self.share = None;
            self.credit = LEAST_ALLOWANCE;
            self.tell_kernel(stream);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use tokio::io::Interest;

    use super::*;

    const CHUNK: usize = 1 << 20;

    fn write_chunk(queue: &mut SendQueue, stream: &TcpStream) -> io::Result<usize> {
        let write = |most| sys::send(stream, &[io::IoSlice::new(&vec![7; most])]);
        queue.write(stream, CHUNK, || false, write)
    }

    #[tokio::test]
    async fn a_stalled_client_is_queued_its_allowance_and_gets_the_rest_later() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let mut client = std::net::TcpStream::connect(listener.local_addr().expect("an address")).expect("a client");
        let (stream, _) = listener.accept().await.expect("a connection");
        let mut queue = SendQueue::new(&stream);
        let mut written = 0;
        while let Ok(count) = write_chunk(&mut queue, &stream) {
            written += count;
        }
        let queued = sys::unacknowledged(&stream).expect("a count");
        let Some(window) = sys::tcp_info(&stream).and_then(|info| info.peer_window) else { return };
        assert!(queued <= window + 2 * LEAST_ALLOWANCE as u64, "{queued} bytes wait for a window of {window}");

        let reader = std::thread::spawn(move || client.read_to_end(&mut Vec::new()).expect("the bytes"));
        while written < 16 * CHUNK {
            written += stream.async_io(Interest::WRITABLE, || write_chunk(&mut queue, &stream)).await.expect("a write");
        }
        drop(stream);
        assert_eq!(reader.join().expect("the reader"), written);
    }
}
