//! A pull-through cache for the Talos Image Factory.
//!
//! The modules stand in order: each imports only from those below it. `store`, `upstream` and `codec` do not know each
//! other. axum stays in `server`, and reqwest in `upstream`.

// The command line, and the only place that prints.
mod cli;

// Wiring, and shutting down.
mod app;

// From versions and machine configurations to a site file.
mod plan;

// Flags, variables and the file.
mod config;

// HTTP: listeners, routes and bodies.
mod server;

// The store commands, and the socket that takes them to a server.
mod admin;

// Exit statuses.
mod failure;

// From seed lists to pinned objects.
mod seed;

// Export and import.
mod bundle;

// What a command says while it runs, and how it fails.
mod command;

// Adoption, the scrub and replication.
mod maintenance;
// A key in, a readable object out: flights, fills and views.
mod cache;

// Blobs, names, the quota and recovery.
mod store;

// Downloads that survive broken connections.
mod fetch;
// Factories, registries and S3.
mod upstream;

// xz and zstd.
mod codec;

// The access log, read back.
mod report;

// Events as log lines and metrics.
mod telemetry;

// Images' signatures, by Talos's rules.
mod approval;

// Values that follow their files.
mod reloaded;

// The files that people name, read within a limit.
mod input;

// Names, digests and documents.
mod model;

// The budget for all that clients and files make the process hold.
mod memory;

// Kernel calls, and all of the `unsafe`.
mod sys;

pub use cli::run;
