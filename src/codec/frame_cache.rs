//! A small process-wide LRU cache of decoded frames, so that small reads do not each decode a frame.
//!
//! A frame is decoded in its slot, under the slot's lock. Readers of one frame therefore share one decode, and
//! memory does not grow with the number of readers.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{CodecError, FRAME_SIZE};
use crate::memory::{self, Optional};

const SLOTS: usize = 8;
/// The other slots are used only while the memory budget has room for them.
const FREE_SLOTS: usize = 2;
const LONGEST_IDLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FrameId {
    pub disk: u64,
    pub frame: usize,
}

struct Slot {
    holds: Option<FrameId>,
    content: Vec<u8>,
}

static CACHE: [Mutex<Slot>; SLOTS] = [const { Mutex::new(Slot { holds: None, content: Vec::new() }) }; SLOTS];
/// Least recently used first.
static LRU: Mutex<Vec<Assignment>> = Mutex::new(Vec::new());

/// A slot may not have decoded its frame yet.
struct Assignment {
    frame: FrameId,
    slot: usize,
    used: Instant,
    /// `None` for a free slot.
    memory: Option<Optional>,
}

/// Calls `view` on a frame's content, after `decode` has produced it if it is not cached.
pub(super) fn with_frame<R>(
    id: FrameId,
    decode: impl FnOnce(&mut Vec<u8>) -> Result<(), CodecError>,
    view: impl FnOnce(&[u8]) -> R,
) -> Result<R, CodecError> {
    let mut slot = CACHE[choose_slot(id)].lock();
    if slot.holds != Some(id) {
        slot.holds = None;
        decode(&mut slot.content)?;
        slot.holds = Some(id);
    }
    Ok(view(&slot.content))
}

fn choose_slot(frame: FrameId) -> usize {
    let mut lru = LRU.lock();
    if is_wanted_back(&lru) {
        empty(&mut lru);
    }
    let unused_slot = lru.len();
    let used = Instant::now();
    let chosen = if let Some(position) = lru.iter().position(|assigned| assigned.frame == frame) {
        lru.remove(position)
    } else if unused_slot < FREE_SLOTS {
        Assignment { frame, slot: unused_slot, used, memory: None }
    } else if unused_slot < SLOTS
        && let Some(memory) = memory::take_optional(FRAME_SIZE)
    {
        Assignment { frame, slot: unused_slot, used, memory: Some(memory) }
    } else {
        lru.remove(0)
    };
    let slot = chosen.slot;
    lru.push(Assignment { frame, used, ..chosen });
    slot
}

/// Gives the memory back once no disk is being read, or other work wants it.
pub(crate) fn drop_idle_frames() {
    let mut lru = LRU.lock();
    let is_idle = lru.last().is_some_and(|latest| latest.used.elapsed() > LONGEST_IDLE);
    if is_idle || is_wanted_back(&lru) {
        empty(&mut lru);
    }
}

fn is_wanted_back(lru: &[Assignment]) -> bool {
    lru.iter().filter_map(|assigned| assigned.memory.as_ref()).any(Optional::is_recalled)
}

fn empty(lru: &mut Vec<Assignment>) {
    lru.clear();
    for mut slot in CACHE.iter().filter_map(Mutex::try_lock) {
        *slot = Slot { holds: None, content: Vec::new() };
    }
}
