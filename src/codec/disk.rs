//! The decompressed disk, read at any offset from its seekable zstd file.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use super::CodecError;
use super::frame::{self, FRAME_SIZE};
use super::frame_cache::{self, FrameId};
use super::seek_table::{FrameLocation, SeekTable};
use super::xz_index::Section;
use super::zero_frame::{ZERO_FRAME, ZEROS};

pub(crate) struct Disk {
    /// Names this disk in the frame cache. Unlike a descriptor or an address, it is never reused.
    id: u64,
    zstd: Arc<File>,
    table: SeekTable,
    is_zeros: Vec<bool>,
}

impl Disk {
    /// Opens a file that `derive` wrote. Blocks.
    pub(crate) fn open(zstd: Arc<File>, size: u64) -> Result<Self, CodecError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let table = SeekTable::read(&zstd, size)?;
        let is_zeros = find_zero_frames(&zstd, size, &table).map_err(CodecError::reading)?;
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), zstd, table, is_zeros })
    }

    /// The disk's decompressed size.
    pub(crate) fn size(&self) -> u64 {
        self.table.disk_size()
    }

    /// Reads between one and `most` bytes, stopping at the end of the frame. Blocks.
    ///
    /// The bytes are a copy, so a slow client holds only what it asked for and not a whole frame.
    pub(crate) fn read(&self, offset: u64, most: usize) -> Result<Bytes, CodecError> {
        let (frame, location, skip) = self.locate(offset).ok_or_else(|| {
            let cause = format!("byte {offset} is past the end of a disk of {} bytes", self.size());
            CodecError::Read(io::Error::new(io::ErrorKind::InvalidInput, cause))
        })?;
        let wanted = skip..skip + most.clamp(1, location.size - skip);
        if self.is_zeros[frame] {
            return Ok(Bytes::from_static(&ZEROS[wanted]));
        }
        frame_cache::with_frame(
            FrameId { disk: self.id, frame },
            |content| self.decode(location, content),
            |content| Bytes::copy_from_slice(&content[wanted]),
        )
    }

    /// Returns the rest of the frame at `offset`, if it is known to be all zeros. Never blocks.
    pub(crate) fn zeros(&self, offset: u64) -> Option<Bytes> {
        let (frame, location, skip) = self.locate(offset)?;
        self.is_zeros[frame].then(|| Bytes::from_static(&ZEROS[skip..location.size]))
    }

    /// Returns the byte range of each frame that is not all zeros. Blocks.
    pub(super) fn data_extents(&self) -> Result<Vec<Range<u64>>, CodecError> {
        let (mut extents, mut content) = (Vec::new(), Vec::new());
        for frame in (0..self.table.frames()).filter(|frame| !self.is_zeros[*frame]) {
            let location = self.table.location(frame);
            // Only full frames of zeros are known by their bytes. A short one is a few bytes too, and quick to decode.
            if location.size < FRAME_SIZE && location.length <= ZERO_FRAME.len() {
                self.decode(location, &mut content)?;
                if ZEROS.starts_with(&content) {
                    continue;
                }
            }
            extents.push(location.disk_offset..location.disk_offset + location.size as u64);
        }
        Ok(extents)
    }

    /// Returns the index and location of the frame that holds `offset`, and the offset within that frame.
    fn locate(&self, offset: u64) -> Option<(usize, FrameLocation, usize)> {
        let frame = self.table.find(offset)?;
        let location = self.table.location(frame);
        Some((frame, location, usize::try_from(offset - location.disk_offset).ok()?))
    }

    fn decode(&self, location: FrameLocation, content: &mut Vec<u8>) -> Result<(), CodecError> {
        let mut bytes = vec![0; location.length];
        self.zstd.read_exact_at(&mut bytes, location.file_offset).map_err(CodecError::reading)?;
        frame::decode(&bytes, location.size, content).map_err(|cause| {
            CodecError::Damaged(format!("the zstd frame at byte {} is corrupt: {cause}", location.file_offset))
        })
    }
}

/// Marks each frame that equals `ZERO_FRAME`. Such frames are short and come in runs, so few reads are needed.
fn find_zero_frames(zstd: &File, file_size: u64, table: &SeekTable) -> io::Result<Vec<bool>> {
    let mut bytes = vec![0; ZERO_FRAME.len()];
    let mut run = None;
    let is_zeros = |frame| {
        let FrameLocation { file_offset, length, size, .. } = table.location(frame);
        if (length, size) != (bytes.len(), FRAME_SIZE) {
            run = None;
            return Ok(false);
        }
        run.get_or_insert_with(|| BufReader::new(Section(zstd, file_offset..file_size))).read_exact(&mut bytes)?;
        Ok(bytes == *ZERO_FRAME)
    };
    (0..table.frames()).map(is_zeros).collect()
}
