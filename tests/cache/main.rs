//! Black-box tests: the real binary, between a stand-in factory and raw clients. See `docs/testing.md`.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod support;

mod adoption;
mod assets;
mod content_checks;
mod deadlines;
mod documents;
mod flights;
mod limits;
mod logs;
mod metrics;
mod quota;
mod ranges;
mod recovery;
mod registry;
mod resume;
mod retries;
mod schematics;
mod settings;
mod store_commands;
mod upstream_access;
mod views;
