//! One zstd frame: the unit of random access.

use std::io;

use bytes::Bytes;
use zstd::bulk::Compressor;

use super::error::FrameFault;
use super::zero_frame::{RAW_BLOCK, ZERO_FRAME, ZEROS, block_header, frame_header};
use super::{CodecError, FRAME_SIZE, MIB};

/// A frame's maximum compressed length: above zstd's worst case for `FRAME_SIZE` bytes.
pub(super) const MAX_FRAME_LENGTH: usize = FRAME_SIZE + FRAME_SIZE / 128;
/// Memory for zstd's tables at `LEVEL`, and for the frame being written.
pub(super) const ENCODER_MEMORY: usize = 4 * MIB + MAX_FRAME_LENGTH;
/// At this level, programs and text come within about 1% of their size under the factory's `xz -0`. Level 3 is 8% over.
const LEVEL: i32 = 6;

pub(super) struct Frame {
    pub bytes: Bytes,
    /// Decompressed size.
    pub size: usize,
}

#[derive(Default)]
pub(super) struct FrameEncoder {
    compressor: Compressor<'static>,
}

impl FrameEncoder {
    /// Compresses `content`. The result does not depend on earlier calls, so any thread gives the same bytes.
    pub(super) fn encode(&mut self, content: &[u8]) -> Result<Frame, CodecError> {
        let bytes = if content == *ZEROS {
            Bytes::from_static(&ZERO_FRAME)
        } else {
            self.compress(content).map_err(CodecError::Write)?
        };
        Ok(Frame { bytes, size: content.len() })
    }

    /// Returns a frame of one uncompressed block, which is therefore longer than `content`.
    pub(super) fn store(&mut self, content: &[u8]) -> Result<Frame, CodecError> {
        // libzstd does not export its hash, but ends every frame of this content with the same checksum.
        let compressed = self.compress(content).map_err(CodecError::Write)?;
        let checksum = &compressed[compressed.len() - 4..];
        let bytes =
            [&frame_header(content.len())[..], &block_header(RAW_BLOCK, content.len(), true), content, checksum];
        Ok(Frame { bytes: bytes.concat().into(), size: content.len() })
    }

    fn compress(&mut self, content: &[u8]) -> io::Result<Bytes> {
        self.compressor.set_compression_level(LEVEL)?;
        self.compressor.include_checksum(true)?;
        Ok(self.compressor.compress(content)?.into_boxed_slice().into())
    }
}

/// Decompresses `frame` into `content`. Fails unless the result is `size` bytes and passes the frame's checksum.
pub(super) fn decode(frame: &[u8], size: usize, content: &mut Vec<u8>) -> Result<(), FrameFault> {
    const CHECKSUM_FLAG: u8 = 1 << 2;
    if frame.get(4).is_none_or(|descriptor| descriptor & CHECKSUM_FLAG == 0) {
        return Err(FrameFault::NoChecksum);
    }
    content.clear();
    content.reserve_exact(size);
    if zstd::bulk::Decompressor::new()?.decompress_to_buffer(frame, content)? != size {
        return Err(FrameFault::WrongSize);
    }
    Ok(())
}
