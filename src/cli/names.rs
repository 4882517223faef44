//! `pin`, `unpin`, `remove`, `prune` and `verify`.

use std::path::PathBuf;

use super::selection::{SelectionFlags, read_nonempty_lists};
use super::{Failure, store};
use crate::admin::{Command, Selection};
use crate::config::StoreFlags;

pub(super) const PRUNE_EXAMPLES: &str = "\
Examples:
  talos-image-cache prune                           # what a server's seed list no longer names
  talos-image-cache prune -f site.yaml --dry-run    # all that this list does not need";

pub(super) const VERIFY_EXAMPLES: &str = "\
Examples:
  talos-image-cache verify
  talos-image-cache verify --deep --data-dir /data";

pub(super) fn examples(command: &str) -> String {
    format!(
        "Examples:
  talos-image-cache {command} SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache {command} ghcr.io/siderolabs/kubelet:v1.35.6
  talos-image-cache {command} --talos v1.12"
    )
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// Names as list shows them, or in any other spelling
    #[arg(value_name = "REF", required_unless_present_any = ["talos", "schematic", "file"])]
    references: Vec<String>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    store: StoreFlags,
}

#[derive(clap::Args)]
pub(super) struct RemoveArgs {
    /// Say what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    names: Args,
}

#[derive(clap::Args)]
pub(super) struct PruneArgs {
    /// Remove all that this list does not need, pinned or not; - is stdin; repeatable
    #[arg(short, long, value_name = "LIST")]
    file: Vec<PathBuf>,
    /// Say what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    store: StoreFlags,
}

#[derive(clap::Args)]
pub(super) struct VerifyArgs {
    /// Also decode every .raw.xz
    #[arg(long)]
    deep: bool,

    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args, command: impl FnOnce(Selection) -> Command) -> Result<(), Failure> {
    store::run(args.store, command(args.selection.with(&args.references)?.0), None).map(drop)
}

pub(super) fn remove(args: RemoveArgs) -> Result<(), Failure> {
    run(args.names, |selection| Command::Remove { selection, dry_run: args.dry_run })
}

pub(super) fn prune(args: PruneArgs) -> Result<(), Failure> {
    let listed = Some(read_nonempty_lists(&args.file)?.specs).filter(|_| !args.file.is_empty());
    store::run(args.store, Command::Prune { listed, dry_run: args.dry_run }, None).map(drop)
}

pub(super) fn verify(args: VerifyArgs) -> Result<(), Failure> {
    store::run(args.store, Command::Verify { deep: args.deep }, None).map(drop)
}
