//! Bundles: a tar of an OCI image layout, for carrying a store to where there is no network. All of it blocks.

mod archive;
mod catalog;
mod choice;
mod chooser;
mod delta;
mod export;
mod image_archive;
mod import;
mod inspect;
mod inventory;
pub(crate) mod part_sums;
pub(crate) mod parts;
mod stored_blobs;
mod summary;
mod tables;
mod tar_writer;
mod things;
mod trust;

pub(crate) use choice::Choice;
pub(crate) use chooser::{Chooser, Offer};
pub(crate) use export::export;
pub(crate) use image_archive::add_image;
pub(crate) use import::{ImportOptions, Imported, Replacement, Thing, import};
pub(crate) use inspect::{Inspection, inspect};
pub(crate) use inventory::{Inventory, blobs_at_site};
pub(crate) use summary::{Place, Summary};
pub(crate) use trust::Trust;
