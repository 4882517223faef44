//! Lists the block groups of an xz file, finds the duplicates, and works out how many decoders fit in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;

use super::error::Limit;
use super::seek_table::{self, MAX_FRAMES};
use super::xz_decode::{DECODER_MEMORY, MAX_DICTIONARY};
use super::xz_index::{self, BlockGroup, Section};
use super::{CodecError, FRAME_SIZE, Job, MIB};
use crate::memory::{self, Lease};

/// Memory for one whole decode. It leaves the server room in a 128 MiB container.
const MEMORY_LIMIT: usize = 80 * MIB;
/// Bytes of bookkeeping for each group, here and in `transcode`.
const GROUP_MEMORY: usize = 128;
/// Four times the number of groups in a 64 GiB disk from the factory.
const MAX_GROUPS: usize = 1 << 18;
const COMPARE_BUFFER: usize = 64 * 1024;

pub(super) struct BlockMap {
    /// The groups in disk order.
    pub groups: Vec<BlockGroup>,
    /// For each group, the index of the first group with identical bytes, which may be itself.
    pub originals: Vec<usize>,
    /// Upper bound on the number of zstd frames that the disk becomes.
    pub frames: usize,
}

impl BlockMap {
    pub(super) fn new(xz: &File, size: u64, job: &Job) -> Result<Self, CodecError> {
        let mut groups = Vec::new();
        let disk_size = xz_index::walk(xz, size, |group| {
            if groups.len() == MAX_GROUPS {
                return Err(Limit::Blocks { most: MAX_GROUPS }.into());
            }
            groups.push(group);
            job.check_cancelled()
        })?;
        if disk_size > job.max_disk_size {
            return Err(Limit::DiskSize { size: disk_size, most: job.max_disk_size }.into());
        }
        // The first sector takes a frame of its own.
        let frames = 1 + groups.iter().map(|group| group.size.div_ceil(FRAME_SIZE as u64)).sum::<u64>();
        let frames = usize::try_from(frames).unwrap_or(usize::MAX);
        if frames > MAX_FRAMES {
            return Err(Limit::Frames { most: MAX_FRAMES }.into());
        }
        groups.sort_unstable_by_key(|group| group.blocks.start);
        let originals = find_originals(xz, &groups, job)?;
        Ok(Self { groups, originals, frames })
    }

    /// Returns how many threads fit in memory, and the lease that pays for them.
    /// A thread needs `each` bytes besides its decoder, and all threads together need `shared` more.
    pub(super) fn fit_threads(&self, job: &Job, each: usize, shared: usize) -> Result<(usize, Lease), CodecError> {
        // A dictionary's pages become resident only as they are written, so a block's size bounds them too.
        let largest = self.groups.iter().map(|group| group.size).max().unwrap_or(0);
        let dictionary = usize::try_from(largest).unwrap_or(usize::MAX).min(MAX_DICTIONARY);
        let each = each + dictionary + DECODER_MEMORY;
        let tables = self.groups.len() * GROUP_MEMORY + self.frames * seek_table::ENTRY;
        let available = MEMORY_LIMIT.saturating_sub(tables + shared);
        let most = (available / each).min(job.threads.max(1));
        if most == 0 {
            return Err(Limit::Memory { mib: MEMORY_LIMIT / MIB }.into());
        }
        let mut lease = memory::take_blocking(tables + shared + each)?;
        let mut threads = 1;
        while threads < most && lease.try_grow(each) {
            threads += 1;
        }
        Ok((threads, lease))
    }
}

fn find_originals(xz: &File, groups: &[BlockGroup], job: &Job) -> Result<Vec<usize>, CodecError> {
    let mut first_seen = HashMap::new();
    let mut originals = Vec::with_capacity(groups.len());
    for (position, group) in groups.iter().enumerate() {
        job.check_cancelled()?;
        let candidate = *first_seen.entry(fingerprint(xz, group)?).or_insert(position);
        let first = &groups[candidate];
        // A duplicate must give the decoder exactly the same input, index records included.
        let is_copy = candidate != position
            && first.check == group.check
            && same_bytes(xz, &first.records, &group.records, job)?
            && same_bytes(xz, &first.blocks, &group.blocks, job)?;
        originals.push(if is_copy { candidate } else { position });
    }
    Ok(originals)
}

/// A cheap hash for finding likely duplicates. It covers only a group's end, which holds the last block's check.
fn fingerprint(xz: &File, group: &BlockGroup) -> Result<(u64, u32), CodecError> {
    let Range { start, end } = group.blocks;
    let mut ending = Vec::with_capacity(512);
    Section(xz, end.saturating_sub(256).max(start)..end).read_to_end(&mut ending).map_err(CodecError::reading)?;
    Ok((end - start, crc32fast::hash(&ending)))
}

fn same_bytes(xz: &File, a: &Range<u64>, b: &Range<u64>, job: &Job) -> Result<bool, CodecError> {
    if a.end - a.start != b.end - b.start {
        return Ok(false);
    }
    let length = usize::try_from(a.end - a.start).unwrap_or(usize::MAX).min(COMPARE_BUFFER);
    let mut ours = vec![0; length];
    let mut theirs = vec![0; length];
    let mut a = Section(xz, a.clone());
    let mut b = Section(xz, b.clone());
    // `Section` never reads short, so the two buffers always cover the same stretch.
    while a.read(&mut ours).map_err(CodecError::reading)? > 0 {
        let length = b.read(&mut theirs).map_err(CodecError::reading)?;
        job.check_cancelled()?;
        if ours[..length] != theirs[..length] {
            return Ok(false);
        }
    }
    Ok(true)
}
