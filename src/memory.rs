//! The one budget that connections, documents, decoders and commands draw on.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytesize::ByteSize;

/// A server's limit where neither a container nor a setting gives one.
pub(crate) const DEFAULT_LIMIT: u64 = 128 << 20;
/// What draws on nothing: code, stacks, logs, refused connections and two decoded frames.
const FIXED: usize = 28 << 20;
const SMALLEST: usize = 24 << 20;
/// containerd and others wait 30 s for headers.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
/// Less than this is part of what its connection pays.
const TRIFLE: usize = 4 << 10;
/// Freed memory stays resident, and is of no use to large buffers. Past this much it goes back to the kernel.
const MOST_RETURNED: usize = 2 << 20;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
static INDEX: AtomicUsize = AtomicUsize::new(0);
static LEASED: AtomicUsize = AtomicUsize::new(0);
/// The part of [`LEASED`] that only makes things faster.
static SPARE: AtomicUsize = AtomicUsize::new(0);
/// What leases have given back since the last [`tidy`].
static RETURNED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("there is no memory left for it within the limit of {} (the container's, or --max-memory)", ByteSize(limit()))]
pub(crate) struct Exhausted;

/// Memory that returns to the budget when this is dropped.
#[derive(Default)]
pub(crate) struct Lease {
    bytes: usize,
    is_spare: bool,
}

/// Until this is called there is no limit.
pub(crate) fn set_limit(bytes: u64) {
    LIMIT.store(usize::try_from(bytes).unwrap_or(usize::MAX), Relaxed);
}

pub(crate) fn limit() -> u64 {
    LIMIT.load(Relaxed) as u64
}

pub(crate) fn leased() -> u64 {
    LEASED.load(Relaxed) as u64
}

pub(crate) fn set_index(bytes: usize) {
    INDEX.store(bytes, Relaxed);
}

/// Whether the index would still be well within its share after growing by `bytes`.
pub(crate) fn index_has_room(bytes: usize) -> bool {
    INDEX.load(Relaxed).saturating_add(bytes) <= usable() / 3
}

/// An eighth of the limit is left to the kernel.
fn usable() -> usize {
    (LIMIT.load(Relaxed) / 8 * 7).saturating_sub(FIXED).max(SMALLEST)
}

/// A store that has outgrown the limit must still be served.
fn budget() -> usize {
    usable() - INDEX.load(Relaxed).min(usable() / 2)
}

fn add_within(counter: &AtomicUsize, bytes: usize, most: usize) -> bool {
    let mut held = counter.load(Relaxed);
    while let Some(sum) = held.checked_add(bytes).filter(|sum| *sum <= most) {
        match counter.compare_exchange_weak(held, sum, Relaxed, Relaxed) {
            Ok(_) => return true,
            Err(now) => held = now,
        }
    }
    false
}

fn take_within(bytes: usize, most: usize) -> Result<Lease, Exhausted> {
    // What a crowd has just given back is still resident, and another thread cannot use it.
    if LEASED.load(Relaxed).saturating_add(RETURNED.load(Relaxed)).saturating_add(bytes) > budget() {
        tidy();
    }
    add_within(&LEASED, bytes, most).then(|| Lease { bytes, is_spare: false }).ok_or(Exhausted)
}

pub(crate) fn try_take(bytes: usize) -> Result<Lease, Exhausted> {
    take_within(bytes, budget())
}

/// Makes what has returned to the budget free for any use.
pub(crate) fn tidy() {
    if RETURNED.load(Relaxed) > MOST_RETURNED && RETURNED.swap(0, Relaxed) > MOST_RETURNED {
        crate::sys::release_free_memory();
    }
}

/// For what a client may hold as long as it likes. It leaves room for the work that clients wait for.
pub(crate) fn take_for_client(bytes: usize) -> Result<Lease, Exhausted> {
    take_within(bytes, budget() / 6 * 5)
}

/// For a larger buffer than the work needs. All of these together get little.
pub(crate) fn take_spare(bytes: usize) -> Option<Lease> {
    let mut lease = take_for_client(bytes).ok()?;
    lease.is_spare = add_within(&SPARE, bytes, budget() / 8);
    lease.is_spare.then_some(lease)
}

/// `None` means that it is worth asking again.
fn poll(bytes: usize, since: Instant) -> Option<Result<Lease, Exhausted>> {
    Some(try_take(bytes)).filter(|taken| taken.is_ok() || bytes > budget() || since.elapsed() > LONGEST_WAIT)
}

/// Waits briefly. There is no queue, so that a small need never waits behind a large one.
pub(crate) async fn take(bytes: usize) -> Result<Lease, Exhausted> {
    let since = Instant::now();
    loop {
        match poll(bytes, since) {
            Some(taken) => return taken,
            None => tokio::time::sleep(POLL).await,
        }
    }
}

pub(crate) fn take_blocking(bytes: usize) -> Result<Lease, Exhausted> {
    let since = Instant::now();
    loop {
        match poll(bytes, since) {
            Some(taken) => return taken,
            None => std::thread::sleep(POLL),
        }
    }
}

/// Charges an answer until its client has taken it.
pub(crate) fn hold(bytes: Vec<u8>) -> Result<Bytes, Exhausted> {
    Ok(if bytes.capacity() <= TRIFLE { bytes.into() } else { try_take(bytes.capacity())?.attach(bytes) })
}

impl Lease {
    /// Grows by `bytes` if that leaves as much again free.
    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        let has_grown = add_within(&LEASED, bytes, budget().saturating_sub(bytes));
        self.bytes += if has_grown { bytes } else { 0 };
        has_grown
    }

    /// Lasts for as long as any part of `bytes` is held.
    pub(crate) fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Leased<T>(T, #[expect(dead_code, reason = "held for its drop")] Lease);
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Leased<T> {
            fn as_ref(&self) -> &[u8] {
                self.0.as_ref()
            }
        }
        Bytes::from_owner(Leased(bytes, self))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASED.fetch_sub(self.bytes, Relaxed);
        if self.is_spare {
            SPARE.fetch_sub(self.bytes, Relaxed);
        } else if self.bytes > 0 {
            RETURNED.fetch_add(self.bytes, Relaxed);
        }
    }
}

/// The lowest limit of this process's cgroup and those above it, in either version.
pub(crate) fn container_limit() -> Option<u64> {
    lowest_limit(&std::fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

fn lowest_limit(memberships: &str, root: &Path) -> Option<u64> {
    /// Version 1 spells "none" as a number far above this.
    const NONE: u64 = 1 << 60;
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min().filter(|limit| *limit < NONE)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_limit_is_the_lowest_on_the_way_to_the_root() {
        let root = tempfile::tempdir().expect("a directory");
        let files = [
            ("pod/memory.max", "1000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/old/memory.limit_in_bytes", "2000\n"),
        ];
        for (path, limit) in files.map(|(path, limit)| (root.path().join(path), limit)) {
            std::fs::create_dir_all(path.parent().expect("a parent"))
                .and_then(|()| std::fs::write(path, limit))
                .expect("a file");
        }
        let found =
            ["0::/pod/app", "4:memory:/old\n0::/", "4:memory:/\n0::/"].map(|own| super::lowest_limit(own, root.path()));
        assert_eq!(found, [Some(1000), Some(2000), None]);
    }
}
