//! The store on its own, with made-up names and bytes.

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
    edit.supply(sealed);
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
    store.set_pins(&[key(2)], true).expect("a pin");
    drop(store);

    let store = open(&folder);
    put(&store, 4, &[]);
    assert_eq!(stored(&store), [1, 2, 4]);
    let _held = store.hold(&key(4));
    assert!(matches!(prepare(&store, 5, &[]), Err(StoreError::OverQuota { .. })));
}

#[test]
fn removal_takes_only_the_children_that_nothing_else_lists() {
    let folder = TempDir::new().expect("a folder");
    let store = open(&folder);
    put(&store, 1, &[]);
    put(&store, 2, &[1]);
    put(&store, 3, &[1]);
    store.remove(&[key(2)]).expect("a removal");
    assert_eq!(stored(&store), [1, 3]);
    store.remove(&[key(3)]).expect("a removal");
    assert_eq!((stored(&store), store.usage().bytes), (vec![], 0));
}
