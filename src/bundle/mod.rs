//! Bundles: a tar of an OCI image layout, for carrying a store to where there is no network. All of it blocks.

mod archive;
mod catalog;
mod export;
mod import;

pub(crate) use archive::named_blobs;
pub(crate) use export::export;
pub(crate) use import::{ImportOptions, import};
