//! Black-box tests: the real binary, between a stand-in factory and raw clients. See `docs/testing.md`.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod support;

mod adoption;
mod assets;
mod bucket;
mod bundles;
mod certificates;
mod content_checks;
mod deadlines;
mod diagnosis;
mod diagnostics;
mod distribution;
mod documents;
mod factories;
mod faults;
mod fleet;
mod flights;
mod formats;
mod formats_e68a2ff;
mod guards;
mod importers;
mod input_mistakes;
mod journal;
mod kept;
mod limits;
mod load;
mod logins;
mod logs;
mod metrics;
mod odd_upstreams;
mod pacing;
mod parallel;
mod passwords;
mod plan;
mod quota;
mod racing;
mod ranges;
mod recovery;
mod registries;
mod registry;
mod report;
mod resume;
mod retries;
mod rollouts;
mod rot;
mod routes;
mod schematics;
mod seed;
mod settings;
mod signatures;
mod sites;
mod status;
mod store_commands;
mod terminal;
mod tiers;
mod upstream_access;
mod views;
