//! Stores a disk's first 512 bytes uncompressed, in a frame of their own.
//!
//! CDI reads 512 bytes to detect the format, replays that buffer to its decoder, and then reads decoded bytes into the
//! same buffer. If the first block ended sooner, that would overwrite input which the decoder has yet to read.

use std::io;

use super::CodecError;
use super::frame::{self, Frame, FrameEncoder};
use super::seek_table::SeekableWriter;

const SECTOR: usize = 512;

pub(super) struct FirstSectorWriter<'a> {
    writer: SeekableWriter<'a>,
    /// The disk's first bytes, held back until they fill a sector. `None` once they are written.
    start: Option<Vec<u8>>,
}

impl<'a> FirstSectorWriter<'a> {
    pub(super) fn new(writer: SeekableWriter<'a>) -> Self {
        Self { writer, start: Some(Vec::new()) }
    }

    pub(super) fn push(&mut self, frame: &Frame) -> Result<(), CodecError> {
        let Some(start) = &mut self.start else { return self.writer.push(frame) };
        let mut content = Vec::new();
        frame::decode(&frame.bytes, frame.size, &mut content)
            .map_err(|fault| CodecError::Write(io::Error::other(fault)))?;
        start.extend(content);
        if start.len() >= SECTOR { self.write_start() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> Result<(), CodecError> {
        // Even an empty disk gets a frame, since importers detect zstd by its magic.
        self.write_start()?;
        self.writer.finish()
    }

    fn write_start(&mut self) -> Result<(), CodecError> {
        let Some(start) = self.start.take() else { return Ok(()) };
        let (sector, rest) = start.split_at(start.len().min(SECTOR));
        let mut encoder = FrameEncoder::default();
        self.writer.push(&encoder.store(sector)?)?;
        if rest.is_empty() { Ok(()) } else { self.writer.push(&encoder.encode(rest)?) }
    }
}
