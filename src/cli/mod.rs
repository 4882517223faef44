//! The command line: a file for each command, and the only place that prints.

mod failure;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use failure::Failure;

/// A pull-through cache for the Talos Image Factory
#[derive(Parser)]
#[command(name = "talos-image-cache", version)]
struct Cli {}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn run() -> ExitCode {
    let Cli {} = Cli::parse();
    Failure::usage("no command given").report()
}

/// Writes a line to stderr. Unlike `eprintln!`, it survives a closed pipe.
fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
