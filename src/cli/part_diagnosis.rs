//! Which of a bundle's parts is to blame for a failure.

use std::collections::BTreeSet;

use super::Failure;
use crate::bundle::part_sums::{self, PartSums};
use crate::bundle::parts::{Parts, part};
use crate::model::text;

pub(super) enum PartDiagnosis {
    /// It is one file.
    Whole,
    WithoutSums(Parts),
    WithSums(Parts, PartSums),
}

impl PartDiagnosis {
    pub(super) fn of(parts: Parts) -> Self {
        match PartSums::read(&parts.whole) {
            Some(sums) => Self::WithSums(parts, sums),
            None => Self::WithoutSums(parts),
        }
    }

    /// What to add to a message about damage, where no part can be named.
    pub(super) fn advice(&self) -> Option<String> {
        let Self::WithoutSums(parts) = self else { return None };
        let sums = part_sums::path_for(&parts.whole);
        let check =
            format!("check that no parts were swapped or are from another export, as {} would tell", sums.display());
        if parts.seem_to_end() {
            return Some(check);
        }
        Some(format!("{check}, and that {} is not missing", part(&parts.whole, parts.sizes.len()).display()))
    }

    /// Names the parts that differ from their checksums in place of `failure`, if that may have come from one of them.
    pub(super) fn explain(&self, failure: Failure, what_failed: &str) -> Failure {
        let Self::WithSums(parts, sums) = self else { return failure };
        let full_size = parts.sizes.iter().copied().max().unwrap_or(0);
        let present = parts.sizes.len();
        let numbers: BTreeSet<usize> = (0..present).chain(sums.numbers()).collect();
        let mut faults = Vec::new();
        for &number in &numbers {
            // A refusal that came early had another cause, and need not wait for all the rest to be read.
            if faults.is_empty() && number < present && number >= parts.opened() {
                return failure;
            }
            if let Err(fault) = sums.check(&parts.whole, number, full_size) {
                faults.push(format!("the part {} {fault}", part(&parts.whole, number).display()));
            }
        }
        match &faults[..] {
            [] => failure,
            [fault] => Failure::failed(format_args!("{what_failed}: {fault}")),
            // Checksums that no part matches are another export's.
            _ if faults.len() == numbers.len() => failure,
            _ => Failure::failed(format_args!("{what_failed}{}", text::listed(&faults))),
        }
    }
}
