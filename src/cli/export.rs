//! `export`.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::selection::SelectionFlags;
use super::{Failure, say, store};
use crate::admin::{Command, Output};
use crate::bundle::named_blobs;
use crate::config::{PlatformFlags, StoreFlags};

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache export -o site.tar
  talos-image-cache export -o update.tar --since site.tar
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

    /// Leave out the blobs that this earlier bundle names; repeatable
    #[arg(long, value_name = "BUNDLE")]
    since: Vec<PathBuf>,

    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    images: PlatformFlags,
    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (selection, list) = args.selection.with(&args.references)?;
    let mut settings = args.store.load().map_err(Failure::usage)?;
    args.images.apply(&mut settings).map_err(Failure::usage)?;
    let platforms = if settings.platform.is_empty() { list.platforms } else { settings.platform.clone() };
    let mut known = std::collections::BTreeSet::new();
    for earlier in &args.since {
        if same_file(std::fs::metadata(earlier), std::fs::metadata(&args.output)) {
            return Err(Failure::usage("the delta would replace its own base; give -o another name than --since"));
        }
        let unusable = |cause| Failure::failed(format_args!("cannot use {}: {cause}", earlier.display()));
        known.extend(named_blobs(earlier).map_err(unusable)?);
    }
    let path = &args.output;
    let unwritable = |cause: io::Error| {
        Failure::failed(format_args!("cannot write {}: {cause}; check the path and its disk", path.display()))
    };
    let destination = Destination::open(path).map_err(unwritable)?;
    store::refuse_terminal(&destination.file)?;

    let stdout = io::stdout().as_fd().try_clone_to_owned().and_then(|stdout| File::from(stdout).metadata());
    let fills_stdout = same_file(stdout, destination.file.metadata());

    let file = destination.file.try_clone().map_err(unwritable)?;
    let Output::Exported { digest, size } =
        store::run_offline(settings, Command::Export { selection, platforms, known }, Some(file))?
    else {
        return Err(Failure::failed("the running server gave no digest; use its own binary, or stop it"));
    };
    destination.finish(path).map_err(unwritable)?;
    say(format_args!("wrote {}", ByteSize(size)));
    // As `sha256sum` prints it, so that `sha256sum -c` reads it.
    let line = format!("{}  {}", digest.hex(), path.display());
    if fills_stdout {
        say(line);
    } else {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

fn same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    a.is_ok_and(|a| b.is_ok_and(|b| (a.dev(), a.ino()) == (b.dev(), b.ino())))
}

/// A file gets its name only when it is whole, so a failure leaves an earlier bundle as it was.
struct Destination {
    file: File,
    partial: Option<PathBuf>,
}

impl Destination {
    fn open(path: &Path) -> io::Result<Self> {
        if store::is_standard_stream(path) {
            return Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), partial: None });
        }
        // A device, a pipe or a link must be written to, not replaced.
        if std::fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
            return Ok(Self { file: File::create(path)?, partial: None });
        }
        let mut partial = path.as_os_str().to_owned();
        partial.push(".part");
        Ok(Self { file: File::create(&partial)?, partial: Some(partial.into()) })
    }

    fn finish(self, path: &Path) -> io::Result<()> {
        let Some(partial) = &self.partial else { return Ok(()) };
        // The medium may be pulled out next.
        self.file.sync_all()?;
        std::fs::rename(partial, path)
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            let _ = std::fs::remove_file(partial);
        }
    }
}
