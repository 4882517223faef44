//! Who has how much of the budget. It only counts: waiting and waking are its owner's business.
//!
//! A *needed* claim is granted whenever the other needed claims leave room. An *optional* claim is granted only from
//! room that is plainly spare, and is recalled when needed claims come to want that room.

use std::collections::BTreeMap;

/// Spare claims cannot be recalled, so they are kept within the room that clients leave for work.
const MOST_SPARE: usize = 4 << 20;

pub(super) type ClaimId = u64;

pub(super) struct Ledger<Owner> {
    needed: usize,
    /// Optional memory that is held too briefly to be worth recalling.
    spare: usize,
    /// The optional claims that have not been recalled, oldest first.
    standing: BTreeMap<ClaimId, (usize, Owner)>,
    standing_bytes: usize,
    /// Recalled, and not yet given back.
    recalled_bytes: usize,
    next_id: ClaimId,
}

impl<Owner> Ledger<Owner> {
    pub(super) const fn new() -> Self {
        Self { needed: 0, spare: 0, standing: BTreeMap::new(), standing_bytes: 0, recalled_bytes: 0, next_id: 0 }
    }

    pub(super) fn needed(&self) -> usize {
        self.needed
    }

    pub(super) fn total(&self) -> usize {
        self.needed + self.spare + self.standing_bytes + self.recalled_bytes
    }

    /// Grants `bytes` if that leaves `headroom`, of which spare claims may be a part. Follow it with [`Self::recall`].
    pub(super) fn claim_needed(&mut self, bytes: usize, headroom: usize, budget: usize) -> bool {
        let ceiling = budget.saturating_sub(headroom.max(self.spare));
        let fits = self.needed.checked_add(bytes).is_some_and(|sum| sum <= ceiling);
        if fits {
            self.needed += bytes;
        }
        fits
    }

    pub(super) fn release_needed(&mut self, bytes: usize) {
        self.needed -= bytes;
    }

    /// Returns the owners that must give their memory back, newest first.
    ///
    /// It acts before the budget is reached, since giving back takes a moment.
    pub(super) fn recall(&mut self, budget: usize) -> Vec<Owner> {
        let mut owners = Vec::new();
        while self.total() - self.recalled_bytes > budget / 8 * 7
            && let Some((_, (bytes, owner))) = self.standing.pop_last()
        {
            self.standing_bytes -= bytes;
            self.recalled_bytes += bytes;
            owners.push(owner);
        }
        owners
    }

    pub(super) fn has_room_to_spare(&self, bytes: usize, budget: usize) -> bool {
        self.total().saturating_add(bytes) <= budget / 4 * 3
    }

    pub(super) fn claim_optional(&mut self, bytes: usize, owner: Owner, budget: usize) -> Option<ClaimId> {
        if !self.has_room_to_spare(bytes, budget) {
            return None;
        }
        self.next_id += 1;
        self.standing.insert(self.next_id, (bytes, owner));
        self.standing_bytes += bytes;
        Some(self.next_id)
    }

    pub(super) fn release_optional(&mut self, id: ClaimId, bytes: usize) {
        match self.standing.remove(&id) {
            Some(_) => self.standing_bytes -= bytes,
            None => self.recalled_bytes -= bytes,
        }
    }

    pub(super) fn claim_spare(&mut self, bytes: usize, budget: usize) -> bool {
        let fits = self.has_room_to_spare(bytes, budget) && self.spare + bytes <= MOST_SPARE;
        if fits {
            self.spare += bytes;
        }
        fits
    }

    pub(super) fn release_spare(&mut self, bytes: usize) {
        self.spare -= bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: usize = 32 << 20;

    #[test]
    fn optional_claims_give_way_newest_first() {
        let mut ledger = Ledger::new();
        let claims = ["old", "new", "too many"].map(|owner| ledger.claim_optional(10 << 20, owner, BUDGET));
        assert_eq!(claims.map(|claim| claim.is_some()), [true, true, false]);
        assert!(ledger.claim_needed(12 << 20, 0, BUDGET));
        assert_eq!(ledger.recall(BUDGET), ["new"]);
        assert!(ledger.claim_needed(20 << 20, 0, BUDGET));
        assert_eq!(ledger.recall(BUDGET), ["old"]);
        assert!(!ledger.claim_needed(1, 0, BUDGET));
    }

    enum Held {
        Needed,
        Spare,
        Optional(ClaimId),
    }

    fn release(ledger: &mut Ledger<usize>, (held, bytes, _): (Held, usize, usize)) {
        match held {
            Held::Needed => ledger.release_needed(bytes),
            Held::Spare => ledger.release_spare(bytes),
            Held::Optional(id) => ledger.release_optional(id, bytes),
        }
    }

    #[test]
    fn optional_claims_never_cost_a_needed_one_and_nothing_is_held_once_all_have_left() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut ledger = Ledger::new();
            let mut claims = Vec::new();
            for owner in 0..400 {
                let bytes = rng.usize(1..3 << 20);
                let is_needed = |(held, ..): &&(Held, usize, usize)| matches!(held, Held::Needed);
                let needed: usize = claims.iter().filter(is_needed).map(|(_, bytes, _)| bytes).sum();
                let granted = match rng.u8(..8) {
                    0..=2 => {
                        let is_granted = ledger.claim_needed(bytes, MOST_SPARE, BUDGET);
                        assert_eq!(is_granted, needed + bytes + MOST_SPARE <= BUDGET, "seed {seed}");
                        is_granted.then_some(Held::Needed)
                    }
                    3 | 4 => ledger.claim_optional(bytes, owner, BUDGET).map(Held::Optional),
                    5 => ledger.claim_spare(bytes, BUDGET).then_some(Held::Spare),
                    _ if claims.is_empty() => None,
                    _ => {
                        let leaving = claims.swap_remove(rng.usize(..claims.len()));
                        release(&mut ledger, leaving);
                        None
                    }
                };
                claims.extend(granted.map(|held| (held, bytes, owner)));

                let recalled = ledger.recall(BUDGET);
                for claim in claims.extract_if(.., |(.., owner)| recalled.contains(owner)) {
                    release(&mut ledger, claim);
                }
                assert_eq!(ledger.total(), claims.iter().map(|(_, bytes, _)| bytes).sum::<usize>(), "seed {seed}");
                assert!(ledger.total() <= BUDGET, "seed {seed}");
            }
            for claim in claims {
                release(&mut ledger, claim);
            }
            assert_eq!((ledger.total(), ledger.standing.len()), (0, 0), "seed {seed}");
        }
    }
}
