//! The store on its own, with made-up names and bytes.

use std::os::unix::fs::FileExt;

use tempfile::TempDir;

use super::*;
use crate::model::Digest;

fn open(folder: &TempDir) -> Arc<Store> {
    let layout = Layout::at(folder.path()).expect("a directory");
    Store::open(&layout, layout.try_lock().expect("a lock file").expect("the lock"), Some(30)).expect("a store")
}

fn key(number: u8) -> Key {
    format!("/talosctl/v1.0.0/file-{number}").parse().expect("a key")
}

/// Stages ten bytes, and names them in an edit that is not yet committed.
fn prepare<'a>(store: &'a Arc<Store>, number: u8, children: &[u8]) -> Result<Edit<'a>, StoreError> {
    let mut staged = store.stage(10, Eviction::Now)?;
    staged.append(&[number; 10])?;
    let mut record = Record::new(key(number), Digest::of(&[number; 10]), 10);
    record.children = children.iter().copied().map(key).collect();
    let sealed = staged.seal(record.digest)?;
    let mut edit = store.edit();
    edit.supply([sealed]);
    edit.put(record);
    Ok(edit)
}

fn put(store: &Arc<Store>, number: u8, children: &[u8]) {
    prepare(store, number, children).and_then(Edit::commit).expect("room");
}

fn stored(store: &Store) -> Vec<u8> {
    (0..9).filter(|number| store.get(&key(*number)).is_some()).collect()
}

#[test]
fn an_edit_that_is_dropped_leaves_no_name_and_no_reservation() {
    let folder = TempDir::new().expect("a folder");
    let store = open(&folder);
    drop(prepare(&store, 1, &[]).expect("room"));
    assert_eq!((stored(&store), store.usage().bytes), (vec![], 0));
}

#[test]
fn a_pin_covers_children_and_survives_a_restart() {
    let folder = TempDir::new().expect("a folder");
    let store = open(&folder);
    put(&store, 1, &[]);
    put(&store, 2, &[1]);
    put(&store, 3, &[]);
    store.set_pins(&[key(2)], Some(PinOwner::Operator)).expect("a pin");
    drop(store);

    let store = open(&folder);
    put(&store, 4, &[]);
    assert_eq!(stored(&store), [1, 2, 4]);
    let hold = store.hold();
    hold.add(&key(4));
    assert!(matches!(prepare(&store, 5, &[]), Err(StoreError::OverQuota { .. })));
}

#[test]
fn removal_takes_only_the_children_that_nothing_else_lists() {
    let folder = TempDir::new().expect("a folder");
    let store = open(&folder);
    put(&store, 1, &[]);
    put(&store, 2, &[1]);
    put(&store, 3, &[1]);
    store.remove(&[key(2)], false).expect("a removal");
    assert_eq!(stored(&store), [1, 3]);
    store.remove(&[key(3)], false).expect("a removal");
    assert_eq!((stored(&store), store.usage().bytes), (vec![], 0));
}

#[test]
fn the_counts_of_pinned_and_held_bytes_follow_any_series_of_changes() {
    let folder = TempDir::new().expect("a folder");
    let layout = Layout::at(folder.path()).expect("a directory");
    let store =
        Store::open(&layout, layout.try_lock().expect("a lock file").expect("the lock"), None).expect("a store");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut holds: Vec<(Key, Hold)> = Vec::new();
    for step in 0..600 {
        let number = rng.u8(..9);
        match rng.u8(..7) {
            0 | 1 => put(&store, number, &rng.choose_multiple(0..9, 2)),
            2 => drop(store.remove(&[key(number)], rng.bool())),
            3 => {
                let hold = store.hold();
                hold.add(&key(number));
                holds.push((key(number), hold));
            }
            4 => holds.retain(|_| rng.bool()),
            _ => drop(store.set_pins(&[key(number)], rng.bool().then_some(PinOwner::Operator))),
        }
        let pinned: Vec<Key> = store.entries(|entry| entry.pinned).iter().map(|entry| entry.name.clone()).collect();
        let covered = store.closure(&pinned).len();
        assert_eq!(store.usage().pinned_bytes, 10 * covered as u64, "step {step}");
        assert_eq!(store.entries(Entry::is_covered_by_pin).len(), covered, "step {step}");
        let kept = store.closure(pinned.iter().chain(holds.iter().map(|(name, _)| name))).len();
        assert_eq!(store.lock_graph().kept_bytes(), 10 * kept as u64, "step {step}");
    }
}

#[test]
fn a_clock_that_was_set_back_between_runs_does_not_reorder_use() {
    let folder = TempDir::new().expect("a folder");
    let store = open(&folder);
    let next_year = record::now() + 365 * 24 * 3600 * 1_000_000;
    for number in 1..=3 {
        put(&store, number, &[]);
        let entry = store.get(&key(number)).expect("an entry");
        store.touch(&entry);
        entry.restore_use(next_year + u64::from(number));
    }
    store.flush().expect("a journal");
    drop(store);

    let store = open(&folder);
    let first = store.get(&key(1)).expect("an entry");
    store.touch(&first);
    put(&store, 4, &[]);
    put(&store, 5, &[]);
    assert_eq!(stored(&store), [1, 4, 5]);
    assert!(first.used_at() <= std::time::SystemTime::now());
}

#[test]
fn a_retired_pin_gives_way_only_if_the_seed_then_fits_beside_holds_and_promises() {
    let folder = TempDir::new().expect("a folder");
    let store = open(&folder);
    put(&store, 1, &[]);
    store.set_pins(&[key(1)], Some(PinOwner::Retired)).expect("a pin");
    put(&store, 2, &[]);
    let hold = store.hold();
    hold.add(&key(2));
    let running = store.stage(10, Eviction::Now).expect("room");
    let reclaim = || store.reclaim(20, Reclaimable::Retired).expect("a journal");

    assert!(!reclaim());
    assert_eq!(stored(&store), [1, 2]);
    drop(running);
    assert!(reclaim());
    assert_eq!(stored(&store), [2]);
}

/// Resumes three extents of four bytes, of which the second has been damaged.
fn resume_damaged(store: &Arc<Store>) -> Arc<Partial> {
    let partial = store.new_partial(&key(1), 12).expect("room");
    partial.reset(0, Some(String::new()));
    for offset in [8, 4, 0] {
        partial.write(offset, b"good", None).expect("a write");
    }
    partial.blob().file().write_all_at(b"evil", 4).expect("a write");
    drop(partial);
    store.resume_partial(&key(1), |_| Some(12)).expect("kept bytes")
}

#[test]
fn kept_bytes_are_checked_as_they_are_read_and_damage_costs_one_extent() {
    let folder = TempDir::new().expect("a folder");
    let partial = resume_damaged(&open(&folder));
    assert_eq!(partial.bytes(), 12);
    assert_eq!(partial.read(0, &[]).expect("sound bytes"), "good");
    assert_eq!(partial.read(6, &[]).expect_err("damage").kind(), std::io::ErrorKind::InvalidData);
    assert_eq!(partial.gap(0), 4..8);
    assert_eq!(partial.read(10, &[]).expect("sound bytes"), "od");
}

#[test]
fn a_write_replaces_kept_bytes_that_were_never_checked() {
    let folder = TempDir::new().expect("a folder");
    let partial = resume_damaged(&open(&folder));
    partial.write(4, b"good", None).expect("a write");
    assert_eq!(partial.blob().read(0, 12).expect("a read"), "goodgoodgood");
}
