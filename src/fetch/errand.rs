//! What the connections of one download share: its context, its turns, and its one place at the throttle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::scheduler::{Class, LaneId, Place, Turn};
use super::{FetchContext, Shortage};
use crate::memory::{self, Stalling};
use crate::upstream::{ReceiveBuffer, Source};

/// The HTTP client's buffer grows to 448 KiB. The rest is for the chunk before it, which may still be on its way to disk.
pub(super) const READ_BUFFER: usize = 704 << 10;
/// containerd and others wait 30 s for headers.
const LONGEST_WAIT_UNSTORED: Duration = Duration::from_secs(20);

#[derive(derive_more::Deref)]
pub(super) struct Errand {
    #[deref]
    pub(super) context: FetchContext,
    /// At most one at each source.
    turns: Mutex<Vec<Turn>>,
    is_unstored: AtomicBool,
    /// An upstream has failed it.
    has_failed: AtomicBool,
    /// Taken with its first turn as an unstored download.
    stalling: Mutex<Option<Stalling>>,
    /// Those of its open connections.
    receive_buffers: Mutex<Vec<ReceiveBuffer>>,
    /// Held while a step waits for the throttle, so that more connections do not get more of the rate.
    pub(super) at_throttle: tokio::sync::Mutex<()>,
}

impl Errand {
    pub(super) fn new(context: FetchContext) -> Arc<Self> {
        Arc::new(Self {
            context,
            turns: Mutex::default(),
            is_unstored: false.into(),
            has_failed: false.into(),
            stalling: Mutex::default(),
            receive_buffers: Mutex::default(),
            at_throttle: tokio::sync::Mutex::default(),
        })
    }

    /// From here on a client sets its pace, so it must not keep a fill's turn.
    pub(super) fn become_unstored(&self) {
        self.is_unstored.store(true, Ordering::Relaxed);
        self.end_turns();
        for buffer in self.receive_buffers.lock().iter() {
            buffer.expect_stalls();
        }
    }

    /// Has a new connection's buffer bounded if the download is unstored, or becomes so.
    pub(super) fn watch_buffer(&self, buffer: ReceiveBuffer) {
        let mut buffers = self.receive_buffers.lock();
        if self.is_unstored() {
            buffer.expect_stalls();
        }
        buffers.retain(ReceiveBuffer::is_in_use);
        buffers.push(buffer);
    }

    pub(super) fn is_unstored(&self) -> bool {
        self.is_unstored.load(Ordering::Relaxed)
    }

    pub(super) fn note_upstream_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// The peer that it serves has just asked all the others. After a failure, one of them may have got through since.
    pub(super) fn only_looks_at_peers(&self) -> bool {
        self.policy().serves_peer && self.has_failed.load(Ordering::Relaxed)
    }

    /// Returns once a peer waits for this download, which then must not wait for `source`.
    pub(super) async fn until_awaited_by(&self, source: &Source) {
        if source.is_peers() { self.until(|policy| policy.serves_peer).await } else { std::future::pending().await }
    }

    /// Whether `source` may send no headers for minutes, while it builds the object.
    pub(super) fn is_built_at(&self, source: &Source) -> bool {
        self.key.is_built_on_request() && (source.is_upstream() || source.is_peers())
    }

    fn lane_at(&self, source: &Source) -> LaneId {
        let class = match (self.key.kind().is_document(), self.is_built_at(source)) {
            _ if self.is_unstored() => Class::Unstored,
            (true, true) => Class::BuiltDocument,
            (true, false) => Class::Document,
            (false, true) => Class::Build,
            (false, false) => Class::Blob,
        };
        LaneId { source: self.lane_name(source), class }
    }

    /// A peer or a parent may be waiting for a registry, whose trouble must not hold up what it has of another.
    fn lane_name(&self, source: &Source) -> String {
        match source.registry_behind(&self.key) {
            Some(registry) => format!("{} for {registry}", source.id()),
            None => source.id().to_owned(),
        }
    }

    pub(super) fn has_turn_at(&self, source: &Source) -> bool {
        let name = self.lane_name(source);
        self.turns.lock().iter().any(|turn| turn.lane().source == name)
    }

    pub(super) fn would_wait_at(&self, source: &Source) -> bool {
        !self.has_turn_at(source) && self.scheduler.is_full(&self.lane_at(source))
    }

    /// Returns once it has a turn at `source`, which it then keeps.
    pub(super) async fn take_turn(&self, source: &Source, place: Place) -> Result<(), Shortage> {
        if self.has_turn_at(source) {
            return Ok(());
        }
        let lane = self.lane_at(source);
        let waiting = self.wait_in_line(&lane, place);
        let turn = if lane.class == Class::Unstored && place == Place::Back {
            let turn = tokio::time::timeout(LONGEST_WAIT_UNSTORED, waiting).await.map_err(|_| Shortage::Unstored)??;
            let mut stalling = self.stalling.lock();
            if stalling.is_none() {
                *stalling = Some(memory::allow_stalling(READ_BUFFER)?);
            }
            turn
        } else {
            waiting.await?
        };
        self.turns.lock().push(turn);
        if source.is_upstream() || source.is_peers() {
            self.observer.started();
        }
        Ok(())
    }

    /// Waits in the line of each follower, also of those that join meanwhile, and fails only if all are refused.
    async fn wait_in_line(&self, lane: &LaneId, place: Place) -> Result<Turn, Shortage> {
        let mut queued_for = Vec::new();
        let mut places = FuturesUnordered::new();
        loop {
            for requester in &self.policy().requesters {
                if !queued_for.contains(requester) {
                    queued_for.push(requester.clone());
                    places.push(self.scheduler.wait_for_turn(lane, requester.clone(), place));
                }
            }
            tokio::select! {
                Some(verdict) = places.next() => if verdict.is_ok() || places.is_empty() {
                    return verdict;
                },
                () = self.until(|policy| policy.requesters.iter().any(|requester| !queued_for.contains(requester))) => {}
            }
        }
    }

    pub(super) fn end_turns(&self) {
        self.turns.lock().clear();
    }

    pub(super) fn end_turns_except_at(&self, source: &Source) {
        let name = self.lane_name(source);
        self.turns.lock().retain(|turn| turn.lane().source == name);
    }
}
