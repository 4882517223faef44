//! Decodes one block group of an xz file, a frame's worth at a time.

use std::fs::File;
use std::io::{BufRead, BufReader};

use liblzma::stream::{Action, Error, Status, Stream, TELL_UNSUPPORTED_CHECK};

use super::error::{BlockFault, Damage, Limit};
use super::xz_index::BlockGroup;
use super::{CodecError, FRAME_SIZE, Job, MIB};

/// The dictionary size of `xz -9`, the largest preset.
pub(super) const MAX_DICTIONARY: usize = 64 * MIB;
/// Memory that a decoder needs besides its dictionary: a chunk of output, its input and liblzma's state.
pub(super) const DECODER_MEMORY: usize = FRAME_SIZE + INPUT_BUFFER + LZMA_STATE;
const INPUT_BUFFER: usize = 128 * 1024;
const LZMA_STATE: usize = 256 * 1024;

pub(super) struct GroupDecoder<'a> {
    xz: &'a File,
    job: &'a Job<'a>,
    chunk: Vec<u8>,
}

impl<'a> GroupDecoder<'a> {
    pub(super) fn new(xz: &'a File, job: &'a Job<'a>) -> Self {
        Self { xz, job, chunk: vec![0; FRAME_SIZE] }
    }

    /// Passes on the group's content in chunks of `FRAME_SIZE`, then any remainder.
    ///
    /// A block's check follows its content, so no chunk can be trusted until this returns `Ok`.
    pub(super) fn decode(
        &mut self,
        group: &BlockGroup,
        mut emit: impl FnMut(&[u8]) -> Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        let mut input = BufReader::with_capacity(INPUT_BUFFER, group.as_stream(self.xz).map_err(CodecError::reading)?);
        let mut stream = Stream::new_stream_decoder((MAX_DICTIONARY + LZMA_STATE) as u64, TELL_UNSUPPORTED_CHECK)
            .map_err(|error| explain(error, group))?;
        let mut filled = 0;
        loop {
            self.job.check_cancelled()?;
            let read_before = stream.total_in();
            let written_before = stream.total_out();
            let status = stream
                .process(input.fill_buf().map_err(CodecError::reading)?, &mut self.chunk[filled..], Action::Run)
                .map_err(|error| explain(error, group))?;
            input.consume(advance(read_before, stream.total_in()));
            filled += advance(written_before, stream.total_out());

            // liblzma compares sizes only at the index, which is too late for a block that understates its own.
            if stream.total_out() > group.size {
                return Err(damaged(group, BlockFault::TooLong));
            }
            let ended = match status {
                Status::Ok | Status::GetCheck => false,
                Status::StreamEnd => true,
                Status::MemNeeded => return Err(damaged(group, BlockFault::CutShort)),
            };
            if filled == FRAME_SIZE || (ended && filled > 0) {
                emit(&self.chunk[..filled])?;
                filled = 0;
            }
            if ended {
                // A stream end hidden inside the blocks must not pass for the end that the index describes.
                let is_whole =
                    stream.total_out() == group.size && input.fill_buf().map_err(CodecError::reading)?.is_empty();
                return if is_whole { Ok(()) } else { Err(damaged(group, BlockFault::IndexMismatch)) };
            }
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "one call moves at most a buffer's length")]
fn advance(before: u64, after: u64) -> usize {
    (after - before) as usize
}

fn explain(error: Error, group: &BlockGroup) -> CodecError {
    match error {
        Error::MemLimit => Limit::Dictionary { mib: MAX_DICTIONARY / MIB }.into(),
        Error::Mem => CodecError::Read(std::io::ErrorKind::OutOfMemory.into()),
        Error::UnsupportedCheck => damaged(group, BlockFault::UnknownCheck),
        Error::Options => damaged(group, BlockFault::UnknownOption),
        Error::Data | Error::Format | Error::Program | Error::NoCheck => damaged(group, BlockFault::Corrupt),
    }
}

fn damaged(group: &BlockGroup, fault: BlockFault) -> CodecError {
    Damage::Blocks { start: group.blocks.start, end: group.blocks.end, fault }.into()
}
