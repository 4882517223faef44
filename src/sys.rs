//! Calls into Linux that std lacks. All of the crate's `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};

use rustix::io::{Errno, ReadWriteFlags};
use rustix::net::{SendAncillaryBuffer, SendFlags};
use socket2::{SockAddr, Socket};

pub(crate) fn send_file(socket: impl AsFd, file: &File, mut offset: u64, count: usize) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), count)?)
}

pub(crate) fn send(socket: impl AsFd, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    Ok(rustix::net::sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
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
        libc::mallopt(libc::M_ARENA_MAX, 2);
        // Left to adjust themselves, these grow to the largest decoder buffer ever freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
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

/// The ID of the process that listens at the other end of a Unix socket, or zero if it is in another PID namespace.
pub(crate) fn peer_process(socket: impl AsFd) -> Option<i32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = libc::socklen_t::try_from(size_of_val(&peer)).ok()?;
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: The kernel writes at most `length` bytes, which `peer` has. rustix's own call cannot return a zero.
    let failed = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut length)
    } != 0;
    (!failed).then_some(peer.pid)
}

/// What TCP knows of a connection. Counts and times run from its start.
#[derive(Clone, Copy, Default)]
pub(crate) struct TcpInfo {
    pub(crate) is_closed: bool,
    pub(crate) rtt_micros: u32,
    pub(crate) retransmits: u32,
    pub(crate) acknowledged: u64,
    /// With bytes to send or in flight.
    pub(crate) busy_micros: u64,
    /// The part of that in which the peer's window was full.
    pub(crate) window_limited_micros: u64,
    /// How many bytes the peer has room for, from the first unacknowledged one. Linux tells since 5.4.
    pub(crate) peer_window: Option<u64>,
}

pub(crate) fn tcp_info(socket: impl AsFd) -> Option<TcpInfo> {
    const TCP_CLOSE: u8 = 7;
    // libc's `tcp_info` lacks the later fields. The kernel only ever appends to it, and leaves what it lacks zero.
    let mut raw = [0_u8; 232];
    let mut length = 232;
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
        acknowledged: long(120),
        busy_micros: long(168),
        window_limited_micros: long(176),
        peer_window: (length >= 232).then(|| short(228).into()),
    })
}

/// Bytes that were written to the socket and that the peer has not acknowledged.
pub(crate) fn unacknowledged(socket: impl AsFd) -> Option<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: This request writes one `int`.
    let failed = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } != 0;
    u64::try_from(count).ok().filter(|_| !failed)
}

/// Whether a write would not block. If it would, the kernel will tell the poller when that changes.
pub(crate) fn is_writable(socket: impl AsFd) -> bool {
    let mut asked = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    // SAFETY: The kernel reads and writes one `pollfd`.
    unsafe { libc::poll(&raw mut asked, 1, 0) != 0 }
}

/// A new descriptor for this process's connection between two addresses.
pub(crate) fn find_socket(local: SocketAddr, remote: SocketAddr) -> Option<Socket> {
    let entries = std::fs::read_dir("/proc/self/fd").ok()?;
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut candidates = numbers.filter(|number| local_address(*number) == Some(local)).filter_map(duplicate);
    // The number may have been closed and reused meanwhile, so only what the duplicate says counts.
    candidates.find(|socket| {
        let peer = socket.peer_addr().ok().and_then(|address| address.as_socket());
        local_address(socket.as_raw_fd()) == Some(local) && peer == Some(remote)
    })
}

fn local_address(number: RawFd) -> Option<SocketAddr> {
    // SAFETY: The kernel writes at most `length` bytes of an address, and refuses a number that is no open socket.
    let found = unsafe {
        SockAddr::try_init(|address, length| match libc::getsockname(number, address.cast(), length) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
    found.ok()?.1.as_socket()
}

fn duplicate(number: RawFd) -> Option<Socket> {
    // SAFETY: The call takes integers, and leaves the original alone. Nothing else owns the descriptor that it returns.
    unsafe {
        let copy = libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0);
        (copy >= 0).then(|| Socket::from_raw_fd(copy))
    }
}

/// Says which of a socket's buffers the kernel may not resize. Linux has it since 5.14.
const SO_BUF_LOCK: libc::c_int = 72;
const NO_BUFFER: libc::c_int = 0;
const RECEIVE_BUFFER: libc::c_int = 2;

fn set_socket_option(socket: &Socket, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
    // SAFETY: The kernel reads the four bytes of `value`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, (&raw const value).cast(), 4) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn can_release_receive_buffer(socket: &Socket) -> bool {
    let mut locks: libc::c_int = 0;
    let mut length = 4;
    let socket = socket.as_raw_fd();
    // SAFETY: The kernel writes at most `length` bytes, which `locks` has.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, SO_BUF_LOCK, (&raw mut locks).cast(), &raw mut length) == 0 }
}

/// Keeps the receive buffer at about `bytes`.
pub(crate) fn fix_receive_buffer(socket: &Socket, bytes: usize) -> io::Result<()> {
    // Only this way of growing a buffer also lets the window grow.
    let _ = release_receive_buffer(socket, bytes);
    // The kernel doubles what it is given, after capping it at `net.core.rmem_max`.
    socket.set_recv_buffer_size(bytes / 2)?;
    let is_capped = socket.recv_buffer_size()? < bytes / 2 * 2;
    if is_capped && release_receive_buffer(socket, bytes).is_ok() {
        set_socket_option(socket, SO_BUF_LOCK, RECEIVE_BUFFER)?;
    }
    Ok(())
}

/// Lets the kernel grow the receive buffer again, from about `bytes`.
pub(crate) fn release_receive_buffer(socket: &Socket, bytes: usize) -> io::Result<()> {
    set_socket_option(socket, SO_BUF_LOCK, NO_BUFFER)?;
    // By itself the kernel grows a buffer only when the reader beats its best rate, which a small one prevents. It
    // also grows one to fit a low-water mark, and does not shrink it afterwards.
    set_socket_option(socket, libc::SO_RCVLOWAT, (bytes / 2).try_into().unwrap_or(libc::c_int::MAX))?;
    set_socket_option(socket, libc::SO_RCVLOWAT, 1)
}
