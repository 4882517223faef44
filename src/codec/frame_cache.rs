//! A small process-wide LRU cache of decoded frames, so that small reads do not each decode a frame.
//!
//! A frame is decoded in its slot, under the slot's lock. Readers of one frame therefore share one decode, and
//! memory does not grow with the number of readers.

use parking_lot::Mutex;

use super::CodecError;

const SLOTS: usize = 8;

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
/// The frame assigned to each slot, least recently used first. A slot may not have decoded its frame yet.
static LRU: Mutex<Vec<(FrameId, usize)>> = Mutex::new(Vec::new());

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

fn choose_slot(id: FrameId) -> usize {
    let mut lru = LRU.lock();
    let slot = match lru.iter().position(|(assigned, _)| *assigned == id) {
        Some(position) => lru.remove(position).1,
        None if lru.len() < SLOTS => lru.len(),
        None => lru.remove(0).1,
    };
    lru.push((id, slot));
    slot
}
