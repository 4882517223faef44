//! What a path is to a booting node.

use super::entry::Transfer;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Probe,
    DiskImage,
    Iso,
    Kernel,
    Initramfs,
    Uki,
    Installer,
    InstallerLayer,
    KubeletLayer,
    Layer,
    Talosctl,
    Checksum,
    Asset,
    Manifest,
    PxeScript,
    Other,
}

impl Kind {
    pub(super) fn of_transfer(path: &str, transfer: &Transfer) -> Self {
        if transfer.range.is_probe() { Self::Probe } else { Self::of(path) }
    }

    pub(super) fn of(path: &str) -> Self {
        let path = path.trim_start_matches('/');
        let path = path.strip_prefix("zstd/").unwrap_or(path);
        let (route, rest) = path.split_once('/').unwrap_or((path, ""));
        match route {
            "image" => Self::of_asset(last_segment(rest)),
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
        } else if name.contains("installer-") {
            Self::Installer
        } else {
            Self::Asset
        }
    }

    fn of_registry(path: &str) -> Self {
        let mut segments = path.rsplit('/').skip(1);
        match segments.next() {
            Some("blobs") if segments.clone().any(|segment| segment.contains("installer")) => Self::InstallerLayer,
            Some("blobs") if segments.next() == Some("kubelet") => Self::KubeletLayer,
            Some("blobs") => Self::Layer,
            Some("manifests" | "referrers") => Self::Manifest,
            _ => Self::Other,
        }
    }

    /// Whether the body of a successful `GET` has a transfer line, which then says all that the request line does.
    pub(super) fn logs_transfers(self) -> bool {
        !matches!(self, Self::Checksum | Self::Manifest | Self::PxeScript | Self::Other)
    }

    /// The part of `path` that one row stands for: a pull's several manifests are one row, under their repository.
    pub(super) fn subject(self, path: &str) -> &str {
        if self == Self::Manifest { path.rsplitn(3, '/').last().unwrap_or(path) } else { path }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Probe => "probe",
            Self::DiskImage => "disk image",
            Self::Iso => "ISO",
            Self::Kernel => "kernel",
            Self::Initramfs => "initramfs",
            Self::Uki => "UKI",
            Self::Installer => "installer",
            Self::InstallerLayer => "installer layer",
            Self::KubeletLayer => "kubelet layer",
            Self::Layer => "layer",
            Self::Talosctl => "talosctl",
            Self::Checksum => "checksum",
            Self::Asset => "asset",
            Self::Manifest => "manifest",
            Self::PxeScript => "PXE script",
            Self::Other => "other",
        }
    }
}

fn last_segment(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, last)| last)
}
