//! A set of byte offsets or moments, kept in bounded space.

use std::ops::Range;

/// Up to `LIMIT` sorted, disjoint ranges. Beyond that the two closest are merged, and the set is no longer exact.
#[derive(Default)]
pub(super) struct Intervals<const LIMIT: usize> {
    ranges: Vec<Range<i64>>,
    approximate: bool,
}

impl<const LIMIT: usize> Intervals<LIMIT> {
    /// Adds `new`, and returns how much of it was there already.
    pub(super) fn insert(&mut self, new: Range<i64>) -> u64 {
        let first = self.ranges.partition_point(|range| range.end < new.start);
        let last = self.ranges.partition_point(|range| range.start <= new.end);
        let touched = &self.ranges[first..last];
        let overlap = touched.iter().map(|range| range.end.min(new.end).abs_diff(range.start.max(new.start))).sum();
        let joined = touched.iter().fold(new, |all, range| all.start.min(range.start)..all.end.max(range.end));
        if first == last {
            // Most sets never hold more than one range, and there are many sets.
            self.ranges.reserve_exact(1);
        }
        self.ranges.splice(first..last, [joined]);
        if self.ranges.len() > LIMIT {
            self.close_narrowest_gap();
        }
        overlap
    }

    fn close_narrowest_gap(&mut self) {
        let gap_before = |index: &usize| self.ranges[*index].start.abs_diff(self.ranges[index - 1].end);
        if let Some(index) = (1..self.ranges.len()).min_by_key(gap_before) {
            let later = self.ranges.remove(index);
            self.ranges[index - 1].end = later.end;
            self.approximate = true;
        }
    }

    pub(super) fn is_exact(&self) -> bool {
        !self.approximate
    }

    pub(super) fn ranges(&self) -> &[Range<i64>] {
        &self.ranges
    }

    pub(super) fn start(&self) -> i64 {
        self.ranges.first().map_or(0, |range| range.start)
    }

    pub(super) fn end(&self) -> i64 {
        self.ranges.last().map_or(0, |range| range.end)
    }

    pub(super) fn covered(&self) -> u64 {
        self.ranges.iter().map(|range| range.end.abs_diff(range.start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn overlaps_agree_with_a_set_of_every_member() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..200 {
            let mut intervals = Intervals::<64>::default();
            let mut members = BTreeSet::new();
            for _ in 0..30 {
                let start = random.i64(-100..200);
                let range = start..start + random.i64(0..20);
                let known = range.clone().filter(|member| !members.insert(*member)).count();
                assert_eq!(intervals.insert(range), known as u64);
                assert_eq!(intervals.covered(), members.len() as u64);
            }
        }
    }

    #[test]
    fn one_range_too_many_closes_the_narrowest_gap() {
        let mut intervals = Intervals::<2>::default();
        for range in [0..1, 10..11, 13..14] {
            assert!(intervals.is_exact());
            intervals.insert(range);
        }
        assert_eq!(intervals.ranges(), [0..1, 10..14]);
        assert!(!intervals.is_exact());
    }
}
