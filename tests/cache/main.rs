//! Black-box tests: the real binary, between a stand-in factory and raw clients. See `docs/contributing/testing.md`.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod support;

mod carrying;
mod diagnosing;
mod fetching;
mod mirroring;
mod operating;
mod seeding;
mod serving;
mod storing;
mod upgrading;
