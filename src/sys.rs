//! Calls into Linux that std lacks. All of the crate's `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{Errno, ReadWriteFlags};
use rustix::net::{SendAncillaryBuffer, SendFlags};

pub(crate) fn send_file(socket: impl AsFd, file: &File, mut offset: u64, count: usize) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), count)?)
}

/// Writes `parts`, and lets them wait to share a packet with what follows.
pub(crate) fn send_more(socket: impl AsFd, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
    Ok(rustix::net::sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), flags)?)
}

/// Reads what the page cache has. `WouldBlock` means the disk is needed, `Unsupported` that the system cannot tell.
pub(crate) fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    match rustix::io::preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => Err(io::ErrorKind::Unsupported.into()),
        result => Ok(result?),
    }
}

pub(crate) fn read_ahead(file: &File, offset: u64, length: u64) {
    let _ = rustix::fs::fadvise(file, offset, std::num::NonZeroU64::new(length), rustix::fs::Advice::WillNeed);
}

/// Starts writing a range out, so that the final `fsync` has little left to do.
pub(crate) fn start_writeback(file: &File, offset: u64, length: u64) {
    if let (Ok(offset), Ok(length)) = (offset.try_into(), length.try_into()) {
        // SAFETY: It takes a live descriptor and integers, and touches no memory of ours.
        unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

/// On Linux niceness belongs to a thread, and cannot be taken back.
pub(crate) fn lower_thread_priority() {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
}

/// Keeps glibc from holding on to freed memory, which counts against a container's limit.
pub(crate) fn bound_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes two integers and locks what it changes.
    unsafe {
        // Each arena keeps its own free lists, and by default a large host gets eight for every core.
        libc::mallopt(libc::M_ARENA_MAX, 4);
        // Left to adjust themselves, these grow to the largest decoder buffer ever freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// Whether a read would return without waiting for a writer. It may give up early, when a signal arrives.
pub(crate) fn is_readable_within(file: &std::fs::File, patience: std::time::Duration) -> bool {
    let mut watched = libc::pollfd { fd: std::os::fd::AsRawFd::as_raw_fd(file), events: libc::POLLIN, revents: 0 };
    let milliseconds = patience.as_millis().try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: `watched` is one valid entry, and its descriptor stays open for the call.
    unsafe { libc::poll(&raw mut watched, 1, milliseconds) > 0 }
}

/// Gives the kernel the free pages inside the heaps, which glibc otherwise keeps for the same thread and size.
pub(crate) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes an integer and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Raises the soft limit on descriptors to the hard one: 1,024 is too few for `--max-connections`.
pub(crate) fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Ends the process as if `signal` had never been handled, so that a shell stops the loop around it too.
pub(crate) fn die_of(signal: i32) {
    // SAFETY: Both calls take integers, and the default action runs no code of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// What TCP knows of a connection. Counts and times run from its start.
#[derive(Clone, Copy, Default)]
pub(crate) struct TcpInfo {
    pub(crate) is_closed: bool,
    pub(crate) rtt_micros: u32,
    pub(crate) retransmits: u32,
    /// With bytes to send or in flight.
    pub(crate) busy_micros: u64,
    /// The part of that in which the peer's window was full.
    pub(crate) window_limited_micros: u64,
}

pub(crate) fn tcp_info(socket: impl AsFd) -> Option<TcpInfo> {
    const TCP_CLOSE: u8 = 7;
    // libc's `tcp_info` lacks the later fields. The kernel only ever appends to it, and leaves what it lacks zero.
    let mut raw = [0_u8; 184];
    let mut length = 184;
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: The kernel writes at most `length` bytes, which `raw` has.
    let failed = unsafe {
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, raw.as_mut_ptr().cast(), &raw mut length)
    } != 0;
    let short = |at: usize| raw[at..].first_chunk().copied().map_or(0, u32::from_ne_bytes);
    let long = |at: usize| raw[at..].first_chunk().copied().map_or(0, u64::from_ne_bytes);
    (!failed).then(|| TcpInfo {
        is_closed: raw[0] == TCP_CLOSE,
        rtt_micros: short(68),
        retransmits: short(100),
        busy_micros: long(168),
        window_limited_micros: long(176),
    })
}

/// Bytes that were written to the socket and that the peer has not acknowledged.
pub(crate) fn unacknowledged(socket: impl AsFd) -> Option<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: This request writes one `int`.
    let failed = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } != 0;
    u64::try_from(count).ok().filter(|_| !failed)
}
