//! Classifies a request path by what a booting node uses it for.

use crate::model::installer;

use super::entry::Transfer;
use crate::model::View;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(const_into_str, serialize_all = "lowercase")]
pub(super) enum Category {
    Probe,
    #[strum(serialize = "disk image")]
    DiskImage,
    #[strum(serialize = "ISO")]
    Iso,
    Kernel,
    Initramfs,
    #[strum(serialize = "UKI")]
    Uki,
    Installer,
    #[strum(serialize = "installer layer")]
    InstallerLayer,
    #[strum(serialize = "kubelet layer")]
    KubeletLayer,
    Layer,
    Talosctl,
    Checksum,
    Asset,
    Manifest,
    #[strum(serialize = "PXE script")]
    PxeScript,
    #[default]
    Other,
}

impl Category {
    pub(super) fn of_transfer(path: &str, transfer: &Transfer) -> Self {
        if transfer.range.is_probe() { Self::Probe } else { Self::of(path) }
    }

    pub(super) fn of(path: &str) -> Self {
        let path = path.trim_start_matches('/');
        let path = match path.split_once('/') {
            Some((first, rest)) if View::of_prefix(first).is_some() => rest,
            _ => path,
        };
        let (route, rest) = path.split_once('/').unwrap_or((path, ""));
        match route {
            "image" => Self::of_asset(rest.rsplit('/').next().unwrap_or(rest)),
            "v2" => Self::of_registry(rest),
            "pxe" => Self::PxeScript,
            "talosctl" if rest.contains('/') => Self::Talosctl,
            _ => Self::Other,
        }
    }

    fn of_asset(name: &str) -> Self {
        let has = |extensions: &[&str]| name.split('.').skip(1).any(|extension| extensions.contains(&extension));
        if has(&["sha256", "sha512", "sigstore"]) {
            Self::Checksum
        } else if has(&["raw", "qcow2", "vhd", "ova"]) {
            Self::DiskImage
        } else if has(&["iso"]) {
            Self::Iso
        } else if has(&["efi"]) {
            Self::Uki
        } else if name.starts_with("kernel-") {
            Self::Kernel
        } else if name.starts_with("initramfs-") {
            Self::Initramfs
        } else if installer::is_name(name) {
            Self::Installer
        } else {
            Self::Asset
        }
    }

    fn of_registry(path: &str) -> Self {
        let mut segments = path.rsplit('/').skip(1);
        match segments.next() {
            Some("blobs") if segments.clone().any(installer::is_name) => Self::InstallerLayer,
            Some("blobs") if segments.next() == Some("kubelet") => Self::KubeletLayer,
            Some("blobs") => Self::Layer,
            Some("manifests" | "referrers") => Self::Manifest,
            _ => Self::Other,
        }
    }

    /// Whether a successful `GET` also logs a transfer line, which makes its request line redundant.
    pub(super) fn logs_transfers(self) -> bool {
        !matches!(self, Self::Checksum | Self::Manifest | Self::PxeScript | Self::Other)
    }

    /// The part of `path` that one row stands for: a pull's several manifests are one row, under their repository.
    pub(super) fn subject(self, path: &str) -> &str {
        if self == Self::Manifest { path.rsplitn(3, '/').last().unwrap_or(path) } else { path }
    }
}
