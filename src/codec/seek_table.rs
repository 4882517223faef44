//! The table that ends a file in zstd's seekable format, and says where each frame is.
//!
//! The format gives the table no checksum, and one wrong size would shift every later byte of the disk. So the last
//! frame that it lists is a skippable one, the CRC frame, which holds the CRC-32 of the entries before its own.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};

use super::error::{Damage, Limit};
use super::frame::{Frame, MAX_FRAME_LENGTH};
use super::xz_index::Section;
use super::{CodecError, FRAME_SIZE};

/// Bounds a table's size in memory. This many full frames hold 512 GiB.
pub(super) const MAX_FRAMES: usize = 1 << 19;
/// The length of an entry: a frame's length in the file, and its size decompressed.
pub(super) const ENTRY: usize = 8;

const CRC_FRAME_MAGIC: u32 = 0x184d_2a5c;
const CRC_FRAME_LENGTH: u32 = 12;
const TABLE_MAGIC: u32 = 0x184d_2a5e;
const FOOTER_MAGIC: u32 = 0x8f92_eab1;
const FOOTER: usize = 9;

pub(super) struct SeekableWriter<'a> {
    out: io::BufWriter<&'a mut (dyn Write + Send)>,
    entries: Vec<u8>,
}

impl<'a> SeekableWriter<'a> {
    pub(super) fn new(out: &'a mut (dyn Write + Send), frames: usize) -> Self {
        // Most frames are zeros, and too short for a write of their own.
        Self { out: io::BufWriter::with_capacity(64 * 1024, out), entries: Vec::with_capacity(frames * ENTRY) }
    }

    pub(super) fn push(&mut self, frame: &Frame) -> Result<(), CodecError> {
        self.entries.extend([to_u32(frame.bytes.len())?, to_u32(frame.size)?].map(u32::to_le_bytes).as_flattened());
        self.out.write_all(&frame.bytes).map_err(CodecError::Write)
    }

    pub(super) fn finish(mut self) -> Result<(), CodecError> {
        let (before, after) = envelope(self.entries.len() / ENTRY, crc32fast::hash(&self.entries))?;
        for part in [before, self.entries, after] {
            self.out.write_all(&part).map_err(CodecError::Write)?;
        }
        self.out.flush().map_err(CodecError::Write)
    }
}

/// Returns the bytes that precede the entries of `frames` frames (the CRC frame and the table's header), and the bytes
/// that follow them (the CRC frame's entry and the footer).
fn envelope(frames: usize, crc: u32) -> Result<(Vec<u8>, Vec<u8>), CodecError> {
    let listed = frames + 1;
    let before =
        [CRC_FRAME_MAGIC, 4, crc, TABLE_MAGIC, to_u32(listed * ENTRY + FOOTER)?].map(u32::to_le_bytes).concat();
    let mut after = [CRC_FRAME_LENGTH, 0, to_u32(listed)?].map(u32::to_le_bytes).concat();
    after.push(0);
    after.extend(FOOTER_MAGIC.to_le_bytes());
    Ok((before, after))
}

fn to_u32(value: usize) -> Result<u32, CodecError> {
    u32::try_from(value).map_err(|_| Limit::SeekTable.into())
}

#[derive(Clone, Copy)]
pub(super) struct FrameLocation {
    pub file_offset: u64,
    pub disk_offset: u64,
    /// Compressed length, in the file.
    pub length: usize,
    /// Decompressed size, in the disk.
    pub size: usize,
}

/// One place, as an offset in the file and in the disk.
#[derive(Clone, Copy, Default)]
struct Position {
    file: u64,
    disk: u64,
}

pub(super) struct SeekTable {
    /// Where each frame starts, and then where the last one ends.
    starts: Vec<Position>,
}

impl SeekTable {
    pub(super) fn read(zstd: &File, file_size: u64) -> Result<Self, CodecError> {
        let damaged = || CodecError::Damaged(Damage::SeekTable);
        let footer_start = file_size.checked_sub(FOOTER as u64).ok_or_else(damaged)?;
        let listed = read_u32(&mut Section(zstd, footer_start..file_size))? as usize;
        let frames = listed.checked_sub(1).filter(|&frames| frames <= MAX_FRAMES).ok_or_else(damaged)?;
        let (mut before, mut after) = envelope(frames, 0)?;
        let start = file_size.checked_sub((before.len() + frames * ENTRY + after.len()) as u64).ok_or_else(damaged)?;

        let mut input = BufReader::new(Section(zstd, start..file_size));
        input.read_exact(&mut before).map_err(CodecError::reading)?;
        let mut crc = crc32fast::Hasher::new();
        let mut starts = Vec::with_capacity(frames + 1);
        let mut next = Position::default();
        for _ in 0..frames {
            let length = read_u32(&mut input)?;
            let size = read_u32(&mut input)?;
            if length as usize > MAX_FRAME_LENGTH || size as usize > FRAME_SIZE {
                return Err(damaged());
            }
            crc.update([length, size].map(u32::to_le_bytes).as_flattened());
            starts.push(next);
            next.file += u64::from(length);
            next.disk += u64::from(size);
        }
        starts.push(next);
        input.read_exact(&mut after).map_err(CodecError::reading)?;
        if next.file != start || (before, after) != envelope(frames, crc.finalize())? {
            return Err(damaged());
        }
        Ok(Self { starts })
    }

    pub(super) fn frames(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn disk_size(&self) -> u64 {
        self.starts[self.frames()].disk
    }

    /// Returns the index of the frame that holds the disk's byte at `offset`.
    pub(super) fn find(&self, offset: u64) -> Option<usize> {
        if offset >= self.disk_size() {
            return None;
        }
        Some(self.starts.partition_point(|start| start.disk <= offset) - 1)
    }

    #[expect(clippy::cast_possible_truncation, reason = "each difference was read as 32 bits")]
    pub(super) fn location(&self, frame: usize) -> FrameLocation {
        let start = self.starts[frame];
        let end = self.starts[frame + 1];
        FrameLocation {
            file_offset: start.file,
            disk_offset: start.disk,
            length: (end.file - start.file) as usize,
            size: (end.disk - start.disk) as usize,
        }
    }
}

fn read_u32(input: &mut impl Read) -> Result<u32, CodecError> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map_err(CodecError::reading)?;
    Ok(u32::from_le_bytes(bytes))
}
