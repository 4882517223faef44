//! What can be told without decoding.

use super::*;
use crate::codec::block_map::BlockMap;

#[test]
fn every_bit_outside_the_blocks_is_checked() {
    let sound = pack(Check::Crc64, prose(1, 300).chunks(100));
    let blocks = 12..12 + blocks_of(&sound).len();
    for bit in (0..sound.len() * 8).filter(|bit| !blocks.contains(&(bit / 8))) {
        let mut xz = sound.clone();
        xz[bit / 8] ^= 1 << (bit % 8);
        assert!(is_damaged(&indexed(&xz)) && is_damaged(&check_footer(&xz)), "bit {bit}");
    }
}

#[test]
fn a_file_cut_anywhere_is_damaged() {
    let xz = pack(Check::Crc64, prose(1, 300).chunks(100));
    for at in 1..xz.len() {
        assert!(is_damaged(&indexed(&xz[..at])) && is_damaged(&check_footer(&xz[..at])), "ends at {at}");
        assert!(is_damaged(&indexed(&xz[at..])), "starts at {at}");
        assert!(is_damaged(&indexed(&[&xz[..at - 1], &xz[at..]].concat())), "lacks byte {at}");
    }
    assert!(is_damaged(&indexed(&[])) && is_damaged(&check_footer(&[])));
}

#[test]
fn padding_comes_in_fours_and_only_after_a_stream() {
    let xz = pack(Check::Crc32, [&b"disk"[..]]);
    for length in [4, 4092, 4096, 10_000] {
        let padding = vec![0; length];
        assert_eq!(indexed(&[&xz[..], &padding, &xz, &padding].concat()).expect("padded streams"), 8);
        assert!(is_damaged(&indexed(&[&padding[..], &xz].concat())));
        assert!(is_damaged(&indexed(&[&xz[..], &padding[1..]].concat())));
        assert!(is_damaged(&indexed(&[&xz[..], &padding[1..], &xz].concat())));
        assert!(is_damaged(&indexed(&padding)) && is_damaged(&check_footer(&padding)));
    }
}

#[test]
fn any_tail_that_holds_the_footer_passes() {
    let xz = [pack(Check::Crc32, prose(1, 300).chunks(100)), vec![0; 8]].concat();
    for start in 0..=xz.len() - 20 {
        check_footer(&xz[start..]).expect("a sound tail");
    }
}

#[test]
fn sizes_that_overflow_are_damage() {
    let most = u64::MAX >> 1;
    for records in [[(8, most), (8, 1)], [(most, 1), (most, 1)], [(u64::MAX, 1), (8, 1)], [(0, 1), (16, 1)]] {
        assert!(is_damaged(&indexed(&assemble(1, &[1; 16], &records))), "{records:?}");
    }
    assert!(is_damaged(&indexed(&assemble(1, &[1; 8], &[(8, most)]).repeat(2))));
}

#[test]
fn larger_blocks_get_fewer_threads() {
    let threads = |block_size: u64| {
        let (xz, size) = file(&assemble(1, &[1; 16], &[(8, block_size); 2]));
        let map = BlockMap::new(&xz, size, &job(8)).expect("a block map");
        map.fit_threads(&job(8), 0, 0).expect("room for one").0
    };
    assert_eq!([1 << 20, 24 << 20, 192 << 20].map(threads), [8, 3, 1]);
}
