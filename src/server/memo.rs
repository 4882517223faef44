//! What a connection's last request came to. A range reader repeats one path thousands of times, and working its name
//! and headers out again would be a fifth of each small answer's cost.

use std::borrow::Borrow;

use parking_lot::Mutex;

pub(super) struct Memo<K, V>(Mutex<Option<(K, V)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K, V: Clone> Memo<K, V> {
    /// `make` must depend on `key` alone.
    pub(super) fn get<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: PartialEq + ToOwned<Owned = K> + ?Sized,
    {
        match &mut *self.0.lock() {
            Some((last, value)) if (*last).borrow() == key => value.clone(),
            slot => slot.insert((key.to_owned(), make())).1.clone(),
        }
    }
}
