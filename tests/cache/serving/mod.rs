//! Downloading assets, their views and the factory's documents.

mod assets;
mod documents;
mod flights;
mod pacing;
mod qcow2_and_importers;
mod ranges;
mod routes;
mod schematics;
mod views;
