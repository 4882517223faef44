//! `export`.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::bundle_input::Input;
use super::selection::SelectionFlags;
use super::{Failure, say, store};
use crate::admin::{Command, Output};
use crate::bundle::{blobs_at_site, parts};
use crate::config::{PlatformFlags, StoreFlags};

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

    /// Write FILE.000, FILE.001 and on, each at most this large; 4000MiB suits FAT32
    #[arg(long, value_name = "SIZE", value_parser = part_size)]
    split: Option<u64>,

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
    let platforms =
        if settings.platform.is_empty() { list.platforms.unwrap_or_default() } else { settings.platform.clone() };
    let mut known = std::collections::BTreeSet::new();
    for earlier in &args.since {
        let replaced = if args.split.is_some() { parts::part(&args.output, 0) } else { args.output.clone() };
        if same_file(std::fs::metadata(earlier), std::fs::metadata(replaced)) {
            return Err(Failure::usage("the delta would replace its own base; give -o another name than --since"));
        }
        let unusable = |cause| Failure::failed(format_args!("cannot use {}: {cause}", earlier.display()));
        let Input { file, advice, .. } = Input::open(earlier)?.0;
        known.extend(blobs_at_site(file).map_err(|cause| unusable(cause.advising(advice.as_deref())))?);
    }
    let path = &args.output;
    let unwritable = |cause: io::Error| {
        Failure::failed(format_args!("cannot write {}: {cause}; check the path and its disk", path.display()))
    };
    let export = |file| match store::run_offline(settings, Command::Export { selection, platforms, known }, Some(file))?
    {
        Output::Exported { digest, size } => Ok((digest, size)),
        _ => Err(Failure::failed("the running server gave no digest; use its own binary, or stop it")),
    };
    let (mut fills_stdout, mut in_parts) = (false, String::new());
    let (digest, size) = if let Some(most) = args.split {
        if store::is_standard_stream(path) {
            return Err(Failure::usage("--split writes files; give -o a name"));
        }
        let (reader, writer) = io::pipe().map_err(unwritable)?;
        let whole = path.clone();
        let splitter = std::thread::Builder::new().spawn(move || split(reader, &whole, most)).map_err(unwritable)?;
        let exported = export(OwnedFd::from(writer).into());
        // A part that cannot be written breaks the pipe, so its error is the cause.
        let written = splitter.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())).map_err(unwritable)?;
        in_parts = format!(" in {} parts", written.len());
        exported.and_then(|exported| finish_parts(written, path).map(|()| exported).map_err(unwritable))?
    } else {
        let (file, destination) = Destination::open(path).map_err(unwritable)?;
        store::refuse_terminal(&file)?;
        let stdout = io::stdout().as_fd().try_clone_to_owned().and_then(|stdout| File::from(stdout).metadata());
        fills_stdout = same_file(stdout, file.metadata());
        let exported = export(file.try_clone().map_err(unwritable)?)?;
        destination.sync(&file).and_then(|()| destination.finish(path)).map(|()| exported).map_err(unwritable)?
    };
    say(format_args!("wrote {}{in_parts}", ByteSize(size)));
    // As `sha256sum` prints it, so that `sha256sum -c` reads it.
    let line = format!("{}  {}", digest.hex(), path.display());
    if fills_stdout {
        say(line);
    } else {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

fn part_size(given: &str) -> Result<u64, &'static str> {
    given
        .parse::<ByteSize>()
        .ok()
        .map(|size| size.0)
        .filter(|size| *size >= 1024)
        .ok_or("expected a size of 1KiB or more, such as 4000MiB")
}

fn split(input: impl Read, whole: &Path, most: u64) -> io::Result<Vec<Destination>> {
    let (mut input, mut written) = (BufReader::with_capacity(256 << 10, input), Vec::new());
    while !input.fill_buf()?.is_empty() {
        let (mut file, part) = Destination::open(&parts::part(whole, written.len()))?;
        io::copy(&mut input.by_ref().take(most), &mut file)?;
        part.sync(&file)?;
        written.push(part);
    }
    Ok(written)
}

/// Also deletes the further parts of an earlier export, which would be taken for this one's.
fn finish_parts(written: Vec<Destination>, whole: &Path) -> io::Result<()> {
    let count = written.len();
    written.into_iter().enumerate().try_for_each(|(number, part)| part.finish(&parts::part(whole, number)))?;
    let stale = (count..).map(|number| parts::part(whole, number));
    stale.take_while(|path| path.is_file()).try_for_each(std::fs::remove_file)
}

fn same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    a.is_ok_and(|a| b.is_ok_and(|b| (a.dev(), a.ino()) == (b.dev(), b.ino())))
}

/// A file gets its name only when it is whole, so a failure leaves an earlier bundle as it was.
struct Destination {
    partial: Option<PathBuf>,
}

impl Destination {
    fn open(path: &Path) -> io::Result<(File, Self)> {
        if store::is_standard_stream(path) {
            return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), Self { partial: None }));
        }
        // A device, a pipe or a link must be written to, not replaced.
        if std::fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
            return Ok((File::create(path)?, Self { partial: None }));
        }
        let partial = parts::suffixed(path, ".part");
        Ok((File::create(&partial)?, Self { partial: Some(partial) }))
    }

    /// The medium may be pulled out next.
    fn sync(&self, file: &File) -> io::Result<()> {
        self.partial.as_ref().map_or(Ok(()), |_| file.sync_all())
    }

    fn finish(self, path: &Path) -> io::Result<()> {
        self.partial.as_ref().map_or(Ok(()), |partial| std::fs::rename(partial, path))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            let _ = std::fs::remove_file(partial);
        }
    }
}
