//! Whether each client is reading a disk as a view or, for lack of room, as xz. Both have the same URL, and a client
//! that reads in ranges must not get one's bytes in between the other's.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::caller::Caller;
use crate::fetch::Requester;
use crate::model::Key;

/// CDI's limit on an idle import.
const LIFETIME: Duration = Duration::from_secs(600);
const MOST: usize = 4_096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    View,
    Xz,
}

#[derive(Default)]
pub(crate) struct Formats(Mutex<HashMap<(Requester, Key), (Format, Instant)>>);

impl Formats {
    pub(crate) fn last(&self, disk: &Key, caller: &Caller) -> Option<Format> {
        self.0.lock().get(&(caller.requester.clone(), disk.clone())).map(|(format, _)| *format)
    }

    pub(crate) fn note(&self, disk: &Key, caller: &Caller, format: Format) {
        let mut formats = self.0.lock();
        let download = (caller.requester.clone(), disk.clone());
        if formats.len() >= MOST && format == Format::Xz {
            // Room comes back far more often than a view is lost.
            formats.retain(|_, (format, _)| *format == Format::Xz);
        }
        if formats.len() < MOST || formats.contains_key(&download) {
            formats.insert(download, (format, Instant::now()));
        }
    }

    /// The disks that some client has had as xz lately.
    pub(crate) fn sent_as_xz(&self) -> BTreeSet<Key> {
        self.0
            .lock()
            .iter()
            .filter(|(_, (format, _))| *format == Format::Xz)
            .map(|((_, disk), _)| disk.clone())
            .collect()
    }

    pub(super) fn expire(&self) {
        self.0.lock().retain(|_, (_, at)| at.elapsed() < LIFETIME);
    }
}
