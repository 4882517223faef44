//! A cache of one entry. A range reader repeats one path thousands of times on a connection, and parsing the path and
//! formatting its headers each time would be a fifth of a small response's cost.

use std::borrow::Borrow;

use parking_lot::Mutex;

pub(super) struct LastValue<K, V>(Mutex<Option<(K, V)>>);

impl<K, V> Default for LastValue<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K, V: Clone> LastValue<K, V> {
    /// `make` must depend on `key` alone.
    pub(super) fn get<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: PartialEq + ToOwned<Owned = K> + ?Sized,
    {
        let mut slot = self.0.lock();
        if let Some((last, value)) = &*slot
            && last.borrow() == key
        {
            return value.clone();
        }
        let value = make();
        *slot = Some((key.to_owned(), value.clone()));
        value
    }
}
