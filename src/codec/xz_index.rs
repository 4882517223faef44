//! The xz container: finds the blocks from the indexes, and wraps a group of them as a stream of its own.
//!
//! This file imports nothing from the crate, so that a fuzz target can include it by path.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const HEADER_MAGIC: &[u8; 6] = b"\xfd7zXZ\0";
const FOOTER_MAGIC: &[u8; 2] = b"YZ";
/// The length of a stream header, and of a footer.
const HEADER_LENGTH: u64 = 12;
/// The smallest unpadded block size that the format allows.
const MIN_BLOCK: u64 = 5;
/// Each stream costs several reads, so their number bounds the time of a walk.
pub(crate) const MAX_STREAMS: u32 = 1 << 18;
/// Small blocks are grouped until they hold this much, so that tiny blocks do not make tiny frames.
const GROUP_SIZE: u64 = 1 << 20;
/// Bounds the index that is built in memory for one group.
const MAX_GROUP_BLOCKS: u16 = 4096;

#[derive(Debug)]
pub(crate) enum IndexError {
    Damaged(ContainerFault),
    TooManyStreams,
    Read(io::Error),
}

/// Each message completes a sentence that begins "the xz file".
#[derive(Debug, thiserror::Error)]
pub(crate) enum ContainerFault {
    #[error("has an index that is longer than the file")]
    IndexTooLong,
    #[error("is shorter than the blocks its index lists")]
    BlocksMissing,
    #[error("lacks a stream footer, so it is cut short or is not xz")]
    NoFooter,
    #[error("has a stream footer that fails its checksum")]
    FooterChecksum,
    #[error("has unknown stream flags")]
    UnknownFlags,
    #[error("lacks a stream header where its index places one")]
    NoHeader,
    #[error("has a stream header that disagrees with its footer")]
    HeaderMismatch,
    #[error("has a malformed index")]
    MalformedIndex,
    #[error("has an index that fails its checksum")]
    IndexChecksum,
    #[error("has an index whose sizes overflow")]
    SizeOverflow,
}

pub(crate) trait ReadAt {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for File {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl ReadAt for [u8] {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        rest.unwrap_or_default().read_exact(buffer)
    }
}

/// Reads a range of a source in order. A source that ends inside the range is an error.
pub(crate) struct Section<'a, S: ?Sized>(pub &'a S, pub Range<u64>);

impl<S: ReadAt + ?Sized> Read for Section<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(source, range) = self;
        let length = buffer.len().min(usize::try_from(range.end - range.start).unwrap_or(usize::MAX));
        source.fill(&mut buffer[..length], range.start)?;
        range.start += length as u64;
        Ok(length)
    }
}

/// One block, or a run of small blocks of one stream, which can be decoded without the rest of the file.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlockGroup {
    /// Where the blocks are in the file.
    pub blocks: Range<u64>,
    /// Where their index records are.
    pub records: Range<u64>,
    /// Decompressed size.
    pub size: u64,
    pub count: u16,
    /// The stream's check type.
    pub check: u8,
}

impl BlockGroup {
    /// Wraps the group as a whole stream, since liblzma's bindings decode nothing smaller.
    ///
    /// The records are the file's own, so the decoder also checks them against the blocks.
    pub(crate) fn as_stream<'a, S: ReadAt + ?Sized>(&self, source: &'a S) -> io::Result<impl Read + use<'a, S>> {
        let flags = [0, self.check];
        let header = [&HEADER_MAGIC[..], &flags, &crc(&flags)].concat();

        let mut trailer = match self.count.to_le_bytes() {
            [count @ ..0x80, 0] => vec![0, count],
            [low, high] => vec![0, low | 0x80, (high << 1) | (low >> 7)],
        };
        Section(source, self.records.clone()).read_to_end(&mut trailer)?;
        trailer.resize(trailer.len().next_multiple_of(4), 0);
        let words = u32::try_from(trailer.len() / 4).map_err(io::Error::other)?;
        trailer.extend(crc(&trailer));
        let fields = [&words.to_le_bytes()[..], &flags].concat();
        trailer.extend([&crc(&fields)[..], &fields, FOOTER_MAGIC].concat());

        Ok(io::Cursor::new(header).chain(Section(source, self.blocks.clone())).chain(io::Cursor::new(trailer)))
    }
}

/// Checks every stream, last first, passes each group to `visit`, and returns the decompressed size.
pub(crate) fn walk<S: ReadAt + ?Sized, E: From<IndexError>>(
    source: &S,
    size: u64,
    mut visit: impl FnMut(BlockGroup) -> Result<(), E>,
) -> Result<u64, E> {
    let mut end = size;
    let mut total = 0;
    for _ in 0..MAX_STREAMS {
        let footer = Footer::before(source, end)?;
        let index = footer.index().ok_or(IndexError::Damaged(ContainerFault::IndexTooLong))?;
        // The first pass finds where the blocks start, and checks the index before any record is passed on.
        let sums = read_index(source, index.clone(), |_| Ok::<_, IndexError>(()))?;
        end = sums.stream_start(&index).ok_or(IndexError::Damaged(ContainerFault::BlocksMissing))?;
        check_header(source, end, footer.check)?;
        total = add(total, sums.size)?;
        gather_groups(source, index, end + HEADER_LENGTH, footer.check, &mut visit)?;
        if end == 0 {
            return Ok(total);
        }
    }
    Err(IndexError::TooManyStreams.into())
}

/// Checks the last stream's footer, then its index and its header if they too lie in `tail`.
pub(crate) fn check_tail(tail: &[u8]) -> Result<(), IndexError> {
    let footer = Footer::before(tail, tail.len() as u64)?;
    let Some(index) = footer.index() else { return Ok(()) };
    let sums = read_index(tail, index.clone(), |_| Ok::<_, IndexError>(()))?;
    let Some(start) = sums.stream_start(&index) else { return Ok(()) };
    check_header(tail, start, footer.check)
}

fn gather_groups<S: ReadAt + ?Sized, E: From<IndexError>>(
    source: &S,
    index: Range<u64>,
    mut offset: u64,
    check: u8,
    visit: &mut impl FnMut(BlockGroup) -> Result<(), E>,
) -> Result<(), E> {
    let mut open: Option<BlockGroup> = None;
    read_index(source, index, |record| {
        let is_complete =
            |group: &mut BlockGroup| group.size.max(record.size) >= GROUP_SIZE || group.count == MAX_GROUP_BLOCKS;
        if let Some(group) = open.take_if(is_complete) {
            visit(group)?;
        }
        let group = open.get_or_insert(BlockGroup {
            blocks: offset..offset,
            records: record.at.clone(),
            check,
            ..BlockGroup::default()
        });
        offset = add(offset, record.length)?;
        group.blocks.end = offset;
        group.records.end = record.at.end;
        group.size += record.size;
        group.count += 1;
        Ok::<_, E>(())
    })?;
    if let Some(last) = open {
        visit(last)?;
    }
    Ok(())
}

struct Footer {
    start: u64,
    index_length: u64,
    check: u8,
}

impl Footer {
    /// Reads the footer that ends at `end`, or where the stream padding before `end` begins.
    fn before<S: ReadAt + ?Sized>(source: &S, end: u64) -> Result<Self, IndexError> {
        const MISSING: IndexError = IndexError::Damaged(ContainerFault::NoFooter);
        let start = skip_padding(source, end)?.checked_sub(HEADER_LENGTH).ok_or(MISSING)?;
        let bytes = read_header_or_footer(source, start)?;
        if !bytes.ends_with(FOOTER_MAGIC) {
            return Err(MISSING);
        }
        if bytes[..4] != crc(&bytes[4..10]) {
            return Err(IndexError::Damaged(ContainerFault::FooterChecksum));
        }
        let [_, _, _, _, a, b, c, d, 0, check @ ..16, _, _] = bytes else {
            return Err(IndexError::Damaged(ContainerFault::UnknownFlags));
        };
        Ok(Self { start, index_length: (u64::from(u32::from_le_bytes([a, b, c, d])) + 1) * 4, check })
    }

    fn index(&self) -> Option<Range<u64>> {
        Some(self.start.checked_sub(self.index_length)?..self.start)
    }
}

/// Steps back from `end` over whole groups of four zeros.
fn skip_padding<S: ReadAt + ?Sized>(source: &S, mut end: u64) -> Result<u64, IndexError> {
    let mut buffer = [0; 4096];
    loop {
        let length = buffer.len().min(usize::try_from(end).unwrap_or(usize::MAX));
        let chunk = &mut buffer[..length];
        source.fill(chunk, end - length as u64).map_err(IndexError::Read)?;
        let padding = chunk.rchunks_exact(4).take_while(|group| *group == [0; 4]).count() * 4;
        end -= padding as u64;
        if padding < buffer.len() {
            return Ok(end);
        }
    }
}

fn check_header<S: ReadAt + ?Sized>(source: &S, start: u64, check: u8) -> Result<(), IndexError> {
    let bytes = read_header_or_footer(source, start)?;
    if !bytes.starts_with(HEADER_MAGIC) {
        return Err(IndexError::Damaged(ContainerFault::NoHeader));
    }
    if bytes[6..8] != [0, check] || bytes[8..] != crc(&[0, check]) {
        return Err(IndexError::Damaged(ContainerFault::HeaderMismatch));
    }
    Ok(())
}

fn read_header_or_footer<S: ReadAt + ?Sized>(source: &S, start: u64) -> Result<[u8; 12], IndexError> {
    let mut bytes = [0; 12];
    source.fill(&mut bytes, start).map_err(IndexError::Read)?;
    Ok(bytes)
}

struct IndexRecord {
    /// Where the record itself is in the file.
    at: Range<u64>,
    /// The block's length in the file, with its padding.
    length: u64,
    size: u64,
}

#[derive(Default)]
struct Sums {
    length: u64,
    size: u64,
}

impl Sums {
    fn stream_start(&self, index: &Range<u64>) -> Option<u64> {
        index.start.checked_sub(self.length)?.checked_sub(HEADER_LENGTH)
    }
}

const MALFORMED: IndexError = IndexError::Damaged(ContainerFault::MalformedIndex);

fn read_index<S: ReadAt + ?Sized, E: From<IndexError>>(
    source: &S,
    index: Range<u64>,
    mut visit: impl FnMut(IndexRecord) -> Result<(), E>,
) -> Result<Sums, E> {
    let body = index.start..index.end - 4;
    let mut reader =
        IndexReader { bytes: BufReader::new(Section(source, body.clone())), rest: body, crc: crc32fast::Hasher::new() };
    let mut sums = Sums::default();
    reader.zero()?;
    for _ in 0..reader.varint()? {
        let start = reader.rest.start;
        let unpadded = reader.varint()?;
        let size = reader.varint()?;
        if unpadded < MIN_BLOCK {
            return Err(MALFORMED.into());
        }
        let length = unpadded.next_multiple_of(4);
        sums = Sums { length: add(sums.length, length)?, size: add(sums.size, size)? };
        visit(IndexRecord { at: start..reader.rest.start, length, size })?;
    }
    if reader.rest.end - reader.rest.start > 3 {
        return Err(MALFORMED.into());
    }
    while !reader.rest.is_empty() {
        reader.zero()?;
    }
    let mut stored = [0; 4];
    source.fill(&mut stored, reader.rest.end).map_err(IndexError::Read)?;
    if stored != reader.crc.finalize().to_le_bytes() {
        return Err(IndexError::Damaged(ContainerFault::IndexChecksum).into());
    }
    Ok(sums)
}

struct IndexReader<R> {
    bytes: R,
    rest: Range<u64>,
    crc: crc32fast::Hasher,
}

impl<R: Read> IndexReader<R> {
    fn byte(&mut self) -> Result<u8, IndexError> {
        if self.rest.is_empty() {
            return Err(MALFORMED);
        }
        self.rest.start += 1;
        let mut byte = [0];
        self.bytes.read_exact(&mut byte).map_err(IndexError::Read)?;
        self.crc.update(&byte);
        Ok(byte[0])
    }

    fn zero(&mut self) -> Result<(), IndexError> {
        if self.byte()? == 0 { Ok(()) } else { Err(MALFORMED) }
    }

    /// Reads a variable-length integer: up to 63 bits, seven to a byte, in the shortest form only.
    fn varint(&mut self) -> Result<u64, IndexError> {
        let mut value = 0;
        for shift in (0..63).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            match byte {
                0 if shift > 0 => break,
                ..0x80 => return Ok(value),
                _ => {}
            }
        }
        Err(MALFORMED)
    }
}

/// Adds two sizes. The format requires every size and sum to be below 2^63.
fn add(a: u64, b: u64) -> Result<u64, IndexError> {
    a.checked_add(b).filter(|sum| sum >> 63 == 0).ok_or(IndexError::Damaged(ContainerFault::SizeOverflow))
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}
