//! Which parts of a file have been written, each with a checksum.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Damage costs no more than the extent that it is in.
const LONGEST: u64 = 1 << 20;

/// By start. None overlaps another.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Extents(BTreeMap<u64, Extent>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) end: u64,
    crc: u32,
    /// For the start of a range that was fetched ahead: the CRC-32 of what its source sent as the bytes before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) overlap: Option<u32>,
    /// Whether this process has written these bytes, or found that they match `crc`.
    #[serde(skip)]
    pub(super) is_checked: bool,
}

impl Extent {
    pub(super) fn matches(&self, bytes: &[u8]) -> bool {
        crc32fast::hash(bytes) == self.crc
    }
}

impl Extents {
    /// Returns the extent that holds the byte at `offset`, and its start.
    pub(super) fn at(&self, offset: u64) -> Option<(u64, Extent)> {
        self.0
            .range(..=offset)
            .next_back()
            .map(|(start, extent)| (*start, *extent))
            .filter(|(_, extent)| extent.end > offset)
    }

    /// The first stretch at or after `offset` that is not written.
    pub(super) fn gap(&self, mut offset: u64) -> Range<u64> {
        while let Some((_, extent)) = self.at(offset) {
            offset = extent.end;
        }
        offset..self.0.range(offset..).next().map_or(u64::MAX, |(start, _)| *start)
    }

    pub(super) fn add(&mut self, offset: u64, bytes: &[u8], overlap: Option<u32>) {
        let open = offset
            .checked_sub(1)
            .and_then(|last| self.at(last))
            .filter(|(start, extent)| extent.is_checked && overlap.is_none() && offset - start < LONGEST);
        let (start, extent) = open.unwrap_or((offset, Extent { end: offset, crc: 0, overlap, is_checked: true }));
        let mut crc = crc32fast::Hasher::new_with_initial(extent.crc);
        crc.update(bytes);
        self.0.insert(start, Extent { end: offset + bytes.len() as u64, crc: crc.finalize(), ..extent });
    }

    pub(super) fn forget_from(&mut self, offset: u64) {
        self.0.retain(|_, extent| extent.end <= offset);
    }

    /// Forgets the extents that a file of this length cannot hold, or that no download would have made.
    pub(super) fn forget_impossible(&mut self, file_length: u64) {
        self.0.retain(|start, extent| {
            let length = extent.end.saturating_sub(*start);
            extent.end <= file_length && (1..=16 * LONGEST).contains(&length)
        });
    }

    /// Forgets the unchecked extents that hold any of `range`.
    pub(super) fn forget_unchecked(&mut self, range: Range<u64>) {
        let touching = self.0.range(..range.end).rev().take_while(|(_, extent)| extent.end > range.start);
        let unchecked: Vec<u64> = touching.filter(|(_, extent)| !extent.is_checked).map(|(start, _)| *start).collect();
        for start in unchecked {
            self.0.remove(&start);
        }
    }

    pub(super) fn mark_checked(&mut self, start: u64) {
        if let Some(extent) = self.0.get_mut(&start) {
            extent.is_checked = true;
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.iter().map(|(start, extent)| extent.end.saturating_sub(*start)).sum()
    }
}
