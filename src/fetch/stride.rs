//! How many ranges a download fetches ahead, how long they are, and where the next one lies. It does no I/O.

use std::ops::Range;
use std::time::Duration;

use super::body::SLOW;

/// A range takes about a second, so that all stay near the front, where readers are waiting.
const SHORTEST: u64 = 1 << 20;
const LONGEST: u64 = 32 << 20;
/// More connections pay only for a download that has this long to go.
const SECONDS_TO_GO: u64 = 2;
pub(super) const MEASURING_TIME: Duration = Duration::from_millis(150);
/// An answer that took longer was waiting for something else, such as a build behind a parent cache.
const LONGEST_LATENCY: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Stride {
    /// The usual length of a range. `None` while one connection will do.
    length: Option<u64>,
    /// What a request is expected to take, and the bytes that one connection brings in that time.
    latency: Duration,
    bytes_in_latency: u64,
    /// How many connections the source has refused.
    refused: usize,
    is_off: bool,
}

/// Where a download stands.
#[derive(Clone, Copy)]
pub(super) struct Front {
    pub(super) offset: u64,
    pub(super) size: u64,
    /// Whether the download's own attempt is reading there.
    pub(super) has_lead: bool,
    /// `--fill-connections`.
    pub(super) connections: usize,
}

impl Stride {
    /// Keeps the download to one connection for good.
    pub(super) fn turn_off(&mut self) {
        self.is_off = true;
    }

    pub(super) fn is_off(&self) -> bool {
        self.is_off
    }

    /// How many ranges may be on their way at once.
    pub(super) fn most_ranges(&self, front: Front) -> usize {
        let connections = front.connections.saturating_sub(self.refused);
        if self.is_off || connections <= 1 { 0 } else { connections - usize::from(front.has_lead) }
    }

    pub(super) fn is_measured(&self) -> bool {
        self.length.is_some()
    }

    pub(super) fn forget_measure(&mut self) {
        self.length = None;
    }

    /// Decides from the lead's `rate` and its request's `latency` whether ranges would pay.
    pub(super) fn measure(&mut self, front: Front, rate: u64, latency: Duration) {
        self.latency = self.latency.max(latency).min(LONGEST_LATENCY);
        self.bytes_in_latency = (rate / 1000).saturating_mul(self.latency.as_millis().try_into().unwrap_or(0));
        let left = front.size.saturating_sub(front.offset);
        if rate >= 4 * SLOW && left >= rate.saturating_mul(SECONDS_TO_GO).max(4 * SHORTEST) {
            // Until a range shows otherwise, the connections may have to share this rate.
            let connections = front.connections.saturating_sub(self.refused).max(1);
            self.length = Some((rate / connections as u64).clamp(SHORTEST, LONGEST));
        }
    }

    /// A range has come whole, at this rate.
    pub(super) fn note_success(&mut self, rate: u64) {
        if self.length.is_some() {
            self.length = Some(rate.max(self.bytes_in_latency.saturating_mul(4)).clamp(SHORTEST, LONGEST));
        }
    }

    pub(super) fn note_refusal(&mut self) {
        self.refused += 1;
    }

    /// After an outage, refused connections say nothing about the source.
    pub(super) fn reset_failures(&mut self) {
        self.refused = 0;
    }

    /// The lead has caught up with a connection that has brought nothing, so the next starts further ahead.
    pub(super) fn note_overtaken(&mut self) {
        self.refused += usize::from(self.latency == LONGEST_LATENCY);
        self.latency = (2 * self.latency).clamp(MEASURING_TIME, LONGEST_LATENCY);
        self.length = None;
    }

    /// `free_from` gives the first stretch at or after an offset that is neither written nor on its way.
    pub(super) fn next_range(&self, front: Front, free_from: impl Fn(u64) -> Range<u64>) -> Option<Range<u64>> {
        // Ranges shrink toward the end, so that the connections finish together, but stay worth a request.
        let shortest = self.bytes_in_latency.saturating_mul(2).clamp(SHORTEST, LONGEST);
        let usual = self.length?.max(shortest);
        let connections = front.connections as u64;
        let length_at = |start: u64| (front.size.saturating_sub(start) / connections).clamp(shortest, usual);
        let left_to_lead = if front.has_lead { length_at(front.offset) } else { 0 };
        let free = free_from(front.offset + left_to_lead);
        // On a shared link, connections that run far ahead would starve the one that readers are waiting for.
        let is_near = free.start - front.offset < connections.saturating_add(2).saturating_mul(usual);
        let end = free.start.saturating_add(length_at(free.start)).min(free.end).min(front.size);
        (is_near && free.start < end).then_some(free.start..end)
    }
}

/// The first stretch at or after `offset` that is in a `gap` of the file and in none of the `claims`.
pub(super) fn free_from(mut offset: u64, gap: impl Fn(u64) -> Range<u64>, claims: &[Range<u64>]) -> Range<u64> {
    loop {
        let unwritten = gap(offset);
        if let Some(claim) = claims.iter().find(|claim| claim.contains(&unwritten.start)) {
            offset = claim.end;
            continue;
        }
        let later_starts = claims.iter().map(|claim| claim.start).filter(|start| *start > unwritten.start);
        return unwritten.start..later_starts.fold(unwritten.end, u64::min);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn measured(front: Front, rate: u64) -> Stride {
        let mut stride = Stride::default();
        stride.measure(front, rate, Duration::from_millis(20));
        stride
    }

    #[test]
    fn ranges_do_not_pay_for_a_short_fast_or_trickling_download() {
        let front = |size| Front { offset: 0, size, has_lead: true, connections: 8 };
        let pays = |size, rate| measured(front(size), rate).is_measured();
        assert!(pays(100 * MIB, MIB));
        assert!(!pays(3 * MIB, MIB) && !pays(100 * MIB, 60 * MIB) && !pays(100 * MIB, SLOW));
    }

    #[test]
    fn refusals_leave_fewer_connections_until_an_outage_explains_them() {
        let front = Front { offset: 0, size: 100 * MIB, has_lead: true, connections: 3 };
        let mut stride = measured(front, MIB);
        let after_refusal = |stride: &mut Stride| {
            stride.note_refusal();
            stride.most_ranges(front)
        };
        assert_eq!([after_refusal(&mut stride), after_refusal(&mut stride)], [1, 0]);
        stride.reset_failures();
        assert_eq!(stride.most_ranges(front), 2);
    }

    /// Ranges come whole or break off at random, and the lead fills what they leave.
    #[test]
    fn each_byte_is_fetched_once_and_every_download_ends_with_no_claim_left() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let size = rng.u64(8 * MIB..300 * MIB);
            let mut front = Front { offset: 0, size, has_lead: true, connections: rng.usize(2..17) };
            let mut stride = measured(front, rng.u64(4 * SLOW..4 * MIB));
            let mut written: Vec<Range<u64>> = Vec::new();
            let mut claims: Vec<Range<u64>> = Vec::new();
            let mut fetched = 0;
            for _ in 0..5_000 {
                let gap = |offset| free_from(offset, |offset| offset..u64::MAX, &written);
                front.offset = gap(0).start;
                front.has_lead = !claims.iter().any(|claim| claim.contains(&front.offset));
                if front.offset >= size {
                    break;
                }
                while claims.len() < stride.most_ranges(front)
                    && let Some(range) = stride.next_range(front, |offset| free_from(offset, gap, &claims))
                {
                    let is_apart = |other: &Range<u64>| other.end <= range.start || range.end <= other.start;
                    assert!(range.end <= size && claims.iter().chain(&written).all(is_apart), "seed {seed}");
                    claims.push(range);
                }
                assert!(claims.len() <= front.connections, "seed {seed}");

                let mut arrived = if claims.is_empty() || (front.has_lead && rng.bool()) {
                    let free = free_from(front.offset, gap, &claims);
                    free.start..free.end.min(size).min(free.start + 4 * MIB)
                } else {
                    claims.swap_remove(rng.usize(..claims.len()))
                };
                match rng.u8(..20) {
                    0 => stride.note_refusal(),
                    1..=4 => arrived.end = rng.u64(arrived.start + 1..=arrived.end),
                    _ => stride.note_success(rng.u64(..8 * MIB)),
                }
                fetched += arrived.end - arrived.start;
                written.push(arrived);
            }
            assert_eq!((front.offset, fetched, claims.len()), (size, size, 0), "seed {seed}");
        }
    }
}
