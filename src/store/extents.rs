//! Which parts of a file have been written, each with a checksum.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Blob;
use crate::model::to_usize;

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
            .filter(|(start, _)| overlap.is_none() && offset - start < LONGEST);
        let (start, extent) = open.unwrap_or((offset, Extent { end: offset, crc: 0, overlap }));
        let mut crc = crc32fast::Hasher::new_with_initial(extent.crc);
        crc.update(bytes);
        self.0.insert(start, Extent { end: offset + bytes.len() as u64, crc: crc.finalize(), ..extent });
    }

    pub(super) fn forget_from(&mut self, offset: u64) {
        self.0.retain(|_, extent| extent.end <= offset);
    }

    /// Forgets the extents whose bytes in `file` are not what was recorded.
    pub(super) fn check(&mut self, file: &Blob) {
        self.0.retain(|start, extent| {
            let length = extent.end.checked_sub(*start).filter(|length| (1..=16 * LONGEST).contains(length));
            length.is_some_and(|length| {
                file.read(*start, to_usize(length)).is_ok_and(|bytes| crc32fast::hash(&bytes) == extent.crc)
            })
        });
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.iter().map(|(start, extent)| extent.end.saturating_sub(*start)).sum()
    }
}
