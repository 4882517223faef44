//! The page's rows, worded for people. The templates escape all of it.

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};

use super::name::Name;
use crate::admin::{Listed, Pin};
use crate::model::{Key, Platform, Target};
use crate::report::units;
use crate::telemetry::{Awaited, Bottleneck, Failure, FillView, TransferView, WaitingView};

const MOST_CLIENTS_NAMED: usize = 3;

/// The start of a list, and how long all of it is.
pub(super) struct Rows<T> {
    pub(super) shown: Vec<T>,
    pub(super) total: usize,
}

impl<T> Rows<T> {
    pub(super) fn first<I>(most: usize, all: impl IntoIterator<Item = I>, row: impl FnMut(I) -> T) -> Self {
        let mut all = all.into_iter().fuse();
        let shown: Vec<T> = all.by_ref().take(most).map(row).collect();
        Self { total: shown.len() + all.count(), shown }
    }

    pub(super) fn left_out(&self) -> usize {
        self.total - self.shown.len()
    }
}

/// How far a fill or a transfer has come.
pub(super) struct Bar {
    /// `None` while the length is unknown.
    pub(super) percent: Option<f64>,
    pub(super) amount: String,
    pub(super) pace: String,
}

impl Bar {
    /// The rate is that of `moved`, which leaves out what was done before the start.
    fn new(done: u64, whole: Option<u64>, moved: u64, seconds: f64, silent_for: f64) -> Self {
        let time = duration(seconds);
        Self {
            percent: whole.map(|whole| percent(done, whole)),
            amount: match whole {
                Some(whole) if whole != done => format!("{} of {}", units::size(done), units::size(whole)),
                None if done == 0 => "no bytes yet".to_owned(),
                _ => units::size(done),
            },
            pace: match (moved, time.as_millis()) {
                _ if done > 0 && silent_for >= 3.0 => format!("no byte for {}", units::time(duration(silent_for))),
                (0, _) | (_, 0) => units::time(time),
                _ => format!("{} · {}", units::show_rate(moved, time), units::time(time)),
            },
        }
    }
}

pub(super) struct FillRow {
    pub(super) name: Name,
    pub(super) progress: Bar,
    pub(super) retries: u32,
    pub(super) failure: Option<String>,
    /// How much an earlier fill left on the disk, if any.
    pub(super) kept: Option<String>,
    pub(super) is_from_peer: bool,
}

impl FillRow {
    pub(super) fn new(fill: &FillView) -> Self {
        Self {
            name: Name::of_key(&fill.path),
            progress: Bar::new(fill.received, fill.size, fill.counts.arrived, fill.duration, fill.silent_for),
            retries: fill.retries,
            failure: fill.last_failure.clone(),
            kept: (fill.counts.kept > 0).then(|| units::size(fill.counts.kept)),
            is_from_peer: fill.counts.peer > 0,
        }
    }
}

/// All the requests for one path, since a crowd that waits for one build is one fact.
pub(super) struct WaitingRow {
    pub(super) name: Name,
    pub(super) clients: String,
    pub(super) awaited: &'static str,
    pub(super) longest: String,
}

impl WaitingRow {
    /// `requests` and the rows are longest waiting first.
    pub(super) fn grouped(requests: &[WaitingView]) -> Vec<Self> {
        let mut by_path = IndexMap::<&str, Vec<&WaitingView>>::new();
        for request in requests {
            by_path.entry(&request.path).or_default().push(request);
        }
        by_path.values().map(|alike| Self::new(alike[0], alike)).collect()
    }

    fn new(first: &WaitingView, alike: &[&WaitingView]) -> Self {
        let addresses: IndexSet<&str> = alike.iter().map(|request| request.client.as_str()).collect();
        let mut clients = addresses.iter().take(MOST_CLIENTS_NAMED).copied().collect::<Vec<_>>().join(", ");
        if addresses.len() > MOST_CLIENTS_NAMED {
            clients = format!("{clients} and {} more", addresses.len() - MOST_CLIENTS_NAMED);
        }
        if alike.len() > addresses.len() {
            clients = format!("{clients} ({} requests)", alike.len());
        }
        let awaited = match first.waiting_for {
            Awaited::Build => "the factory to build it",
            Awaited::Upstream => "upstream's first answer",
            Awaited::Download => "more of its download",
            Awaited::Retry => "the next attempt, after a failure",
            Awaited::Turn => "other downloads to end, so that its own can start",
            Awaited::View => "the stored disk to be converted to this format",
            Awaited::Disk => "the cache's own disk",
        };
        Self { name: Name::of_path(&first.path), clients, awaited, longest: units::time(duration(first.duration)) }
    }
}

pub(super) struct FailureRow<'a> {
    pub(super) failure: &'a Failure,
    pub(super) name: Name,
    pub(super) age: String,
}

impl<'a> FailureRow<'a> {
    pub(super) fn new(failure: &'a Failure) -> Self {
        let age = match failure.noted.elapsed().as_secs() {
            seconds @ ..60 => format!("{seconds} s"),
            seconds @ ..3600 => format!("{} min", seconds / 60),
            seconds => format!("{} h", seconds / 3600),
        };
        Self { failure, name: Name::of_path(&failure.path), age }
    }
}

pub(super) struct TransferRow<'a> {
    pub(super) transfer: &'a TransferView,
    pub(super) name: Name,
    pub(super) progress: Bar,
    /// `None` for a transfer too short to measure.
    pub(super) waits: Option<Waits>,
}

/// Shares of a transfer's time. The rest is the cache's own.
pub(super) struct Waits {
    pub(super) upstream: f64,
    pub(super) client: f64,
}

impl<'a> TransferRow<'a> {
    /// `fills` are those that the transfer may be reading.
    pub(super) fn new(transfer: &'a TransferView, fills: &[FillView]) -> Self {
        // Kept bytes go out in a burst, which would make a slow source look fast.
        let is_resumed = |fill: &FillView| fill.counts.kept > 0 && is_request_for(&transfer.path, &fill.path);
        let moved = if fills.iter().any(is_resumed) { 0 } else { transfer.delivered };
        let share = |seconds: f64| (100.0 * seconds / transfer.duration).min(100.0);
        let TransferView { delivered, requested, duration, silent_for, .. } = *transfer;
        Self {
            transfer,
            name: Name::of_path(&transfer.path),
            progress: Bar::new(delivered, requested, moved, duration, silent_for),
            waits: (transfer.bottleneck != Bottleneck::Unknown)
                .then(|| Waits { upstream: share(transfer.upstream_wait), client: share(transfer.client_wait) }),
        }
    }
}

/// containerd names the registry outside the path, so a layer is known by its digest.
fn is_request_for(path: &str, key: &Key) -> bool {
    Target::parse(path, None)
        .is_ok_and(|target| target.key() == key || key.digest().is_some_and(|own| target.key().digest() == Some(own)))
}

/// One of the rows that `list` prints and `/status.json` has.
pub(super) struct ObjectRow {
    pub(super) name: Name,
    pub(super) url: String,
    /// What to give a container tool, for an image.
    pub(super) pull: Option<String>,
    /// Each view's label and URL.
    pub(super) views: Vec<(&'static str, String)>,
    pub(super) size: String,
    pub(super) pin: Option<Pin>,
    pub(super) stored: String,
    pub(super) complete: bool,
    pub(super) platforms: String,
    pub(super) extensions: String,
}

impl ObjectRow {
    pub(super) fn new(listed: &Listed, base: &str) -> Self {
        let key = &listed.name;
        let views = |raw| {
            [
                ("zstd", format!("{base}/zstd{key}")),
                ("qcow2", format!("{base}/qcow2{key}")),
                (".raw", format!("{base}{raw}")),
            ]
        };
        let stored: jiff::Timestamp = listed.stored.parse().unwrap_or_default();
        let extensions = listed.extensions.iter().flatten().map(|name| name.trim_start_matches("siderolabs/"));
        Self {
            name: Name::of_key(key),
            url: format!("{base}{key}"),
            pull: pull_reference(key, base),
            views: key.with_suffix(".raw.xz", ".raw").into_iter().flat_map(views).collect(),
            size: units::size(listed.total_size),
            pin: listed.pin(),
            complete: listed.complete,
            platforms: Platform::join(&listed.platforms),
            extensions: extensions.collect::<Vec<_>>().join(", "),
            stored: stored.strftime("%Y-%m-%d %H:%M").to_string(),
        }
    }
}

/// An image reference has no place for a path before `/v2`, or for a second port.
fn pull_reference(key: &Key, base: &str) -> Option<String> {
    let (_, host) = base.split_once("://")?;
    let image = key.image_reference()?;
    let repository = key.repository().filter(|repository| !repository.to_string().contains(':'))?;
    let path = if repository.registry.is_some() { &image } else { image.split_once('/')?.1 };
    (!host.contains('/')).then(|| format!("{host}/{path}"))
}

#[expect(clippy::cast_precision_loss, reason = "it is the width of a bar")]
pub(super) fn percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole.max(1) as f64).min(100.0)
}

pub(super) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
