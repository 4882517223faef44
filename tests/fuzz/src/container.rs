//! The xz container. Random bytes stop at its first checksum, so files are also built around the input.

use std::io::Read;

use crate::xz_index::{BlockGroup, IndexError, check_tail, walk};

/// Each block's length and decompressed size, changes made to the index before it is summed, and how much padding follows.
pub type Stream = (Vec<(u8, u64)>, Vec<Edit>, u8);
/// An offset, and the byte to put there.
pub type Edit = (u16, u8);

const CHECK_CRC32: [u8; 2] = [0, 1];

pub fn xz(file: &[u8]) {
    let tail_verdict = check_tail(file);
    let Ok((size, groups)) = groups_of(file) else { return };
    tail_verdict.expect("a sound file has a sound tail");
    let unpadded = file.iter().rposition(|byte| *byte != 0).expect("a footer") + 1;
    check_tail(&file[(unpadded - 12) / 2..]).expect("however much of it is looked at");
    assert_eq!(groups.iter().map(|group| group.size).sum::<u64>(), size);
    for group in groups {
        assert!(group.blocks.end < group.records.start && group.records.end < file.len() as u64, "{group:?}");
        let mut alone = Vec::new();
        group.as_stream(file).and_then(|mut stream| stream.read_to_end(&mut alone)).expect("a group can be read");
        assert_eq!(groups_of(&alone).expect("a group makes a sound stream").0, group.size);
    }
}

pub fn xz_built(streams: &[Stream], edits: &[Edit]) {
    let mut file: Vec<u8> = streams.iter().flat_map(build).collect();
    if !streams.is_empty() && streams.iter().all(|(_, edits, _)| edits.is_empty()) {
        let blocks = streams.iter().flat_map(|(blocks, ..)| blocks);
        let size: u128 = blocks.clone().map(|(_, size)| u128::from(*size)).sum();
        let is_sound = size < 1 << 63 && blocks.clone().all(|(length, _)| *length >= 5);
        assert_eq!(groups_of(&file).ok().map(|(size, _)| u128::from(size)), is_sound.then_some(size));
    }
    xz(&file);
    apply(edits, &mut file);
    xz(&file);
}

fn groups_of(file: &[u8]) -> Result<(u64, Vec<BlockGroup>), IndexError> {
    let mut groups = Vec::new();
    let size = walk(file, file.len() as u64, |group| {
        groups.push(group);
        Ok::<_, IndexError>(())
    })?;
    Ok((size, groups))
}

fn build((blocks, edits, padding): &Stream) -> Vec<u8> {
    let crc = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes();
    let mut stream = [&b"\xfd7zXZ\0"[..], &CHECK_CRC32, &crc(&CHECK_CRC32)].concat();
    let mut index = vec![0];
    push_number(&mut index, blocks.len() as u64);
    for &(length, size) in blocks {
        stream.resize(stream.len() + usize::from(length).next_multiple_of(4), 1);
        push_number(&mut index, length.into());
        push_number(&mut index, size);
    }
    index.resize(index.len().next_multiple_of(4), 0);
    apply(edits, &mut index);
    let words = u32::try_from(index.len() / 4).expect("a short index");
    let fields = [&words.to_le_bytes()[..], &CHECK_CRC32].concat();
    [&stream[..], &index, &crc(&index), &crc(&fields), &fields, b"YZ", &vec![0; usize::from(*padding) * 20]].concat()
}

fn push_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number.to_le_bytes()[0] | 0x80);
        number >>= 7;
    }
    bytes.push(number.to_le_bytes()[0]);
}

fn apply(edits: &[Edit], bytes: &mut [u8]) {
    for &(offset, byte) in edits {
        if let Some(offset) = usize::from(offset).checked_rem(bytes.len()) {
            bytes[offset] = byte;
        }
    }
}
