//! `report`: where each client's time went, read from the access log.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::diagnostics::say;
use super::failure::Failure;
use crate::input;
use crate::report::{self, Format, Names};

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache report access.log
  kubectl logs deploy/talos-image-cache --timestamps | talos-image-cache report
  journalctl -u talos-image-cache | talos-image-cache report --client 10.244.1.47
  talos-image-cache report --json access.log | jq '.transfers[] | select(.bottleneck == \"upstream\")'";

#[derive(clap::Args)]
pub(super) struct Args {
    /// A log of `serve` in any format; stdin when left out or `-`
    file: Option<PathBuf>,

    /// Print every transfer and client as JSON
    #[arg(long)]
    json: bool,

    /// Look only at this client (repeatable)
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    client: Vec<String>,

    /// Name clients from this file of addresses and names, such as `kubectl get pods -A -o wide` prints
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,

    /// Draw timelines for this many clients, those that spent longest on the cache
    #[arg(long, value_name = "N", default_value = "50", conflicts_with = "json")]
    top: NonZeroUsize,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let Args { file, json, client, names, top } = args;
    let names = match names {
        Some(path) => read_names(&path)?,
        None => Names::default(),
    };
    let file = file.filter(|path| path != Path::new("-"));
    let name = file.as_ref().map_or_else(|| "stdin".to_owned(), |path| path.display().to_string());
    let unreadable = |error: io::Error| {
        Failure::failed(format_args!("cannot read {name}: {error}; give a log file of `serve`, or pipe one in"))
    };
    let log: Box<dyn Read> = if let Some(path) = &file {
        Box::new(File::open(path).map_err(unreadable)?)
    } else {
        if io::stdin().is_terminal() {
            say("reading the log from the terminal; paste it and press Ctrl-D, or name a file");
        }
        Box::new(io::stdin().lock())
    };

    let format = if json { Format::Json } else { Format::Terminal { top: top.get() } };
    let mut out = BufWriter::with_capacity(report::BUFFER, io::stdout().lock());
    match report::write(log, &client, &names, format, &mut out) {
        Ok(()) => Ok(out.flush()?),
        Err(report::Error::Read(error)) => Err(unreadable(error)),
        Err(report::Error::Write(error)) => Err(error.into()),
        Err(report::Error::NoSuchClient) => Err(Failure::failed(format_args!(
            "{name} has no line for --client {}; leave the flag out to see which clients it has",
            client.join(", ")
        ))),
        Err(report::Error::NoUsableLine { lines }) => Err(Failure::failed(format_args!(
            "{name} has no usable line ({lines} read); expected the uncompressed stdout of `serve` in the text, \
             legacy or json format, with lines like\n  \
             08:18:24 10.244.1.47 transfer-finished status=complete path=/image/... sent=200278016 duration=24.102s\n\
             If the log is UTF-16 with no byte order mark, save it as UTF-8"
        ))),
    }
}

fn read_names(path: &Path) -> Result<Names, Failure> {
    let unusable = |cause: &dyn Display| {
        let next = "give --names lines of an address and a name, such as `kubectl get pods -o wide` prints";
        Failure::failed(format_args!("cannot use {}: {cause}; {next}", path.display()))
    };
    let file = input::read_text(path, 64 * input::MIB).map_err(|error| unusable(&error))?;
    Names::parse(&file).map_err(|error| unusable(&error))
}
