//! Lists the pieces of an xz file, finds those that are copies, and fits the work into the memory limit.

use std::{collections::HashMap, fs::File, io::Read, ops::Range, os::unix::fs::FileExt};

use super::{
    CodecError, Job, MIB,
    frame::FRAME_SIZE,
    seek_table::{self, MAX_FRAMES},
    xz_decode::{DECODER_MEMORY, MAX_DICTIONARY},
    xz_index::{self, Piece, Section},
};

/// Leaves the server room in a 128 MiB container.
const MEMORY_LIMIT: usize = 80 * MIB;
/// A piece's entries in the lists here and in those made from them.
const PIECE_MEMORY: usize = 128;
/// Four times what a 64 GiB disk of the factory's has.
const MAX_PIECES: usize = 1 << 18;
const COMPARE_BUFFER: usize = 64 * 1024;

pub(super) struct Plan {
    /// In the disk's order.
    pub pieces: Vec<Piece>,
    /// For each piece, the position of the first with the same bytes, which may be its own.
    pub originals: Vec<usize>,
    frames: usize,
}

impl Plan {
    pub(super) fn new(xz: &File, size: u64, job: &Job) -> Result<Self, CodecError> {
        let mut pieces = Vec::new();
        let disk_size = xz_index::walk(xz, size, |piece| {
            if pieces.len() == MAX_PIECES {
                return Err(CodecError::TooLarge(format!(
                    "the xz file has more than the limit of {MAX_PIECES} blocks"
                )));
            }
            pieces.push(piece);
            job.check_cancelled()
        })?;
        if disk_size > job.max_disk_size {
            return Err(CodecError::TooLarge(format!(
                "the disk is {disk_size} bytes decompressed, over the --max-disk-size limit of {} bytes",
                job.max_disk_size
            )));
        }
        // One more for the first sector.
        let frames = 1 + pieces.iter().map(|piece| piece.size.div_ceil(FRAME_SIZE as u64)).sum::<u64>();
        let frames = usize::try_from(frames).ok().filter(|&frames| frames <= MAX_FRAMES).ok_or_else(|| {
            CodecError::TooLarge(format!("the disk needs more than the limit of {MAX_FRAMES} frames of 1 MiB"))
        })?;
        pieces.sort_unstable_by_key(|piece| piece.blocks.start);
        let originals = find_originals(xz, &pieces, job)?;
        Ok(Self { pieces, originals, frames })
    }

    pub(super) fn frames(&self) -> usize {
        self.frames
    }

    /// How many threads may decode, if each needs `each` bytes besides its decoder and all share `shared` more.
    /// Also returns the bytes that this leaves each of them.
    pub(super) fn fit_threads(&self, job: &Job, each: usize, shared: usize) -> Result<(usize, usize), CodecError> {
        // A dictionary's pages become resident only as they are written, so a block's size bounds them too.
        let largest = self.pieces.iter().map(|piece| piece.size).max().unwrap_or(0);
        let dictionary = usize::try_from(largest).unwrap_or(usize::MAX).min(MAX_DICTIONARY);
        let each = each + dictionary + DECODER_MEMORY;
        let tables = self.pieces.len() * PIECE_MEMORY + self.frames * seek_table::ENTRY;
        let available = MEMORY_LIMIT.saturating_sub(tables + shared);
        match (available / each).min(job.threads.max(1)) {
            0 => Err(CodecError::TooLarge(format!(
                "the xz file has too many blocks of too great a size for the memory limit of {} MiB",
                MEMORY_LIMIT / MIB
            ))),
            threads => Ok((threads, available / threads - each)),
        }
    }
}

fn find_originals(xz: &File, pieces: &[Piece], job: &Job) -> Result<Vec<usize>, CodecError> {
    let mut first_seen = HashMap::new();
    let mut comparer = Comparer { xz, job, buffers: [vec![0; COMPARE_BUFFER], vec![0; COMPARE_BUFFER]] };
    let mut originals = Vec::with_capacity(pieces.len());
    for (position, piece) in pieces.iter().enumerate() {
        job.check_cancelled()?;
        let candidate = *first_seen.entry(fingerprint(xz, piece)?).or_insert(position);
        let is_copy = candidate != position && comparer.same_piece(&pieces[candidate], piece)?;
        originals.push(if is_copy { candidate } else { position });
    }
    Ok(originals)
}

/// Only a hint. A piece ends with its last block's check, so its end tells it from others without reading it all.
fn fingerprint(xz: &File, piece: &Piece) -> Result<(u64, u32), CodecError> {
    let Range { start, end } = piece.blocks;
    let mut ending = Vec::with_capacity(512);
    Section(xz, end.saturating_sub(256).max(start)..end).read_to_end(&mut ending).map_err(CodecError::reading)?;
    Ok((end - start, crc32fast::hash(&ending)))
}

struct Comparer<'a> {
    xz: &'a File,
    job: &'a Job<'a>,
    buffers: [Vec<u8>; 2],
}

impl Comparer<'_> {
    /// Whether the decoder would be given exactly the same input for both.
    fn same_piece(&mut self, a: &Piece, b: &Piece) -> Result<bool, CodecError> {
        Ok(a.check == b.check && self.same_bytes(&a.records, &b.records)? && self.same_bytes(&a.blocks, &b.blocks)?)
    }

    fn same_bytes(&mut self, a: &Range<u64>, b: &Range<u64>) -> Result<bool, CodecError> {
        let length = a.end - a.start;
        if length != b.end - b.start {
            return Ok(false);
        }
        for done in (0..length).step_by(COMPARE_BUFFER) {
            self.job.check_cancelled()?;
            let step = usize::try_from(length - done).unwrap_or(usize::MAX).min(COMPARE_BUFFER);
            let [ours, theirs] = self.buffers.each_mut().map(|buffer| &mut buffer[..step]);
            self.xz.read_exact_at(ours, a.start + done).map_err(CodecError::reading)?;
            self.xz.read_exact_at(theirs, b.start + done).map_err(CodecError::reading)?;
            if ours != theirs {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
