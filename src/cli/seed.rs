//! `seed`.

use std::path::{Path, PathBuf};

use super::diagnostics::say;
use super::{Failure, selection, store};
use crate::admin::{Command, Seed};
use crate::config::{FetchFlags, PlatformFlags, StoreFlags, VerifyFlags};
use crate::model::parse_reference;
use crate::seed::SeedSpec;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache seed https://factory.talos.dev/image/SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache seed ghcr.io/siderolabs/kubelet:v1.35.6 --registry ghcr.io --platform linux/amd64
  talos-image-cache plan --talos v1.13.6 > site.yaml && talos-image-cache seed -f site.yaml
  talos-image-cache seed -f site.yaml --verify-images rules.yaml --trusted-root trusted_root.json
  talos-image-cache seed -f site.lock --dry-run --offline    # does the store have just these bytes?";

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
    #[command(flatten)]
    images: PlatformFlags,
    #[command(flatten)]
    verify: VerifyFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut settings = args.store.load().map_err(Failure::usage)?;
    args.fetch.apply(&mut settings).map_err(Failure::usage)?;
    args.images.apply(&mut settings).map_err(Failure::usage)?;
    args.verify.apply_and_check(&mut settings).map_err(Failure::usage)?;
    let policy = settings.policy_files().map_err(Failure::usage)?;
    let mut specs = Vec::new();
    for given in &args.references {
        let hint = if Path::new(given).is_file() { "; for a list, put -f before it" } else { "" };
        let reference = parse_reference(given).map_err(|error| Failure::usage(format_args!("{error}{hint}")))?;
        specs.push(SeedSpec::Name(reference));
    }
    let list = selection::read_lists(&args.file)?;
    let platforms = list.platforms_unless_given(&settings.platform);
    specs.extend(list.specs);
    settings.factory_name.extend(list.factory_names);
    if args.references.is_empty() && args.file.is_empty() {
        specs = settings.take_seeds().map_err(Failure::usage)?;
        if specs.is_empty() {
            return Err(Failure::usage("nothing to seed: give a REF, or a list with -f"));
        }
    }
    let give_up_after = settings.give_up_after.map(|time| time.0);
    let tag_ttl = settings.tag_ttl.map(|time| time.0);
    let fill_connections = settings.fill_connections.map(|count| count.0);
    let max_upstream_rate = settings.max_upstream_rate.map(|rate| rate.0);
    let core = settings.into_core().map_err(Failure::usage)?;
    if specs.is_empty() && args.dry_run && core.upstream.offline {
        return Err(Failure::usage("the list is empty, so there is nothing to check; make it again"));
    } else if specs.is_empty() {
        say("warning: the list is empty, so there is nothing to seed");
    }
    let seed = Seed {
        specs,
        platforms,
        listed_registries: list.registries,
        dry_run: args.dry_run,
        policy,
        upstream: core.upstream.clone(),
        give_up_after,
        tag_ttl,
        fill_connections,
        max_upstream_rate,
    };
    store::run_with(core, Command::Seed(Box::new(seed)), None).map(drop)
}
