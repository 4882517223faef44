//! The one budget that connections, documents, decoders and commands draw on.
//!
//! Memory that work needs is a [`Lease`], which may be waited for and is then refused. Memory that only makes work faster
//! is [`Optional`]: it comes from spare room, and is taken back.

mod cgroup;
mod ledger;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use cgroup::container_limit;
use ledger::{ClaimId, Ledger};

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
/// Dropping a sender is what recalls its claim.
static LEDGER: Mutex<Ledger<watch::Sender<()>>> = Mutex::new(Ledger::new());
/// The part of the needed memory that clients hold. The rest is work's.
static HELD_BY_CLIENTS: AtomicUsize = AtomicUsize::new(0);
static STALLING: AtomicUsize = AtomicUsize::new(0);
/// What has been given back since the last [`tidy`].
static RETURNED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("there is no memory left for it within the limit of {} (the container's, or --max-memory)", ByteSize(limit()))]
pub(crate) struct Exhausted;

/// Memory that returns to the budget when this is dropped.
#[derive(Default)]
pub(crate) struct Lease {
    bytes: usize,
    purpose: Purpose,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Purpose {
    #[default]
    Work,
    Client,
    Spare,
}

/// Memory that its holder must drop once it is recalled.
pub(crate) struct Optional {
    id: ClaimId,
    bytes: usize,
    recall: watch::Receiver<()>,
}

/// A part of the share for buffers that are leased already, and that a stalled client can keep for minutes.
pub(crate) struct Stalling(usize);

/// Until this is called there is no limit.
pub(crate) fn set_limit(bytes: u64) {
    LIMIT.store(usize::try_from(bytes).unwrap_or(usize::MAX), Relaxed);
}

pub(crate) fn limit() -> u64 {
    LIMIT.load(Relaxed) as u64
}

pub(crate) fn leased() -> u64 {
    LEDGER.lock().total() as u64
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

/// Clients leave a sixth for the work that they wait for. Once work has that, they leave only enough for a little more.
fn room_for_work() -> usize {
    let held_by_work = LEDGER.lock().needed().saturating_sub(HELD_BY_CLIENTS.load(Relaxed));
    (budget() / 6).saturating_sub(held_by_work).max(budget() / 12)
}

/// Takes `bytes` if that leaves `headroom` free.
fn take_leaving(bytes: usize, headroom: usize) -> Result<Lease, Exhausted> {
    let budget = budget();
    // What a crowd has just given back is still resident, and another thread cannot use it.
    let in_use = LEDGER.lock().total();
    if in_use.saturating_add(RETURNED.load(Relaxed)).saturating_add(bytes) > budget {
        tidy();
    }
    let mut ledger = LEDGER.lock();
    if !ledger.claim_needed(bytes, headroom, budget) {
        return Err(Exhausted);
    }
    let recalled = ledger.recall(budget);
    drop(ledger);
    drop(recalled);
    Ok(Lease { bytes, purpose: Purpose::Work })
}

/// Makes what has returned to the budget free for any use.
pub(crate) fn tidy() {
    if RETURNED.load(Relaxed) > MOST_RETURNED && RETURNED.swap(0, Relaxed) > MOST_RETURNED {
        crate::sys::release_free_memory();
    }
}

pub(crate) fn try_take(bytes: usize) -> Result<Lease, Exhausted> {
    take_leaving(bytes, 0)
}

/// For what a client may hold as long as it likes.
pub(crate) fn take_for_client(bytes: usize) -> Result<Lease, Exhausted> {
    take_leaving(bytes, room_for_work()).map(Lease::for_client)
}

/// The same, but it waits briefly.
pub(crate) async fn wait_for_client(bytes: usize) -> Result<Lease, Exhausted> {
    wait(bytes, room_for_work()).await.map(Lease::for_client)
}

/// For a larger buffer than the work needs, which it cannot give back on demand. All of these together get little.
pub(crate) fn take_spare(bytes: usize) -> Option<Lease> {
    let is_granted = LEDGER.lock().claim_spare(bytes, budget());
    is_granted.then(|| Lease { bytes, purpose: Purpose::Spare })
}

/// A few such buffers are as large as a crowd of connections, so they leave nearly half of the budget to others.
pub(crate) fn allow_stalling(bytes: usize) -> Result<Stalling, Exhausted> {
    let before = STALLING.fetch_add(bytes, Relaxed);
    let share = Stalling(bytes);
    if before + bytes <= budget() / 9 * 5 { Ok(share) } else { Err(Exhausted) }
}

pub(crate) fn take_optional(bytes: usize) -> Option<Optional> {
    let (sender, recall) = watch::channel(());
    let id = LEDGER.lock().claim_optional(bytes, sender, budget())?;
    Some(Optional { id, bytes, recall })
}

/// `None` means that it is worth asking again.
fn poll(bytes: usize, headroom: usize, since: Instant) -> Option<Result<Lease, Exhausted>> {
    let taken = take_leaving(bytes, headroom);
    let can_never_fit = bytes.saturating_add(headroom) > budget();
    (taken.is_ok() || can_never_fit || since.elapsed() > LONGEST_WAIT).then_some(taken)
}

/// There is no queue, so that a small need never waits behind a large one.
async fn wait(bytes: usize, headroom: usize) -> Result<Lease, Exhausted> {
    let since = Instant::now();
    loop {
        match poll(bytes, headroom, since) {
            Some(taken) => return taken,
            None => tokio::time::sleep(POLL).await,
        }
    }
}

/// Waits briefly.
pub(crate) async fn take(bytes: usize) -> Result<Lease, Exhausted> {
    wait(bytes, 0).await
}

pub(crate) fn take_blocking(bytes: usize) -> Result<Lease, Exhausted> {
    let since = Instant::now();
    loop {
        match poll(bytes, 0, since) {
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
    fn for_client(mut self) -> Self {
        HELD_BY_CLIENTS.fetch_add(self.bytes, Relaxed);
        self.purpose = Purpose::Client;
        self
    }

    fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.purpose == Purpose::Client {
            HELD_BY_CLIENTS.fetch_add(bytes, Relaxed);
        }
    }

    /// Grows by `bytes` if there is as much again to spare.
    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        let budget = budget();
        let mut ledger = LEDGER.lock();
        let has_grown =
            ledger.total().saturating_add(bytes.saturating_mul(2)) <= budget && ledger.claim_needed(bytes, 0, budget);
        if has_grown {
            self.add(bytes);
        }
        has_grown
    }

    /// Grows to `bytes`, once there would be room to grow on to `eventually`. Of several that grow, one can then finish.
    pub(crate) async fn grow_to(&mut self, bytes: usize, eventually: usize) -> Result<(), Exhausted> {
        if bytes > self.bytes {
            let mut more = wait(bytes - self.bytes, eventually.saturating_sub(bytes)).await?;
            self.add(std::mem::take(&mut more.bytes));
        }
        Ok(())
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
        if self.purpose == Purpose::Client {
            HELD_BY_CLIENTS.fetch_sub(self.bytes, Relaxed);
        }
        if self.purpose == Purpose::Spare {
            LEDGER.lock().release_spare(self.bytes);
        } else if self.bytes > 0 {
            LEDGER.lock().release_needed(self.bytes);
            RETURNED.fetch_add(self.bytes, Relaxed);
        }
    }
}

impl Drop for Stalling {
    fn drop(&mut self) {
        STALLING.fetch_sub(self.0, Relaxed);
    }
}

impl Optional {
    pub(crate) fn is_recalled(&self) -> bool {
        self.recall.has_changed().is_err()
    }

    pub(crate) async fn recalled(&mut self) {
        let _ = self.recall.changed().await;
    }

    /// For work that has come to be needed. The memory is in use already, so this cannot fail.
    pub(crate) fn into_lease(self) -> Lease {
        LEDGER.lock().claim_needed(self.bytes, 0, usize::MAX);
        Lease { bytes: self.bytes, purpose: Purpose::Work }
    }
}

impl Drop for Optional {
    fn drop(&mut self) {
        LEDGER.lock().release_optional(self.id, self.bytes);
        RETURNED.fetch_add(self.bytes, Relaxed);
    }
}
