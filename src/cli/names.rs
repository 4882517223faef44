//! `pin`, `unpin`, `remove` and `verify`.

use super::{Failure, store};
use crate::admin::Command;
use crate::config::StoreFlags;
use crate::model::Reference;

pub(super) const VERIFY_EXAMPLES: &str = "\
Examples:
  talos-image-cache verify
  talos-image-cache verify --deep --data-dir /data";

pub(super) fn examples(command: &str) -> String {
    format!(
        "Examples:
  talos-image-cache {command} SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache {command} ghcr.io/siderolabs/kubelet:v1.35.6"
    )
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// Names as list shows them, or in any other spelling
    #[arg(value_name = "REF", required = true)]
    references: Vec<String>,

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

pub(super) fn run(args: Args, command: fn(Vec<Reference>) -> Command) -> Result<(), Failure> {
    store::run(args.store, command(store::references(&args.references)?), None).map(drop)
}

pub(super) fn verify(args: VerifyArgs) -> Result<(), Failure> {
    store::run(args.store, Command::Verify { deep: args.deep }, None).map(drop)
}
