//! The decompressed disk, read at any offset from its seekable zstd file.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use super::error::Damage;
use super::frame_cache::{self, FrameId};
use super::seek_table::{FrameLocation, SeekTable};
use super::xz_index::Section;
use super::zero_frame::{ZERO_FRAME, ZEROS};
use super::{CodecError, FRAME_SIZE, frame};

pub(crate) struct Disk {
    /// Names this disk in the frame cache. Unlike a descriptor or an address, it is never reused.
    id: u64,
    zstd: Arc<File>,
    table: SeekTable,
    is_zeros: Vec<bool>,
}

/// Where one byte of the disk is.
struct Place {
    frame: usize,
    location: FrameLocation,
    /// The byte's offset within the frame.
    skip: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("byte {offset} is past the end of a disk of {size} bytes")]
struct PastTheEnd {
    offset: u64,
    size: u64,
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
        let Some(Place { frame, location, skip }) = self.locate(offset) else {
            let cause = PastTheEnd { offset, size: self.size() };
            return Err(CodecError::Read(io::Error::new(io::ErrorKind::InvalidInput, cause)));
        };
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
        let Place { frame, location, skip } = self.locate(offset)?;
        self.is_zeros[frame].then(|| Bytes::from_static(&ZEROS[skip..location.size]))
    }

    /// Returns the byte range of each frame that is not all zeros. Blocks.
    pub(super) fn data_extents(&self) -> Result<Vec<Range<u64>>, CodecError> {
        let mut extents = Vec::new();
        let mut content = Vec::new();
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

    fn locate(&self, offset: u64) -> Option<Place> {
        let frame = self.table.find(offset)?;
        let location = self.table.location(frame);
        let skip = usize::try_from(offset - location.disk_offset).ok()?;
        Some(Place { frame, location, skip })
    }

    fn decode(&self, location: FrameLocation, content: &mut Vec<u8>) -> Result<(), CodecError> {
        let mut bytes = vec![0; location.length];
        self.zstd.read_exact_at(&mut bytes, location.file_offset).map_err(CodecError::reading)?;
        frame::decode(&bytes, location.size, content)
            .map_err(|fault| Damage::Frame { offset: location.file_offset, fault }.into())
    }
}

/// Marks each frame that equals `ZERO_FRAME`. Such frames are short and come in runs, so few reads are needed.
fn find_zero_frames(zstd: &File, file_size: u64, table: &SeekTable) -> io::Result<Vec<bool>> {
    let mut bytes = vec![0; ZERO_FRAME.len()];
    let mut run = None;
    let mut is_zeros = vec![false; table.frames()];
    for (frame, is_zeros) in is_zeros.iter_mut().enumerate() {
        let FrameLocation { file_offset, length, size, .. } = table.location(frame);
        if length != bytes.len() || size != FRAME_SIZE {
            run = None;
            continue;
        }
        let reader = run.get_or_insert_with(|| BufReader::new(Section(zstd, file_offset..file_size)));
        reader.read_exact(&mut bytes)?;
        *is_zeros = bytes == *ZERO_FRAME;
    }
    Ok(is_zeros)
}
