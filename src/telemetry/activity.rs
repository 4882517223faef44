//! What is running now and what has just ended.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::transfer_state::{Request, TransferState};
use super::{FillView, TransferView};
use crate::model::Key;

const RECENT_TRANSFERS: usize = 50;

#[derive(Default)]
pub(super) struct Activity {
    pub(super) transfers: Running<TransferView>,
    pub(super) fills: Running<FillView>,
    pub(super) waiting: Running<WaitingView>,
    pub(super) failures: Mutex<VecDeque<Failure>>,
    recent: Mutex<VecDeque<EndedTransfer>>,
}

#[derive(Clone)]
struct EndedTransfer {
    request: Request,
    state: TransferState,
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

#[derive(Serialize)]
pub(crate) struct WaitingView {
    pub(crate) id: String,
    pub(crate) client: String,
    pub(crate) path: String,
    pub(crate) duration: f64,
    /// `Upstream` until someone who knows the store says otherwise.
    pub(crate) waiting_for: Awaited,
    #[serde(skip)]
    pub(crate) key: Option<Key>,
}

/// Why a request has no headers yet.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Awaited {
    Build,
    Upstream,
    Download,
    Retry,
    Turn,
    View,
    Disk,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failure {
    /// RFC 3339.
    pub(crate) time: String,
    pub(crate) path: String,
    pub(crate) cause: String,
    #[serde(skip)]
    pub(crate) noted: Instant,
    /// Whether the path names nothing that a cache could have.
    #[serde(skip)]
    pub(super) is_stray: bool,
}

/// Work that the status page shows as a `View` while it runs.
pub(super) trait Listed<View>: Send + Sync + 'static {
    fn view(&self) -> View;

    fn log_progress_if_due(&self) {}
}

/// A set of live values. It is keyed by address, because a value that is being dropped no longer has its `Arc`.
pub(super) struct Running<View>(Mutex<HashMap<usize, Weak<dyn Listed<View>>>>);

impl<View> Default for Running<View> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<View: 'static> Running<View> {
    pub(super) fn add<T: Listed<View>>(&self, item: &Arc<T>) {
        let weak: Weak<T> = Arc::downgrade(item);
        self.0.lock().insert(Arc::as_ptr(item).addr(), weak);
    }

    pub(super) fn remove(&self, item: &impl Listed<View>) {
        self.0.lock().remove(&std::ptr::from_ref(item).addr());
    }

    pub(super) fn views(&self) -> Vec<View> {
        self.all().iter().map(|item| item.view()).collect()
    }

    pub(super) fn log_progress_if_due(&self) {
        for item in self.all() {
            item.log_progress_if_due();
        }
    }

    fn all(&self) -> Vec<Arc<dyn Listed<View>>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl Activity {
    pub(super) fn add_recent(&self, request: Request, state: TransferState) {
        let mut recent = self.recent.lock();
        if recent.len() == RECENT_TRANSFERS {
            // One client's many ranges take each other's place.
            let oldest = recent.iter().rposition(|earlier| earlier.request.is_like(&request));
            recent.remove(oldest.unwrap_or(RECENT_TRANSFERS - 1));
        }
        recent.push_front(EndedTransfer { request, state });
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let mut fills = self.fills.views();
        fills.sort_by(|a, b| b.duration.total_cmp(&a.duration));
        let mut transfers = self.transfers.views();
        transfers.sort_by(|a, b| b.duration.total_cmp(&a.duration));
        let recent = self.recent.lock().clone();
        let recent = recent.iter().map(|ended| ended.request.view(&ended.state, ended.state.final_status())).collect();
        let mut waiting = self.waiting.views();
        waiting.sort_by(|a, b| b.duration.total_cmp(&a.duration));
        Snapshot { fills, transfers, recent, waiting, failures: self.failures.lock().clone().into() }
    }
}
