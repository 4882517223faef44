//! `seed`.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Failure, say, store};
use crate::admin::{Command, Seed};
use crate::config::{FetchFlags, Settings, StoreFlags};
use crate::model::parse_reference;
use crate::seed::{SeedSpec, parse_list};

const LARGEST_LIST: u64 = 8 << 20;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache seed https://factory.talos.dev/image/SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache seed -f site.yaml --registry ghcr.io
  talosctl image default | talos-image-cache seed -f - --registry ghcr.io --registry registry.k8s.io
  talos-image-cache seed -f site.yaml --dry-run --offline    # is the store complete?";

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to fetch [default: the seed key of --config]
    #[arg(value_name = "REF")]
    references: Vec<String>,

    /// A list with a REF on each line, or YAML with a seed key; - is stdin; repeatable
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// Say what would be fetched. With --offline, fail if anything is missing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    fetch: FetchFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut settings = args.store.load().map_err(Failure::usage)?;
    args.fetch.apply(&mut settings).map_err(Failure::usage)?;
    let mut specs = Vec::new();
    for given in &args.references {
        let hint = if Path::new(given).is_file() { "; for a list, put -f before it" } else { "" };
        let reference = parse_reference(given).map_err(|error| Failure::usage(format_args!("{error}{hint}")))?;
        specs.push(SeedSpec::of(reference));
    }
    for path in &args.file {
        let unusable = |cause| Failure::usage(format_args!("cannot use the list {}:\n  {cause}", path.display()));
        specs.extend(read_list(path).map_err(unusable)?);
    }
    if args.references.is_empty() && args.file.is_empty() {
        specs = settings.take_seeds().map_err(Failure::usage)?;
        if specs.is_empty() {
            return Err(Failure::usage("nothing to seed: give a REF, or a list with -f"));
        }
    }
    let [give_up_after, tag_ttl] = [settings.give_up_after, settings.tag_ttl].map(|time| time.map(|time| time.0));
    let core = settings.into_core().map_err(Failure::usage)?;
    if specs.is_empty() {
        say("warning: the list is empty, so there is nothing to seed or check");
    }
    let seed = Seed { specs, dry_run: args.dry_run, upstream: core.upstream.clone(), give_up_after, tag_ttl };
    store::run_with(core, Command::Seed(seed), None).map(drop)
}

fn read_list(path: &Path) -> Result<Vec<SeedSpec>, String> {
    let mut bytes = Vec::new();
    let input: Box<dyn Read> = if store::is_standard_stream(path) {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).map_err(|error| format!("{error}; check the path"))?)
    };
    if input.take(LARGEST_LIST + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > LARGEST_LIST {
        return Err("it is larger than the limit of 8 MiB".to_owned());
    }
    parse_list(&bytes, path.parent().unwrap_or(Path::new(""))).or_else(|cause| {
        // A configuration file is a list too.
        let settings = path.is_file().then(|| Settings::load(path).ok()).flatten();
        let seeds = settings.map(|mut settings| settings.take_seeds()).transpose()?.filter(|seeds| !seeds.is_empty());
        let seeds = seeds.ok_or(cause)?;
        say("note: -f takes only the seeds of a configuration file; --config takes its settings too");
        Ok(seeds)
    })
}
