//! `inspect`.

use std::io::{self, BufWriter, Write};

use bytesize::ByteSize;

use super::bundle_input::{BundleFlags, Input};
use super::console::Console;
use super::{Failure, list};
use crate::bundle::{self, Inspection, Object};
use crate::command::Reporter;
use crate::config::StoreFlags;
use crate::model::Kind;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache inspect site.tar --bundle-key cosign.pub
  talos-image-cache inspect site.tar.000 --json | jq -r '.objects[].name'";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    bundle: BundleFlags,

    /// Print a JSON object, with every layer too
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (Input { file, size, advice }, trust) = args.bundle.open(&mut args.store.load().map_err(Failure::usage)?)?;
    let (reporter, mut events) = Reporter::new();
    let show_progress = move || {
        let mut console = Console::new();
        while let Some(event) = events.blocking_recv() {
            console.show(event);
        }
    };
    let inspection = std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, show_progress);
        let input = reporter.meter("reading", size).wrap(file);
        drop(reporter);
        bundle::inspect(input, &trust)
    });
    let inspection = inspection.map_err(|cause| {
        Failure::failed(format_args!("the bundle fails its check: {}", cause.advising(advice.as_deref())))
    })?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json { list::write_json(&mut out, &inspection) } else { write_table(&mut out, &inspection) }?;
    Ok(out.flush()?)
}

/// A name has only characters that are safe to print, or the bundle would have been refused.
fn write_table(
    out: &mut impl Write,
    Inspection { objects, omitted, signature_verified, incomplete, unnamed, .. }: &Inspection,
) -> io::Result<()> {
    let is_omitted = |object: &&Object| omitted.contains(&object.digest);
    writeln!(out, "{:>10}  {:7}  {:71}  NAME", "SIZE", "WHERE", "DIGEST")?;
    for object in objects.iter().filter(|object| object.name.kind() != Kind::Blob) {
        let name = object.name.image_reference().unwrap_or_else(|| object.name.to_string());
        let size = ByteSize(object.size).to_string();
        let place = if is_omitted(&object) { "site" } else { "bundle" };
        writeln!(out, "{size:>10}  {place:7}  {}  {name}", object.digest)?;
    }
    let layers = objects.iter().filter(|object| object.name.kind() == Kind::Blob).count();
    writeln!(out, "\nEvery digest matches. Layers and configurations, which --json lists: {layers}.")?;
    for name in incomplete {
        writeln!(
            out,
            "Incomplete: {} lists parts that the bundle does not name.",
            name.image_reference().unwrap_or_else(|| name.to_string())
        )?;
    }
    for (digest, size) in unnamed {
        writeln!(
            out,
            "Unnamed: {digest} ({}) belongs to nothing above, so `export` did not write it.",
            ByteSize(*size)
        )?;
    }
    if !omitted.is_empty() {
        writeln!(out, "It is a delta. Blobs that it expects the site to have: {}.", omitted.len())?;
    }
    writeln!(
        out,
        "{}",
        if *signature_verified { "Its signature matches." } else { "No signature was checked: give --bundle-key." }
    )
}
