//! The command line: a file for each command, and the only place that prints.

mod bundle_input;
mod client_config;
mod console;
mod destination;
mod diagnostics;
mod export;
mod import;
mod inspect;
mod list;
mod names;
mod part_diagnosis;
mod plan;
mod probe;
mod report;
mod seed;
mod selection;
mod serve;
mod store;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::console::say_to_people;
use crate::admin::Command as StoreCommand;
use crate::failure::{self, Failure};

const NAME: &str = "talos-image-cache";

const EXAMPLES: &str = "\
Examples:
  talos-image-cache serve
  talos-image-cache seed -f site.yaml && talos-image-cache export -o site.tar
  talos-image-cache import site.tar && talos-image-cache serve --offline

A REF is a factory URL, /image/SCHEMATIC/VERSION/ASSET, any other factory path, or an image such as
ghcr.io/siderolabs/kubelet:v1.35.6.";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(talos-image-cache completions bash)
  talos-image-cache completions zsh > ~/.zfunc/_talos-image-cache";

/// A pull-through cache for the Talos Image Factory
#[derive(Parser)]
#[command(name = NAME, version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the cache
    #[command(after_help = serve::EXAMPLES)]
    Serve(Box<serve::Args>),
    /// Print a site file that names all that a cluster pulls
    #[command(after_help = plan::EXAMPLES)]
    Plan(Box<plan::Args>),
    /// Fetch, check and pin things, with all that they need offline
    #[command(after_help = seed::EXAMPLES)]
    Seed(Box<seed::Args>),
    /// Check, store and pin a file that was downloaded some other way
    #[command(after_help = import::ADD_EXAMPLES)]
    Add(import::AddArgs),
    /// Write the store, or part of it, as one file
    #[command(after_help = export::EXAMPLES)]
    Export(export::Args),
    /// Check a bundle and show what it holds, without a store
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(inspect::Args),
    /// Check and pin a bundle, or what is chosen of it, all or nothing
    #[command(after_help = import::EXAMPLES)]
    Import(import::Args),
    /// Show what is stored
    #[command(after_help = list::EXAMPLES)]
    List(list::Args),
    /// Keep stored things from eviction
    #[command(after_help = names::examples("pin"))]
    Pin(names::Args),
    /// Let pinned things be evicted again
    #[command(after_help = names::examples("unpin"))]
    Unpin(names::Args),
    /// Delete stored things, pinned or not
    #[command(after_help = names::examples("remove"))]
    Remove(names::RemoveArgs),
    /// Delete what is retired, or all that some lists do not need
    #[command(after_help = names::PRUNE_EXAMPLES)]
    Prune(names::PruneArgs),
    /// Re-hash every blob, and set aside the damaged
    #[command(after_help = names::VERIFY_EXAMPLES)]
    Verify(names::VerifyArgs),
    /// Ask a cache for one byte, and say which step fails
    #[command(after_help = probe::EXAMPLES)]
    Probe(probe::Args),
    /// Show from an access log where each client's time went
    #[command(after_help = report::EXAMPLES)]
    Report(report::Args),
    /// Print the settings that point a client at the cache
    #[command(after_help = client_config::EXAMPLES)]
    ClientConfig(client_config::Args),
    /// Print a shell's completion script
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn run() -> ExitCode {
    let matches = definition().get_matches();
    let Cli { command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match command {
        Command::Serve(args) => serve::run(*args),
        Command::Plan(args) => plan::run(*args),
        Command::Seed(args) => seed::run(*args),
        Command::Add(args) => import::add(args),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::List(args) => list::run(args),
        Command::Pin(args) => names::run(args, StoreCommand::Pin),
        Command::Unpin(args) => names::run(args, StoreCommand::Unpin),
        Command::Remove(args) => names::remove(args),
        Command::Prune(args) => names::prune(args),
        Command::Verify(args) => names::verify(args),
        Command::Probe(args) => probe::run(args),
        Command::Report(args) => report::run(args),
        Command::ClientConfig(args) => client_config::run(args),
        Command::Completions { shell } => completions(shell),
    };
    let Err(Failure { status, message }) = outcome else { return ExitCode::SUCCESS };
    if let Some(message) = message {
        say_to_people(format_args!("error: {message}"));
    }
    ExitCode::from(status)
}

/// An empty variable counts as unset, since templates leave them so. `--help` shows no value, which may hold a password.
fn definition() -> clap::Command {
    Cli::command().mut_subcommands(|command| {
        command.mut_args(|argument| {
            let empty = argument.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
            if empty { argument.env(None) } else { argument.hide_env_values(true) }
        })
    })
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // `generate` panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), NAME, &mut script);
    Ok(io::stdout().write_all(&script)?)
}
