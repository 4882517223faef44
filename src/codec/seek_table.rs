//! The table that ends a file in zstd's seekable format, and says where each frame is.
//!
//! The format gives the table no checksum, and one wrong size would shift every later byte of the disk. So the last
//! frame that it lists is a skippable one, the seal, which holds the CRC-32 of the entries before its own.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
};

use super::{
    CodecError,
    frame::{FRAME_SIZE, Frame, MAX_FRAME_LENGTH},
    xz_index::Section,
};

/// Bounds a table in memory. In full frames it is 512 GiB.
pub(super) const MAX_FRAMES: usize = 1 << 19;
/// The length of an entry: a frame's length in the file, and its size decompressed.
pub(super) const ENTRY: usize = 8;

const SEAL_MAGIC: u32 = 0x184d_2a5c;
const SEAL_LENGTH: u32 = 12;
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
        self.entries.extend([word(frame.bytes.len())?, word(frame.size)?].map(u32::to_le_bytes).as_flattened());
        self.out.write_all(&frame.bytes).map_err(CodecError::Write)
    }

    pub(super) fn finish(mut self) -> Result<(), CodecError> {
        let (before, after) = surround(self.entries.len() / ENTRY, crc32fast::hash(&self.entries))?;
        [before, self.entries, after]
            .iter()
            .try_for_each(|part| self.out.write_all(part))
            .and_then(|()| self.out.flush())
            .map_err(CodecError::Write)
    }
}

/// What comes before the entries of `frames` frames (the seal and the table's header), and what comes after them
/// (the seal's entry and the footer).
fn surround(frames: usize, crc: u32) -> Result<(Vec<u8>, Vec<u8>), CodecError> {
    let listed = frames + 1;
    let before = [SEAL_MAGIC, 4, crc, TABLE_MAGIC, word(listed * ENTRY + FOOTER)?].map(u32::to_le_bytes).concat();
    let mut after = [SEAL_LENGTH, 0, word(listed)?].map(u32::to_le_bytes).concat();
    after.push(0);
    after.extend(FOOTER_MAGIC.to_le_bytes());
    Ok((before, after))
}

fn word(value: usize) -> Result<u32, CodecError> {
    u32::try_from(value).map_err(|_| CodecError::TooLarge("a size is over the seek table's limit of 4 GiB".into()))
}

/// Where one frame is.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub file_offset: u64,
    pub disk_offset: u64,
    /// In the file.
    pub length: usize,
    /// Decompressed.
    pub size: usize,
}

pub(super) struct SeekTable {
    /// Each frame's offsets in the file and in the disk, and then those of the end.
    starts: Vec<(u64, u64)>,
}

impl SeekTable {
    pub(super) fn read(zstd: &File, file_size: u64) -> Result<Self, CodecError> {
        let damaged = || CodecError::Damaged("the zstd file's seek table is missing or corrupt".into());
        let footer_start = file_size.checked_sub(FOOTER as u64).ok_or_else(damaged)?;
        let listed = read_word(&mut Section(zstd, footer_start..file_size))? as usize;
        let frames = listed.checked_sub(1).filter(|&frames| frames <= MAX_FRAMES).ok_or_else(damaged)?;
        let (mut before, mut after) = surround(frames, 0)?;
        let start = file_size.checked_sub((before.len() + frames * ENTRY + after.len()) as u64).ok_or_else(damaged)?;

        let mut input = BufReader::new(Section(zstd, start..file_size));
        input.read_exact(&mut before).map_err(CodecError::reading)?;
        let mut crc = crc32fast::Hasher::new();
        let mut starts = Vec::with_capacity(frames + 1);
        let mut next = (0, 0);
        for _ in 0..frames {
            let (length, size) = (read_word(&mut input)?, read_word(&mut input)?);
            if length as usize > MAX_FRAME_LENGTH || size as usize > FRAME_SIZE {
                return Err(damaged());
            }
            crc.update([length, size].map(u32::to_le_bytes).as_flattened());
            starts.push(next);
            next = (next.0 + u64::from(length), next.1 + u64::from(size));
        }
        starts.push(next);
        input.read_exact(&mut after).map_err(CodecError::reading)?;
        if next.0 != start || (before, after) != surround(frames, crc.finalize())? {
            return Err(damaged());
        }
        Ok(Self { starts })
    }

    pub(super) fn frames(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn disk_size(&self) -> u64 {
        self.starts[self.frames()].1
    }

    /// The number of the frame that holds the disk's byte at `offset`.
    pub(super) fn find(&self, offset: u64) -> Option<usize> {
        (offset < self.disk_size()).then(|| self.starts.partition_point(|start| start.1 <= offset) - 1)
    }

    #[expect(clippy::cast_possible_truncation, reason = "each difference was read as 32 bits")]
    pub(super) fn extent(&self, frame: usize) -> Extent {
        let ((file_offset, disk_offset), end) = (self.starts[frame], self.starts[frame + 1]);
        Extent {
            file_offset,
            disk_offset,
            length: (end.0 - file_offset) as usize,
            size: (end.1 - disk_offset) as usize,
        }
    }
}

fn read_word(input: &mut impl Read) -> Result<u32, CodecError> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map_err(CodecError::reading)?;
    Ok(u32::from_le_bytes(bytes))
}
