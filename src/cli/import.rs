//! `import` and `add`.

use std::path::PathBuf;

use super::bundle_input::{BundleFlags, Input};
use super::selection::SelectionFlags;
use super::{Failure, store};
use crate::admin::{Command, NOTHING_IMPORTED};
use crate::bundle::{ImportOptions, Trust};
use crate::config::StoreFlags;
use crate::model::Digest;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache import site.tar --sha256 HEX
  talos-image-cache import site.tar.000 --bundle-key cosign.pub --dry-run
  talos-image-cache import last-month.tar --talos v1.13.6    # and nothing else of it
  zstd -dc --long=30 site.tar.zst | talos-image-cache import -";

pub(super) const ADD_EXAMPLES: &str = "\
Examples:
  talos-image-cache add metal-amd64.iso --as SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache add disk.raw.xz --as \"$URL\" --sha256 HEX --replace
  docker save app:v1 | talos-image-cache add - --as ghcr.io/acme/app:v1";

#[derive(clap::Args)]
pub(super) struct AddArgs {
    /// The file, or an image's OCI archive; - is stdin
    file: PathBuf,

    /// The name to serve it under
    #[arg(long = "as", value_name = "REF")]
    name: String,

    /// Refuse the file unless it has this SHA-256
    #[arg(long, value_name = "HEX", value_parser = store::sha256)]
    sha256: Option<Digest>,

    /// Allow it to take the place of other bytes stored under that name
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    store: StoreFlags,
}

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    bundle: BundleFlags,

    /// Allow it to change the bytes of assets that are already stored
    #[arg(long)]
    replace: bool,

    /// Check it, and say what would change
    #[arg(long)]
    dry_run: bool,

    /// Take what is whole, even if this store lacks some of a delta's base
    #[arg(long)]
    partial: bool,

    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn add(args: AddArgs) -> Result<(), Failure> {
    let name = store::reference(&args.name)?;
    let file = store::open_input(&args.file)?;
    store::refuse_terminal(&file)?;
    let trust = Trust::new(args.sha256, None);
    let size = file.metadata().map_or(0, |found| found.len());
    let options = ImportOptions { trust, replace: args.replace, dry_run: false, partial: false, size };
    store::run(args.store, Command::Add { name, options }, Some(file)).map(drop)
}

pub(super) fn run(Args { bundle, replace, dry_run, partial, selection, store }: Args) -> Result<(), Failure> {
    if bundle.is_stdin() && selection.reads_stdin() {
        return Err(Failure::usage("the bundle and -f cannot both be stdin; give one of them as a file"));
    }
    let (selection, _) = selection.with(&[])?;
    let mut settings = store.load().map_err(Failure::usage)?;
    let (Input { file, size, diagnosis }, trust) = bundle.open(&mut settings)?;
    let options = ImportOptions { trust, replace, dry_run, partial, size };
    let command = Command::Import { options, selection, advice: diagnosis.advice() };
    match store::run_offline(settings, command, Some(file)) {
        Ok(_) => Ok(()),
        Err(failure) => Err(diagnosis.explain(failure, NOTHING_IMPORTED)),
    }
}
