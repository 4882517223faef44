//! Carrying bundles to sites that have no network.

mod export_import;
mod many_sites;
mod random_images;
mod wholeness;
