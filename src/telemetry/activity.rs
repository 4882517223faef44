//! What is running now and what has just ended.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::transfer::{Progress, Request};
use super::trouble::{Failure, Waiting, WaitingView};
use super::{Fill, FillView, Transfer, TransferView};

const RECENT_TRANSFERS: usize = 50;

#[derive(Default)]
pub(super) struct Activity {
    pub(super) transfers: Running<Transfer>,
    pub(super) fills: Running<Fill>,
    pub(super) waiting: Running<Waiting>,
    pub(super) failures: Mutex<VecDeque<Failure>>,
    recent: Mutex<VecDeque<(Request, Progress)>>,
}

pub(crate) struct Snapshot {
    /// Longest running first.
    pub(crate) fills: Vec<FillView>,
    /// Longest running first.
    pub(crate) transfers: Vec<TransferView>,
    /// Latest first.
    pub(crate) recent: Vec<TransferView>,
    /// Longest waiting first.
    pub(crate) waiting: Vec<WaitingView>,
    /// Latest first.
    pub(crate) failures: Vec<Failure>,
}

/// A set of live values. It is keyed by address, because a value that is being dropped no longer has its `Arc`.
pub(super) struct Running<T>(Mutex<HashMap<usize, Weak<T>>>);

impl<T> Default for Running<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Running<T> {
    pub(super) fn add(&self, item: &Arc<T>) {
        self.0.lock().insert(Arc::as_ptr(item).addr(), Arc::downgrade(item));
    }

    pub(super) fn remove(&self, item: &T) {
        self.0.lock().remove(&std::ptr::from_ref(item).addr());
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl Activity {
    pub(super) fn finish_transfer(&self, listed: Option<&Transfer>, request: Request, progress: Progress) {
        listed.inspect(|transfer| self.transfers.remove(transfer));
        let mut recent = self.recent.lock();
        if recent.len() == RECENT_TRANSFERS {
            // One client's many ranges take each other's place.
            let oldest = recent.iter().rposition(|(earlier, _)| earlier.is_like(&request));
            recent.remove(oldest.unwrap_or(RECENT_TRANSFERS - 1));
        }
        recent.push_front((request, progress));
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let mut fills: Vec<_> = self.fills.all().iter().map(|fill| fill.view()).collect();
        fills.sort_by(|a, b| b.duration.total_cmp(&a.duration));
        let mut transfers: Vec<_> = self.transfers.all().iter().map(|transfer| transfer.view()).collect();
        transfers.sort_by(|a, b| b.duration.total_cmp(&a.duration));
        let recent = self.recent.lock().clone();
        let recent = recent.iter().map(|(request, progress)| request.view(progress, progress.final_status())).collect();
        let mut waiting: Vec<_> = self.waiting.all().iter().map(|waiting| waiting.view()).collect();
        waiting.sort_by(|a, b| b.duration.total_cmp(&a.duration));
        Snapshot { fills, transfers, recent, waiting, failures: self.failures.lock().clone().into() }
    }
}
