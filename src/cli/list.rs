//! `list`.

use std::io::{self, BufWriter, IsTerminal, Write};

use bytesize::ByteSize;

use super::diagnostics::say;
use super::selection::SelectionFlags;
use super::{Failure, store};
use crate::admin::{Command, Listed, Output, Pin};
use crate::config::StoreFlags;
use crate::model::Platform;
use crate::store::Misses;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache list
  talos-image-cache list --json | jq -r '.[] | select(.pinned) | .name'
  talos-image-cache list --lock -f site.yaml > site.lock
  talos-image-cache list --missed > wanted.txt    # for seed -f, where there is a network";

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(super) struct Args {
    /// Print an array of JSON objects
    #[arg(long)]
    json: bool,

    /// Show instead what clients asked for while the cache was offline
    #[arg(long, conflicts_with_all = ["talos", "schematic", "file"])]
    missed: bool,

    /// Check every blob, and print what this site holds, for export --since
    #[arg(long, conflicts_with_all = ["missed", "talos", "schematic", "file"])]
    inventory: bool,

    /// Print a REF with its digest for each thing, as a list for -f
    #[arg(long, conflicts_with_all = ["json", "missed", "inventory"])]
    lock: bool,

    #[command(flatten)]
    selection: SelectionFlags,

    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (selection, _) = args.selection.with(&[])?;
    let nothing = if selection.is_empty() { "nothing is stored" } else { "nothing stored matches" };
    let command = if args.missed {
        Command::ListMissed
    } else if args.inventory {
        Command::Inventory
    } else if args.lock {
        Command::Lock(selection)
    } else {
        Command::List(selection)
    };
    let output = store::run(args.store, command, None)?;
    let mut out = BufWriter::new(io::stdout().lock());
    match output {
        Output::Listed(objects) if args.json => write_json(&mut out, &objects)?,
        Output::Listed(objects) if objects.is_empty() => say(nothing),
        Output::Listed(objects) if io::stdout().is_terminal() => {
            write_for_terminal(&mut out, &objects, console::Term::stdout().size().1.into())?;
        }
        Output::Listed(objects) => write_table(&mut out, &objects)?,
        Output::Missed(Misses { names, .. }) if args.json => {
            write_json(&mut out, &names.iter().map(|name| serde_json::json!({"name": name})).collect::<Vec<_>>())?;
        }
        Output::Missed(misses) => write!(out, "{misses}")?,
        Output::Lock(lines) => lines.iter().try_for_each(|line| writeln!(out, "{line}"))?,
        Output::Inventory(inventory) => write_json(&mut out, &inventory)?,
        Output::Nothing | Output::Exported { .. } => {}
    }
    Ok(out.flush()?)
}

pub(super) fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

fn write_table(out: &mut impl Write, objects: &[Listed]) -> io::Result<()> {
    writeln!(out, "{:>10}  {:6}  {:12}  NAME", "SIZE", "PINNED", "DIGEST")?;
    for object in objects {
        let size = ByteSize(object.total_size).to_string();
        let pinned = if object.pinned { "yes" } else { "no" };
        let name = object.image.clone().unwrap_or_else(|| object.name.to_string());
        writeln!(out, "{size:>10}  {pinned:6}  {:.12}  {name}", object.digest.hex())?;
    }
    Ok(())
}

/// Names are cut short to fit `width`. A pipe gets them whole.
fn write_for_terminal(out: &mut impl Write, objects: &[Listed], width: usize) -> io::Result<()> {
    let mut row = |size: &str, pin: &str, used: &str, name: &str| {
        writeln!(out, "{}", console::truncate_str(&format!("{size:>9}  {pin:7}  {used:10.10}  {name}"), width, "…"))
    };
    row("SIZE", "PINNED", "LAST USED", "NAME")?;
    for object in objects {
        let pin = match object.pin() {
            Some(Pin::Retired) => "retired",
            Some(Pin::Pinned) => "yes",
            None => "no",
        };
        let mut remarks = Vec::new();
        if !object.complete {
            remarks.push("incomplete".to_owned());
        }
        if !object.platforms.is_empty() {
            remarks.push(Platform::join(&object.platforms));
        }
        let remarks = if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join("; ")) };
        row(&ByteSize(object.total_size).to_string(), pin, &object.used, &(object.name.label() + &remarks))?;
    }
    let total = ByteSize(objects.iter().map(|object| object.total_size).sum());
    row(&total.to_string(), "", "", &format!("total of {}, counting shared layers in each", objects.len()))
}
