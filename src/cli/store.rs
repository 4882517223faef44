//! What the store commands have in common.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use super::console::Console;
use super::diagnostics;
use crate::admin::{Command, Output};
use crate::app;
use crate::config::{Core, Settings, StoreFlags};
use crate::failure::Failure;
pub(super) use crate::input::is_standard_stream;
use crate::model::{Digest, Kind, Reference, parse_reference};

/// Runs a command that fetches nothing.
pub(super) fn run(flags: StoreFlags, command: Command, file: Option<File>) -> Result<Output, Failure> {
    run_offline(flags.load().map_err(Failure::usage)?, command, file)
}

pub(super) fn run_offline(settings: Settings, command: Command, file: Option<File>) -> Result<Output, Failure> {
    let mut core = settings.into_core().map_err(Failure::usage)?;
    core.upstream = crate::upstream::UpstreamSettings {
        offline: true,
        factory_names: core.upstream.own_names(),
        ..Default::default()
    };
    if !core.data_dir.exists() && !matches!(command, Command::Add { .. } | Command::Import { .. }) {
        diagnostics::init(core.log_level, io::stderr);
        tracing::warn!("there was no store at {}; check --data-dir", core.data_dir.display());
    }
    run_with(core, command, file)
}

pub(super) fn run_with(core: Core, command: Command, file: Option<File>) -> Result<Output, Failure> {
    diagnostics::init(core.log_level, io::stderr);
    let mut console = Console::new();
    app::run(core, command, file, |event| console.show(event))
}

/// References are parsed here and not by clap, which would repeat a refused URL with any password in it.
pub(super) fn references(given: &[String]) -> Result<Vec<Reference>, Failure> {
    given.iter().map(|one| reference(one)).collect()
}

/// Refuses the name of a checksum, which parses as its asset and so would add or remove the asset.
pub(super) fn reference(given: &str) -> Result<Reference, Failure> {
    let reference = parse_reference(given).map_err(Failure::usage)?;
    let key = &reference.key;
    if key.kind() == Kind::Asset && [".sha256", ".sha512"].iter().any(|suffix| given.contains(suffix)) {
        return Err(Failure::usage(format_args!("checksums are computed, not stored; name the asset itself: {key}")));
    }
    Ok(reference)
}

#[derive(Debug, thiserror::Error)]
#[error("expected 64 hex digits")]
pub(super) struct NotASha256;

/// Takes what `sha256sum` prints, and an OCI digest.
pub(super) fn sha256(given: &str) -> Result<Digest, NotASha256> {
    let digits = given.split_whitespace().next().unwrap_or_default();
    Digest::from_hex(digits.strip_prefix("sha256:").unwrap_or(digits)).ok_or(NotASha256)
}

/// `-` is stdin.
pub(super) fn open_input(path: &Path) -> Result<File, Failure> {
    let unreadable =
        |cause: io::Error| Failure::failed(format_args!("cannot read {}: {cause}; check the path", path.display()));
    if is_standard_stream(path) {
        return io::stdin().as_fd().try_clone_to_owned().map(File::from).map_err(unreadable);
    }
    if path.is_dir() {
        return Err(unreadable(io::ErrorKind::IsADirectory.into()));
    }
    File::open(path).map_err(unreadable)
}

pub(super) fn refuse_terminal(file: &File) -> Result<(), Failure> {
    if file.is_terminal() {
        let advice = "use a file or a pipe, and leave -t out of ssh or kubectl exec";
        return Err(Failure::usage(format_args!("- is a terminal here; {advice}")));
    }
    Ok(())
}
