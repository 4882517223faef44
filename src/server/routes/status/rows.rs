//! The page's rows, worded for people. The templates escape all of it.

use std::time::Duration;

use crate::admin::Extensions;
use crate::model::text::short_hex;
use crate::model::{Key, Kind, Platform, Target, View};
use crate::report::units;
use crate::store::Root;
use crate::telemetry::{Bottleneck, FillView, TransferView};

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

/// A path, split so that what tells it from others is not hidden behind 64 hex digits.
pub(super) struct Name {
    pub(super) path: String,
    pub(super) title: String,
    pub(super) detail: String,
}

impl Name {
    pub(super) fn of_key(key: &Key) -> Self {
        let last = &*key.last_segment();
        let repository = || short_hex(&key.repository().map(std::string::ToString::to_string).unwrap_or_default());
        let build = || {
            let schematic = key.schematic_ids().next().unwrap_or_default();
            format!("{} · {}", key.talos_version().unwrap_or_default(), short_hex(schematic))
        };
        let (title, detail) = match key.kind() {
            Kind::Asset => (last.to_owned(), build()),
            Kind::Pxe => (last.to_owned(), format!("PXE script · {}", build())),
            Kind::Tag if key.is_signature() => (repository(), format!("signature · {}", short_hex(last))),
            Kind::Tag => (format!("{}:{last}", repository()), "image".to_owned()),
            Kind::Manifest => (repository(), format!("manifest · {}", short_hex(last))),
            Kind::Blob => (repository(), format!("layer · {}", short_hex(last))),
            Kind::Referrers => (repository(), format!("referrers · {}", short_hex(last))),
            Kind::Tags => (repository(), "tags".to_owned()),
            _ => (short_hex(&key.to_string()), String::new()),
        };
        Self { path: key.to_string(), title, detail }
    }

    /// For a path as a client spelled it.
    pub(super) fn of_path(path: &str) -> Self {
        let name = match Target::parse(path, None) {
            Ok(Target::Asset(request)) if request.prefixed_view().is_some() => {
                let name = Self::of_key(&request.key);
                Self { detail: format!("as {} · {}", request.prefix.map_or("", View::as_str), name.detail), ..name }
            }
            Ok(Target::Asset(request)) => Self::of_key(&request.key),
            Ok(Target::Object(key)) => Self::of_key(&key),
            Err(_) => Self { path: String::new(), title: short_hex(path), detail: String::new() },
        };
        Self { path: path.to_owned(), ..name }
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
    fn new(done: u64, whole: Option<u64>, seconds: f64, silent_for: f64) -> Self {
        let time = duration(seconds);
        Self {
            percent: whole.map(|whole| percent(done, whole)),
            amount: match whole {
                Some(whole) if whole != done => format!("{} of {}", units::size(done), units::size(whole)),
                None if done == 0 => "no bytes yet".to_owned(),
                _ => units::size(done),
            },
            pace: match (done, time.as_millis()) {
                (0, _) | (_, 0) => units::time(time),
                _ if silent_for >= 3.0 => format!("no byte for {}", units::time(duration(silent_for))),
                _ => format!("{} · {}", units::show_rate(done, time), units::time(time)),
            },
        }
    }
}

pub(super) struct FillRow {
    pub(super) name: Name,
    pub(super) progress: Bar,
    pub(super) retries: u32,
    pub(super) failure: Option<String>,
}

impl FillRow {
    pub(super) fn new(fill: &FillView) -> Self {
        let progress = Bar::new(fill.received, fill.size, fill.duration, fill.silent_for);
        Self { name: Name::of_key(&fill.path), progress, retries: fill.retries, failure: fill.last_failure.clone() }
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
    pub(super) fn new(transfer: &'a TransferView) -> Self {
        let share = |seconds: f64| (100.0 * seconds / transfer.duration).min(100.0);
        Self {
            transfer,
            name: Name::of_path(&transfer.path),
            progress: Bar::new(transfer.delivered, transfer.requested, transfer.duration, transfer.silent_for),
            waits: (transfer.bottleneck != Bottleneck::Unknown)
                .then(|| Waits { upstream: share(transfer.upstream_wait), client: share(transfer.client_wait) }),
        }
    }
}

pub(super) struct ObjectRow {
    pub(super) name: Name,
    pub(super) url: String,
    /// What to give a container tool, for an image.
    pub(super) pull: Option<String>,
    /// Each view's label and URL.
    pub(super) views: Vec<(&'static str, String)>,
    pub(super) size: String,
    pub(super) pinned: bool,
    pub(super) stored: String,
    pub(super) complete: bool,
    pub(super) platforms: String,
    pub(super) extensions: String,
}

impl ObjectRow {
    pub(super) fn new(
        Root { entry, total_size, pinned, complete, platforms }: &Root,
        extensions: &Extensions,
        base: &str,
    ) -> Self {
        let key = &entry.name;
        let views = |raw| {
            [
                ("zstd", format!("{base}/zstd{key}")),
                ("qcow2", format!("{base}/qcow2{key}")),
                (".raw", format!("{base}{raw}")),
            ]
        };
        let stored = jiff::Timestamp::try_from(entry.stored_at()).unwrap_or_default();
        Self {
            name: Name::of_key(key),
            url: format!("{base}{key}"),
            pull: pull_reference(key, base),
            views: key.with_suffix(".raw.xz", ".raw").into_iter().flat_map(views).collect(),
            size: units::size(*total_size),
            pinned: *pinned,
            complete: *complete,
            platforms: Platform::join(platforms),
            extensions: extensions
                .of(key)
                .unwrap_or_default()
                .iter()
                .map(|name| name.trim_start_matches("siderolabs/"))
                .collect::<Vec<_>>()
                .join(", "),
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
