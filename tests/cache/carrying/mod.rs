//! Carrying bundles to sites that have no network.

mod approval;
mod export_import;
mod image_signatures;
mod many_sites;
mod platforms;
mod random_images;
mod wholeness;
