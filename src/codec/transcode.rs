//! Decodes a whole xz file, to verify it or to write it again as seekable zstd.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;

use super::block_map::BlockMap;
use super::first_sector::FirstSectorWriter;
use super::frame::{ENCODER_MEMORY, Frame, FrameEncoder, MAX_FRAME_LENGTH};
use super::seek_table::SeekableWriter;
use super::workers::{Emit, Outputs, WorkerPool};
use super::xz_decode::GroupDecoder;
use super::{CodecError, Job, MIB};
use crate::memory::Lease;

/// Memory for the frames of duplicated groups. A group that does not fit is decoded each time it occurs.
const REPEATS_MEMORY: usize = 4 * MIB;
/// What they get when memory is short. It is plenty for groups of zeros.
const LEAST_REPEATS_MEMORY: usize = MIB / 4;
const BACKLOG_MEMORY: usize = 32 * MIB;
/// Memory that a kept frame takes besides its bytes.
const KEPT_FRAME_OVERHEAD: usize = 256;
/// Queue room for one frame and the end-of-task marker, so that a worker can start on its next group.
const MIN_BACKLOG: usize = 2;
/// Verifying queues no data, so a worker may run this many chunks ahead at no cost in memory.
const VERIFY_BACKLOG: usize = 1024;

/// Decodes every distinct block and checks it against its own check and the index.
pub(crate) fn verify(xz: &File, size: u64, job: &Job) -> Result<(), CodecError> {
    let map = BlockMap::new(xz, size, job)?;
    let distinct: Vec<usize> = (0..map.groups.len()).filter(|&group| map.originals[group] == group).collect();
    let (threads, _lease) = map.fit_threads(job, 0, 0)?;
    let groups = &map.groups;
    let new_worker = || {
        let mut decoder = GroupDecoder::new(xz, job);
        move |&group: &usize, emit: Emit<()>| decoder.decode(&groups[group], |_| emit(()))
    };
    WorkerPool { threads, backlog: VERIFY_BACKLOG }.run(&distinct, new_worker, |outputs| {
        for _ in &distinct {
            while outputs.next_of_task()?.is_some() {}
        }
        Ok(())
    })
}

/// Verifies as `verify` does, and writes the disk as seekable zstd. The bytes do not depend on `job.threads`.
///
/// After an error, what was written must be thrown away.
pub(crate) fn derive(xz: &File, size: u64, job: &Job, out: &mut (dyn Write + Send)) -> Result<(), CodecError> {
    let map = BlockMap::new(xz, size, job)?;
    let (workers, mut lease) = fit_workers(&map, job)?;
    let room = if lease.try_grow(REPEATS_MEMORY) { REPEATS_MEMORY } else { LEAST_REPEATS_MEMORY };
    let groups = &map.groups;
    let new_worker = || {
        let mut decoder = GroupDecoder::new(xz, job);
        let mut encoder = FrameEncoder::default();
        move |&group: &usize, emit: Emit<Frame>| decoder.decode(&groups[group], |chunk| emit(encoder.encode(chunk)?))
    };

    let repeated = most_repeated(&map);
    let kept = workers.run(&repeated, new_worker, |outputs| keep_frames(&repeated, room, outputs))?;

    let rest: Vec<usize> = (0..groups.len()).filter(|&group| !kept.contains_key(&map.originals[group])).collect();
    let mut writer = FirstSectorWriter::new(SeekableWriter::new(out, map.frames));
    workers.run(&rest, new_worker, |outputs| {
        for original in &map.originals {
            job.check_cancelled()?;
            if let Some(frames) = kept.get(original) {
                for frame in frames {
                    writer.push(frame)?;
                }
            } else {
                while let Some(frame) = outputs.next_of_task()? {
                    writer.push(&frame)?;
                }
            }
        }
        Ok(())
    })?;
    writer.finish()
}

fn fit_workers(map: &BlockMap, job: &Job) -> Result<(WorkerPool, Lease), CodecError> {
    let each = ENCODER_MEMORY + MIN_BACKLOG * MAX_FRAME_LENGTH;
    let (threads, mut lease) = map.fit_threads(job, each, LEAST_REPEATS_MEMORY + MAX_FRAME_LENGTH)?;
    // Threads run in parallel only if each can queue a whole group while another's group is being written.
    let useful = if threads == 1 { 0 } else { map.frames / map.groups.len().max(1) };
    let step = threads * MAX_FRAME_LENGTH;
    let most = useful.min(BACKLOG_MEMORY / step);
    let mut more = 0;
    while more < most && lease.try_grow(step) {
        more += 1;
    }
    Ok((WorkerPool { threads, backlog: MIN_BACKLOG + more }, lease))
}

/// Returns the groups that have duplicates, ordered by the decoding saved for each byte of memory, best first.
fn most_repeated(map: &BlockMap) -> Vec<usize> {
    let mut copies = HashMap::<usize, u64>::new();
    for (group, &original) in map.originals.iter().enumerate() {
        if group != original {
            *copies.entry(original).or_default() += 1;
        }
    }
    let mut repeated: Vec<usize> = copies.keys().copied().collect();
    repeated.sort_unstable_by_key(|original| {
        let group = &map.groups[*original];
        (Reverse(copies[original] * group.size / (group.blocks.end - group.blocks.start)), *original)
    });
    repeated
}

/// Collects the frames of each group in turn, until `room` is used up.
fn keep_frames(
    groups: &[usize],
    room: usize,
    outputs: &mut Outputs<Frame>,
) -> Result<HashMap<usize, Vec<Frame>>, CodecError> {
    let mut kept = HashMap::new();
    let mut used = 0;
    for &group in groups {
        let mut frames = Vec::new();
        while let Some(frame) = outputs.next_of_task()? {
            used += frame.bytes.len() + KEPT_FRAME_OVERHEAD;
            if used > room {
                return Ok(kept);
            }
            frames.push(frame);
        }
        kept.insert(group, frames);
    }
    Ok(kept)
}
