//! `export`.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::bundle_input::Input;
use super::destination::{self, Destination};
use super::diagnostics::say;
use super::selection::SelectionFlags;
use super::{Failure, store};
use crate::admin::{Command, Output};
use crate::bundle::part_sums::checksum_line;
use crate::bundle::{blobs_at_site, parts};
use crate::config::{PlatformFlags, StoreFlags};
use crate::model::Digest;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache export -o site.tar
  talos-image-cache export -o update.tar --since site.tar
  talos-image-cache export -o /mnt/stick/edge.tar --since edge-inventory.json --split 4000MiB
  talos-image-cache export -o - | ssh edge talos-image-cache import -

It prints the bundle's SHA-256, for import --sha256.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to write [default: the whole store]
    #[arg(value_name = "REF")]
    references: Vec<String>,

    /// Where to write the bundle; - is stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Leave out the blobs that this earlier bundle, or this site's inventory, names; repeatable
    #[arg(long, value_name = "FILE")]
    since: Vec<PathBuf>,

    /// Write FILE.000, FILE.001 and on, each at most this large, and FILE-parts.sha256; 4000MiB suits FAT32
    #[arg(long, value_name = "SIZE", value_parser = part_size)]
    split: Option<u64>,

    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    images: PlatformFlags,
    #[command(flatten)]
    store: StoreFlags,
}

/// A bundle that has been written.
struct Written {
    digest: Digest,
    size: u64,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (selection, list) = args.selection.with(&args.references)?;
    let mut settings = args.store.load().map_err(Failure::usage)?;
    let requires_platforms = args.images.is_given();
    args.images.apply(&mut settings).map_err(Failure::usage)?;
    let platforms = list.platforms_unless_given(&settings.platform);
    let path = &args.output;
    let known = read_bases(&args.since, path)?;
    let export = |file| match store::run_offline(
        settings,
        Command::Export { selection, platforms, requires_platforms, known },
        Some(file),
    )? {
        Output::Exported { digest, size } => Ok(Written { digest, size }),
        _ => Err(Failure::failed("the running server gave no digest; use its own binary, or stop it")),
    };
    match args.split {
        Some(most) => write_parts(path, most, export),
        None => write_whole(path, export),
    }
}

/// The blobs that the site has, going by each `--since`.
fn read_bases(since: &[PathBuf], output: &Path) -> Result<BTreeSet<Digest>, Failure> {
    let at_stake = destination::files_at_stake(output);
    let is_at_stake = |path: &Path| at_stake.iter().any(|other| same_file(path.metadata(), other.metadata()));
    let mut known = BTreeSet::new();
    for earlier in since {
        let (Input { file, diagnosis, .. }, whole) = Input::open(earlier)?;
        let is_stdin_at_stake = at_stake.iter().any(|other| same_file(file.metadata(), other.metadata()));
        if is_stdin_at_stake || is_at_stake(earlier) || parts::existing(&whole, 0).any(|part| is_at_stake(&part)) {
            return Err(Failure::usage("the delta would replace its own base; give -o another name than --since"));
        }
        let blobs = blobs_at_site(file).map_err(|cause| {
            let what_failed = format!("cannot use {}", earlier.display());
            let cause = cause.advising(diagnosis.advice().as_deref());
            diagnosis.explain(Failure::failed(format_args!("{what_failed}: {cause}")), &what_failed)
        });
        known.extend(blobs?);
    }
    Ok(known)
}

fn write_whole(path: &Path, export: impl FnOnce(File) -> Result<Written, Failure>) -> Result<(), Failure> {
    let unwritable = |cause| unwritable(path, &cause);
    let (file, destination) = Destination::open(path).map_err(unwritable)?;
    store::refuse_terminal(&file)?;
    let stdout = io::stdout().as_fd().try_clone_to_owned().and_then(|stdout| File::from(stdout).metadata());
    let fills_stdout = same_file(stdout, file.metadata());
    let written = export(file.try_clone().map_err(unwritable)?)?;
    destination.finish_whole(&file).map_err(unwritable)?;
    say(format_args!("wrote {}", ByteSize(written.size)));
    if fills_stdout {
        say(checksum_line(written.digest, path));
        return Ok(());
    }
    Ok(writeln!(io::stdout(), "{}", checksum_line(written.digest, path))?)
}

fn write_parts(path: &Path, most: u64, export: impl FnOnce(File) -> Result<Written, Failure>) -> Result<(), Failure> {
    if store::is_standard_stream(path) {
        return Err(Failure::usage("--split writes files; give -o a name"));
    }
    let unwritable = |cause| unwritable(path, &cause);
    let (reader, writer) = io::pipe().map_err(unwritable)?;
    let whole = path.to_owned();
    let split = move || destination::split(reader, &whole, most);
    let splitter = std::thread::Builder::new().spawn(split).map_err(unwritable)?;
    let written = export(OwnedFd::from(writer).into());
    // A part that cannot be written breaks the pipe, so its error is the cause.
    let parts = splitter.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())).map_err(unwritable)?;
    let written = written?;
    destination::finish_parts(&parts, path).map_err(unwritable)?;
    say(format_args!("wrote {} in {} parts", ByteSize(written.size), parts.len()));
    Ok(writeln!(io::stdout(), "{}", checksum_line(written.digest, path))?)
}

fn unwritable(path: &Path, cause: &io::Error) -> Failure {
    Failure::failed(format_args!("cannot write {}: {cause}; check the path and its disk", path.display()))
}

#[derive(Debug, thiserror::Error)]
#[error("expected a size of 1KiB or more, such as 4000MiB")]
struct BadPartSize;

fn part_size(given: &str) -> Result<u64, BadPartSize> {
    given.parse::<ByteSize>().ok().map(|size| size.0).filter(|size| *size >= 1024).ok_or(BadPartSize)
}

fn same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    a.is_ok_and(|a| b.is_ok_and(|b| (a.dev(), a.ino()) == (b.dev(), b.ino())))
}
