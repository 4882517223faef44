//! Names and images for pulls through the mirror.

use super::{Image, KIB};

pub(crate) const KUBELET: &str = "siderolabs/kubelet";
pub(crate) const MIRRORED: &str = "registry.invalid/siderolabs/kubelet";

pub(crate) fn manifest(repository: &str, reference: &str) -> String {
    format!("/v2/{repository}/manifests/{reference}")
}

pub(crate) fn small_image(seed: u64) -> Image {
    Image::with_layers_of(seed, KIB)
}
