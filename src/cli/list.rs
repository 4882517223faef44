//! `list`.

use std::io::{self, BufWriter, Write};

use bytesize::ByteSize;

use super::{Failure, say, store};
use crate::admin::{Command, Listed, Output};
use crate::config::StoreFlags;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache list
  talos-image-cache list --json | jq -r '.[] | select(.pinned) | .name'
  talos-image-cache list --missed > wanted.txt    # for seed -f, where there is a network";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print an array of JSON objects
    #[arg(long)]
    json: bool,

    /// Show instead what clients asked for while the cache was offline
    #[arg(long)]
    missed: bool,

    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let output = store::run(args.store, if args.missed { Command::ListMissed } else { Command::List }, None)?;
    let mut out = BufWriter::new(io::stdout().lock());
    match output {
        Output::Listed(objects) if args.json => write_json(&mut out, &objects)?,
        Output::Listed(objects) if objects.is_empty() => say("nothing is stored"),
        Output::Listed(objects) => write_table(&mut out, &objects)?,
        Output::Missed(names) if args.json => {
            write_json(&mut out, &names.iter().map(|name| serde_json::json!({"name": name})).collect::<Vec<_>>())?;
        }
        Output::Missed(names) => names.iter().try_for_each(|name| writeln!(out, "{name}"))?,
        Output::Nothing | Output::Exported { .. } => {}
    }
    Ok(out.flush()?)
}

fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

fn write_table(out: &mut impl Write, objects: &[Listed]) -> io::Result<()> {
    writeln!(out, "{:>10}  {:6}  {:12}  NAME", "SIZE", "PINNED", "DIGEST")?;
    for object in objects {
        let (size, pinned) = (ByteSize(object.total_size).to_string(), if object.pinned { "yes" } else { "no" });
        let name = object.image.clone().unwrap_or_else(|| object.name.to_string());
        writeln!(out, "{size:>10}  {pinned:6}  {:.12}  {name}", object.digest.hex())?;
    }
    Ok(())
}
