//! The decompressed disk, read at any offset from its seekable zstd file.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;

use super::{
    CodecError,
    frame::{self, FRAME_SIZE},
    frame_cache::{self, FrameId},
    seek_table::{Extent, SeekTable},
    xz_index::Section,
    zero_frame::{ZERO_FRAME, ZEROS},
};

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

    /// Decompressed.
    pub(crate) fn size(&self) -> u64 {
        self.table.disk_size()
    }

    /// Reads at least one byte, and at most `most` or to the end of the frame. Blocks.
    ///
    /// The bytes are a copy, so a slow client holds only what it asked for and not a whole frame.
    pub(crate) fn read(&self, offset: u64, most: usize) -> Result<Bytes, CodecError> {
        let (frame, extent, skip) = self.locate(offset).ok_or_else(|| {
            let cause = format!("byte {offset} is past the end of a disk of {} bytes", self.size());
            CodecError::Read(io::Error::new(io::ErrorKind::InvalidInput, cause))
        })?;
        let wanted = skip..skip + most.clamp(1, extent.size - skip);
        if self.is_zeros[frame] {
            return Ok(Bytes::from_static(&ZEROS[wanted]));
        }
        frame_cache::with_frame(
            FrameId { disk: self.id, frame },
            |content| self.decode(extent, content),
            |content| Bytes::copy_from_slice(&content[wanted]),
        )
    }

    /// The rest of the frame at `offset`, if it is known to be all zeros. Never blocks.
    pub(crate) fn zeros(&self, offset: u64) -> Option<Bytes> {
        let (frame, extent, skip) = self.locate(offset)?;
        self.is_zeros[frame].then(|| Bytes::from_static(&ZEROS[skip..extent.size]))
    }

    /// The frame that holds `offset`, and how far into it that is.
    fn locate(&self, offset: u64) -> Option<(usize, Extent, usize)> {
        let frame = self.table.find(offset)?;
        let extent = self.table.extent(frame);
        Some((frame, extent, usize::try_from(offset - extent.disk_offset).ok()?))
    }

    fn decode(&self, extent: Extent, content: &mut Vec<u8>) -> Result<(), CodecError> {
        let mut bytes = vec![0; extent.length];
        self.zstd.read_exact_at(&mut bytes, extent.file_offset).map_err(CodecError::reading)?;
        frame::decode(&bytes, extent.size, content).map_err(|cause| {
            CodecError::Damaged(format!("the zstd frame at byte {} is corrupt: {cause}", extent.file_offset))
        })
    }
}

/// Marks each frame that is, byte for byte, the frame of zeros. Those are short and lie together, so this reads little.
fn find_zero_frames(zstd: &File, file_size: u64, table: &SeekTable) -> io::Result<Vec<bool>> {
    let mut bytes = vec![0; ZERO_FRAME.len()];
    let mut run = None;
    let is_zeros = |frame| {
        let Extent { file_offset, length, size, .. } = table.extent(frame);
        if (length, size) != (bytes.len(), FRAME_SIZE) {
            run = None;
            return Ok(false);
        }
        run.get_or_insert_with(|| BufReader::new(Section(zstd, file_offset..file_size))).read_exact(&mut bytes)?;
        Ok(bytes == *ZERO_FRAME)
    };
    (0..table.frames()).map(is_zeros).collect()
}
